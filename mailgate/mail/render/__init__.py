"""Turns a `Reply` into the bytes of a mail."""
