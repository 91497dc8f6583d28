"""A mailbox at a provider: IMAP watcher, SMTP sender, logins and sender proofs."""
