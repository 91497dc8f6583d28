"""The commands that take time, and so run as jobs. `registry` lists them and runs one."""
