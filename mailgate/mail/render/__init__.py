"""From a `Reply` to the bytes of a mail."""
