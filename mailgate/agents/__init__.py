"""The Backend protocol, one module per back end, and child processes."""
