"""The built-in post office: SMTP and IMAP servers over a Maildir."""
