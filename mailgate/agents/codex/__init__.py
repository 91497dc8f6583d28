"""The back end for Codex."""
