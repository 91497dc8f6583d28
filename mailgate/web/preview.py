"""One file's review, as its page sees it: the state to show, and what the person can do.

The methods raise Declined with a message for the person.
"""

import asyncio
import re
from collections.abc import Sequence
from difflib import unified_diff
from pathlib import Path
from typing import Any

from mailgate.gateway.api import previews
from mailgate.gateway.api.client import Client, Declined
from mailgate.review.report import is_html
from mailgate.web.document import Document
from mailgate.web.drafts import Draft, Drafts, anchor_of
from mailgate.web.rendering import with_head

_ORIGIN = re.compile(r"https?://[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]{1,5})?")


class Preview:
    def __init__(self, client: Client, path: Path, directory: Path) -> None:
        self.client, self.path = client, path
        self.document = Document(path)
        self.drafts = Drafts(directory / "drafts.json")
        self.origins: list[str] = []  # that the person has let the page contact
        self._key = directory.name
        self._baseline: tuple[int | None, str | None] = None, None

    async def state(self) -> dict[str, Any]:
        document, standing = self.document, previews.standing(self.client, self.path)
        edition, baseline = document.edition, self._last_sent()
        drafts = [draft.model_dump() | {"anchor": at} for draft, at in self.drafts.all.values()]
        state = standing | {
            "key": self._key,
            "name": self.path.name,
            "is_html": is_html(self.path.name),
            "version": edition.digest,
            "loads": document.loads,
            "trouble": document.trouble,
            "has_changed": baseline not in (None, edition.text),
            "drafts": drafts,
        }
        anchored = [*drafts, *standing["comments"]]
        places = await asyncio.to_thread(edition.places, [each["anchor"] for each in anchored])
        for each, place in zip(anchored, places, strict=True):
            each["anchor"] = place
        return state

    async def save(self, draft: Draft) -> None:
        if draft.id in self.drafts.all:
            anchor = self.drafts.all[draft.id][1]
        elif draft.pick:
            shown = self.document.texts.get(draft.version)
            anchor = await asyncio.to_thread(anchor_of, draft.pick, self.path.name, shown)
        else:
            anchor = {"kind": "file"}
        self.drafts.put(draft, anchor)

    def send(self, ids: Sequence[str]) -> None:
        """Send these drafts as one batch. Any that are gone have been sent, so are not again."""
        chosen = [each for each in self.drafts.all.values() if each[0].id in ids and each[0].words]
        if batch := [
            previews.NewComment("", draft.words, anchor=anchor, reopens=draft.reopens)
            for draft, anchor in chosen
        ]:
            previews.send(self.client, self.path, self.document.edition.text, batch)
        self.drafts.remove(*ids)

    def allow(self, origin: str) -> None:
        if not _ORIGIN.fullmatch(origin):
            raise Declined("That is not the address of a host.")
        self.origins.append(origin)
        self.document.loads += 1

    def policy(self, own: str = "") -> str:
        """What the page may load (Content Security Policy). `own` is the URL of its directory."""
        outside = " ".join(["data:", "blob:", *self.origins])
        return (
            f"default-src {own} {outside} 'unsafe-inline' 'unsafe-eval'; connect-src {outside}; "
            f"frame-src {outside}; object-src 'none'; form-action 'none'; base-uri 'none'"
        )

    async def changes(self) -> list[str]:
        """The lines of a unified diff since the last batch."""
        now = self.document.edition.text
        lines = unified_diff((self._last_sent() or now).splitlines(), now.splitlines(), lineterm="")
        return (await asyncio.to_thread(list, lines))[2:]

    async def copy(self) -> tuple[str, bytes]:
        """The name and the bytes of a page that needs no other file."""
        edition = self.document.edition
        page = await asyncio.to_thread(edition.assets.inlined, edition.html)
        policy = f'<meta http-equiv="Content-Security-Policy" content="{self.policy()}">'
        page = with_head(page, f'<meta charset="utf-8">{policy}')
        return f"{self.path.stem}.html", page.encode(errors="replace")

    def _last_sent(self) -> str | None:
        message = previews.last_batch(self.client, self.path)
        if message and message != self._baseline[0]:
            self._baseline = message, previews.document_of(self.client, message)
        return self._baseline[1]
