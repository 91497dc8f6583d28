"""The file under review, kept up to date as it and its pictures, styles and scripts are saved."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from watchfiles import awatch

from mailgate.config.disk import version_of
from mailgate.gateway.api import handovers, previews
from mailgate.gateway.api.client import Declined
from mailgate.review import anchors
from mailgate.review.anchors import Anchor
from mailgate.review.report import is_html
from mailgate.web.assets import Assets
from mailgate.web.markdown import Markdown
from mailgate.web.rendering import render

KEPT_VERSIONS = 8  # a pick may be of a version that has just been replaced

logging.getLogger("watchfiles").setLevel(logging.ERROR)


class Edition:
    """The file as it was read once. Blocks."""

    def __init__(self, path: Path, text: str, markdown: Markdown) -> None:
        self.text = text
        self.digest = sha256(text.encode(errors="replace")).hexdigest()[:16]
        self.html = render(path.name, text, markdown)
        self.assets = Assets(path.parent, self.html)
        self._version = anchors.Version(text, html=is_html(path.name))
        self._places: dict[str, Anchor] = {}

    def places(self, wanted: Iterable[Anchor]) -> list[Anchor]:
        """The anchors, resolved in this edition."""
        keyed = [(json.dumps(anchor), anchor) for anchor in wanted]
        for key, anchor in keyed:
            if key not in self._places:
                self._places[key] = self._version.resolve(anchor)
        return [self._places[key] for key, _ in keyed]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._markdown = Markdown()
        self.edition = Edition(path, "", self._markdown)  # the last that could be read
        self.trouble = ""  # why it is not the present one
        self.loads = 0  # raised whenever the page has to be loaded again
        self.texts: dict[str, str] = {}  # of the latest editions, by digest
        self._seen: dict[Path, object] = {}

    async def refresh(self) -> bool:
        """Read it again if any of its files has changed, and say whether one has."""
        now = {path: version_of(path) for path in self._files()}
        if now == self._seen:
            return False
        try:
            self.edition, self.trouble = await asyncio.to_thread(self._read), ""
        except (Declined, OSError) as error:
            cause = str(error) if self.path.exists() else f"{self.path.name} has been deleted"
            self.trouble = f"{cause}. This is its last readable version, and your drafts are kept."
        else:
            self.loads += 1
            older = list(self.texts.items())[1 - KEPT_VERSIONS :]
            self.texts = dict([*older, (self.edition.digest, self.edition.text)])
        self._seen = {path: now.get(path) or version_of(path) for path in self._files()}
        return True

    async def watch(self, changed: Callable[[], None]) -> None:
        """Never returns. It also looks each second, for a directory that is gone or new."""
        while True:
            watched = self._directories()
            with suppress(OSError):
                async for _ in awatch(
                    *watched,
                    watch_filter=None,
                    recursive=False,
                    step=20,
                    debounce=100,
                    rust_timeout=1000,
                    yield_on_timeout=True,
                ):
                    if await self.refresh():
                        changed()
                    if self._directories() != watched:
                        break
                continue
            await asyncio.sleep(1)  # the system has no watches left
            if await self.refresh():
                changed()

    def _read(self) -> Edition:
        handovers.check_reviewable(self.path)
        return Edition(self.path, previews.read_document(str(self.path))[1], self._markdown)

    def _files(self) -> list[Path]:
        return [self.path, *(self.path.parent / name for name in self.edition.assets.names)]

    def _directories(self) -> set[Path]:
        return {path.parent for path in self._files() if path.parent.is_dir()} or {Path("/")}
