"""The directories that agents work in: worktrees, snapshots, what changed, and undoing it."""
