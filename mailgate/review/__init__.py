"""Comments on a file or a diff, and the places that they are about. No I/O."""
