"""Readable copies of attachments. `walk.convert` makes them, and `results` lists them.

Attachments are strangers' files. The gateway's own process only tells their kinds, and opens none.
"""
