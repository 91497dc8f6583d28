"""From a stored mail to jobs: checks, its thread, its intent, and commands."""
