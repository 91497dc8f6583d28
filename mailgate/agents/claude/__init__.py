"""The back end for Claude Code."""
