"""The part of format 2 that needs Python: intents and hosts for stored mail, and long texts.

It knows only the commands that format 1 had, because a released step must not change.
"""

import json
import re
from hashlib import sha256

from mailgate.mail.signature import own_lines
from mailgate.store.database import Database
from mailgate.store.spool import Spool

_LONG = 32_000  # characters
_TEXTS = ("text", "forwarded", "quoted", "document", "body")
_COMMAND = re.compile(r"(?:@\S+\s+)*(/(?:stop\b|(?:status|retry|merge|undo(?: force)?)\W*$))", re.I)
_VERDICT = re.compile(r"\W*(yes|always|no|はい|いいえ)\W*", re.I)
_HOST = re.compile(
    r"https?://([a-z0-9.-]+)"
    r"|(?<![\w@./-])((?:[a-z0-9-]{1,63}\.){1,8}(?:com|org|net|io|dev|edu|gov))(?![\w@-]|\.\w)",
    re.A,
)


def convert(db: Database, spool: Spool) -> None:
    for number in db.column("SELECT id FROM messages WHERE kind = 'mail'"):
        _read_mail(db, number)
    # A session stays read-only while the last thing that it was asked is a forward without a note.
    db.run(
        """UPDATE sessions SET read_only = coalesce((
               SELECT forwarded != '' AND NOT json_extract(intent, '$.has_words')
               FROM jobs JOIN messages ON messages.id = message_id
               WHERE jobs.thread_id = sessions.thread_id AND agent = sessions.agent
               AND jobs.turn_id IS NOT NULL AND json_extract(intent, '$.kind') = 'prompt'
               ORDER BY jobs.id DESC LIMIT 1), 0)"""
    )
    long = " OR ".join(f"length({name}) > {_LONG}" for name in _TEXTS)
    for number in db.column(f"SELECT id FROM messages WHERE {long}"):
        (row,) = db.rows(f"SELECT {', '.join(_TEXTS)} FROM messages WHERE id = ?", number)
        texts = dict(zip(_TEXTS, row, strict=True))
        data = json.dumps(texts, ensure_ascii=False).encode()
        # Named by its content, so that a second try after a crash writes the same file.
        name = spool.write(f"{sha256(data).hexdigest()[:24]}.json", data)
        starts = {column: text[:_LONG] for column, text in texts.items()}
        db.update("messages", number, overflow=name, **starts)


def _read_mail(db: Database, number: int) -> None:
    sql = """SELECT thread_id, text,
                    EXISTS (SELECT 1 FROM approvals WHERE message_id = parent_id)
             FROM messages WHERE id = ?"""
    ((thread, text, answers_request),) = db.rows(sql, number)
    lines = own_lines(text)
    first = lines[0][:200] if lines else ""
    intent: dict[str, object] = {"kind": "prompt", "has_words": bool(lines)}
    if command := _COMMAND.match(first):
        more = len(lines) > 1
        name = re.findall(r"/[a-z]+", command[1].lower())[0]
        intent = {"kind": "command", "command": name, "has_words": more}
    elif answers_request and _VERDICT.fullmatch(first):
        intent = {"kind": "verdict", "has_words": False}
    db.update("messages", number, intent=intent | {"has_more": len(lines) > 1})
    for linked, bare in _HOST.findall("\n".join(lines).lower()):
        db.run("INSERT OR IGNORE INTO hosts VALUES (?, ?)", thread, (linked or bare).rstrip("."))
