"""The ways in and out: the built-in post office, and a mailbox at a provider."""
