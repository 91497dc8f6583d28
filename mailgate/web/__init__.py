"""The pages of `mailgate preview`, and their server. Nothing else imports this package."""
