"""Comments that are not sent yet. The page under review supplies each `Pick`, so none is trusted.

They are kept in a file, so that they outlive the tab and the command.
"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from mailgate.config.disk import write_private
from mailgate.gateway.api.client import Declined
from mailgate.mail.sanitize import one_line, sanitize
from mailgate.review import anchors
from mailgate.review.anchors import Anchor
from mailgate.review.comments import Comment
from mailgate.review.report import is_html, is_markdown

MAX_DRAFTS = 500
MAX_TEXT = 20_000  # characters

Text = Annotated[str, Field(max_length=MAX_TEXT)]


class Pick(BaseModel):
    """What was clicked or selected. `review/anchors.py` explains the keys."""

    quote: Text = ""
    prefix: Text = ""
    suffix: Text = ""
    unique: bool = False
    selector: Text = ""
    label: Text = ""
    text: Text = ""
    tag: Annotated[str, Field(max_length=100)] = ""  # empty for selected text
    length: int = 0
    twins: int = 1
    lines: tuple[Annotated[int, Field(ge=1)], int] | None = None  # in Markdown or plain text


class Draft(BaseModel):
    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    kind: Literal["file", "pick", "answer"]
    text: Text = ""
    suggestion: Text | None = None  # to replace the passage with; empty to delete it
    pick: Pick | None = None
    version: Text = ""  # of the file in which it was picked
    reopens: int | None = None

    @property
    def words(self) -> str:
        """What the agent is told. It is empty if there is nothing to send."""
        if self.suggestion is None:
            return self.text.strip()
        change = f"Replace it with:\n{self.suggestion}" if self.suggestion else "Delete it."
        return f"{self.text.strip()}\n\n{change}".strip()


def anchor_of(pick: Pick, name: str, document: str | None) -> Anchor:
    """The anchor in the version that was shown, which is None if that is no longer known."""
    passage = {key: sanitize(getattr(pick, key)) for key in ("quote", "prefix", "suffix")}
    if is_html(name) and (pick.tag or (pick.quote.strip() and pick.twins == 1)):
        anchor: Anchor = {"kind": "element", **passage, "unique": pick.unique}
        anchor |= {"selector": one_line(pick.selector), "label": one_line(pick.label, 200)}
        anchor["text"] = sanitize(pick.text)[: anchors.MAX_ELEMENT_TEXT]
        if pick.tag:
            anchor |= {"tag": one_line(pick.tag), "length": pick.length, "twins": pick.twins}
        if document is not None and "line" not in anchors.resolve(anchor, document, html=True):
            anchor["reason"] = "scripted"
        return anchor
    if pick.lines and document is not None and not is_html(name):
        quote = "" if pick.tag else passage["quote"]
        selected = Comment(quote, "", passage["prefix"], passage["suffix"])
        return anchors.in_lines(document, *pick.lines, selected, markdown=is_markdown(name))
    reason = "ambiguous" if pick.twins > 1 else "missing"
    return {"kind": "unplaced", "quote": passage["quote"], "reason": reason}


class Drafts:
    def __init__(self, path: Path) -> None:
        self._path = path
        kept: list[Any] = json.loads(path.read_bytes()) if path.exists() else []
        self.all = {draft["id"]: (Draft(**draft), anchor) for draft, anchor in kept}

    def put(self, draft: Draft, anchor: Anchor) -> None:
        if draft.id not in self.all and len(self.all) >= MAX_DRAFTS:
            raise Declined(f"There are {MAX_DRAFTS} drafts, which is the limit. Send them first.")
        self.all[draft.id] = draft, anchor
        self._save()

    def remove(self, *ids: str) -> None:
        for each in ids:
            self.all.pop(each, None)
        self._save()

    def _save(self) -> None:
        kept = [(draft.model_dump(), anchor) for draft, anchor in self.all.values()]
        write_private(self._path, json.dumps(kept))
