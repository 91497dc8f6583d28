"""Our own mail: what it says, who gets a copy, and delivering it."""
