"""A live session's side of the store: taking its waiting mail. Needs no running gateway."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mailgate.config.home import Home
from mailgate.gateway.work import comments as review
from mailgate.gateway.work import prompt as prompts
from mailgate.gateway.work.directories import attachments_of
from mailgate.mail.quotes.history import unheld
from mailgate.store.items import Item
from mailgate.store.store import Store
from mailgate.store.threads import Message


def waiting(store: Store, name: str) -> list[Item]:
    return [item for item in store.items.open() if item.agent == name and not item.fetched_at]


def fetch(store: Store, name: str) -> list[Item]:
    """Take all that waits. It is not handed out again unless its sender asks."""
    with store.transaction():
        items = waiting(store, name)
        for item in items:
            store.items.fetched(item.id)
    return items


def describe(home: Home, store: Store, item: Item) -> dict[str, Any]:
    """An item as `mailgate next` prints it."""
    message = store.threads.message(item.message_id)
    attachments = attachments_of(home, store.threads.get(item.thread_id))
    own = [each for each in store.items.of_thread(item.thread_id) if each.agent == item.agent]
    batch = [each for each in own if each.message_id == message.id]
    text = item.text if item.anchor else prompts.body(message, attachments)
    if item.id == batch[-1].id:
        text += _besides(store, message, batch, attachments) if item.anchor else ""
        since = max((each.message_id for each in own if each.message_id < message.id), default=0)
        context = [
            each
            for each in store.threads.messages(item.thread_id, after=since)
            if each.id < message.id and each.author != item.agent and prompts.worth_telling(each)
        ]
        text += f"\n\n{prompts.earlier(context, attachments)}" if context else ""
    return {
        "id": item.id,
        "generation": item.generation,
        "thread": item.thread_id,
        "from": message.author,
        "subject": message.subject,
        "text": text,
        "attachments": [str(attachments / name) for name in message.files],
        "anchor": review.locate(item),
    }


def _besides(store: Store, message: Message, comments: list[Item], attachments: Path) -> str:
    """What a mail says outside its comments: below a signature, say, or typed into a quote."""
    texts = (item.text.replace(review.REOPENED, "\n") for item in comments)
    said = {line.strip() for text in texts for line in text.split("\n")}
    lines = [line for line in message.text.split("\n") if line.strip() and line.strip() not in said]
    own = "\n".join(line for line in lines if not line.lstrip().startswith(">"))
    quotes = "\n".join(line for line in lines if line.lstrip().startswith(">"))
    held = [each.body for each in store.threads.messages(message.thread_id) if each.id < message.id]
    quoted = "\n".join(filter(None, (unheld(quotes, held), message.quoted)))
    if not (own or quoted or message.problems):
        return ""
    rest = replace(message, text=own, quoted=quoted, files=())
    altered = " Its quote differs from what was mailed: look for words typed into it." * bool(
        quoted
    )
    return f"\n\nThe mail had more than its comments.{altered}\n\n{prompts.body(rest, attachments)}"
