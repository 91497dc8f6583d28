"""Separates a sender's own words from the mail that they quote or forward."""
