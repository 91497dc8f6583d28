"""Readable copies of attachments. `walk.convert` makes them, and `results` lists them.

Attachments are strangers' files. Only `kinds`, `order` and `results` run in the gateway's process.
"""
