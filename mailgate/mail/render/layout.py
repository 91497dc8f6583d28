"""Lays out a mail's content twice: as plain text, and as HTML that Gmail does not clip.

Both have the same words in the same order, so that a quote of either can be recognised.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape
from urllib.parse import quote

from mailgate.mail.model import Block, Content, Diff, Link, Rendered, Reply, Verbatim
from mailgate.mail.render import blocks
from mailgate.mail.render.header import addr_spec, subject
from mailgate.mail.render.highlight import STYLES, escaped
from mailgate.mail.render.page import MUTED, RULE, Page
from mailgate.mail.sanitize import clipped, one_line, revealed, sanitize

MAX_HTML = 62_000  # bytes; at most 85 KB once encoded, and Gmail clips near 102 KB
MAX_FOOTER = 4000  # characters
MAX_LABEL = 200
MAX_TITLE = 1000
MAX_IN_A_ROW = 24  # characters of buttons that fit side by side on a phone

SIGNATURE = "\n-- \n"  # RFC 3676 §4.3

_START = (
    '<!DOCTYPE html>\n<html><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width,initial-scale=1">'
    '<meta name="color-scheme" content="light dark">\n'
    f"<style>{STYLES}</style></head>\n"
    '<body><div style="max-width:720px;overflow-wrap:break-word;'
    "font:15px/1.55 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif\">\n"
)
_END = "</div></body></html>\n"
_BOX = "margin:0 0 14px;border-radius:6px;border:1px solid rgb({0});background:rgba({0},.1)"
_BOXES = {"approval": _BOX.format("212,160,23"), "failure": _BOX.format("229,83,75")}
_BUTTON = "display:inline-block;margin:0 4px 8px 0;border-radius:6px;"
_BUTTON += "font-weight:600;text-decoration:none;"
_PRIMARY = "border:1px solid #0969da;color:#ffffff;background:#0969da"
_SECONDARY = f"border:{RULE};color:#1f2328;background:#f6f8fa"
_COMMANDS = "Reply with"


class Layout:
    """A rendered reply. Notes are added afterwards, as they depend on the size of the rest."""

    def __init__(self, reply: Reply, room: int, images: Mapping[str, str]) -> None:
        """`room` is the most bytes that the HTML may take. `images` is as for `Page`."""
        content = _sanitized(reply.content)
        footer = clipped("\n".join(content.footer), MAX_FOOTER)
        self._above = _paragraphs(content.body, *map(blocks.as_plain, content.blocks))
        self._below = _paragraphs(*map(blocks.as_plain, content.details))
        self.whole = _paragraphs(self._above, self._below)
        self._plain_links = _plain_links(reply, content.links)
        self._plain_footer = f"{SIGNATURE}{footer}\n" if footer else ""
        self._buttons, self._html_end = _buttons(reply, content.links), _footer(footer) + _END
        room = min(room, MAX_HTML) - len(f"{_START}{self._buttons}{self._html_end}".encode())
        for lean in (False, True) if len(self.whole) < room else (True,):
            page = Page(room, images, lean=lean)
            self._html_above, self._html_below = _above(page, content), _below(page, content)
            if not page.cut:  # otherwise give up styling before giving up text
                break
        self.cut = page.cut  # the HTML does not hold the whole text
        self.shown_images = page.shown_images

    def plain(self, notes: Sequence[str], limit: int | None) -> str:
        text = self.whole if limit is None else clipped(self.whole, limit)
        above, below = text[: len(self._above)], text[len(self._above) :].lstrip("\n")
        noted = _paragraphs(*(f"[{note}]" for note in notes))
        rest = (self._plain_links, below, noted) if below else (noted, self._plain_links)
        return _paragraphs(above, *rest) + self._plain_footer

    def html(self, notes: Sequence[str]) -> str:
        style = f"{_BOXES['approval']};padding:10px 14px"
        noted = "".join(f'<p style="{style}">{escaped(note)}</p>\n' for note in notes)
        below = self._html_below
        rest = self._buttons + below + noted if below else noted + self._buttons
        return _START + self._html_above + rest + self._html_end


def _sanitized(content: Content) -> Content:
    """The content made safe to show. An approval also shows its invisible characters."""

    def clean(text: str, *, prose: bool) -> str:
        if content.kind != "approval":
            return sanitize(text)
        return revealed(text.replace("\r\n", "\n") if prose else text, prose=prose)

    def clean_block(block: Block) -> Block:
        if isinstance(block, Verbatim):
            block = replace(block, language=one_line(block.language, 30))
        limit = MAX_TITLE if isinstance(block, Diff) else MAX_LABEL
        title = one_line(clean(block.title, prose=False), limit)
        return replace(
            block, title=title, text=clean(block.text, prose=isinstance(block, Rendered))
        )

    return replace(
        content,
        body=clean(content.body, prose=True),
        blocks=tuple(map(clean_block, content.blocks)),
        links=tuple(replace(each, label=one_line(each.label, MAX_LABEL)) for each in content.links),
        details=tuple(map(clean_block, content.details)),
        footer=tuple(map(sanitize, content.footer)),
    )


def _paragraphs(*texts: str) -> str:
    return "\n".join(text if text.endswith("\n") else text + "\n" for text in texts if text)


def _plain_links(reply: Reply, links: Sequence[Link]) -> str:
    """A command needs no address here: it is shorter to type than its link is to read."""
    lines = [f"{link.label}: <{_mailto(reply, link)}>" for link in links if not link.is_command]
    if names := [link.label for link in links if link.is_command]:
        lines.append(f"{_COMMANDS} {'  '.join(names)}")
    return "\n".join(lines)


def _mailto(reply: Reply, link: Link) -> str:
    """A link that opens a ready reply (RFC 6068). Gmail ignores its In-Reply-To."""
    fields = {
        "body": sanitize(link.body).replace("\n", "\r\n"),
        "subject": clipped(subject(reply, answering=True), MAX_LABEL),
        "In-Reply-To": sanitize(reply.message_id),
    }
    address = quote(addr_spec((reply.reply_to or reply.sender).address), safe="@")
    return f"mailto:{address}?" + "&".join(f"{k}={quote(v, safe='')}" for k, v in fields.items())


def _above(page: Page, content: Content) -> str:
    """The HTML above the buttons."""
    box = _BOXES.get(content.kind) if content.body.strip() else None
    page.open(f'<div style="{box};padding:0 14px">' if box else "<div>", "</div>\n")
    page.markdown(content.body)
    page.close()
    for block in content.blocks:
        blocks.add_to(page, block)
    return page.take()


def _below(page: Page, content: Content) -> str:
    for block in content.details:
        blocks.add_to(page, block)
    return page.take()


def _buttons(reply: Reply, links: Sequence[Link]) -> str:
    answers = [link for link in links if not link.is_command]
    stacked = ";display:block" if sum(len(link.label) for link in answers) > MAX_IN_A_ROW else ""

    def button(link: Link) -> str:
        size = (
            "padding:7px 10px;font-size:14px" if link.is_command else f"padding:10px 20px{stacked}"
        )
        look = f'style="{_BUTTON}{size};{_PRIMARY if link.primary else _SECONDARY}"'
        look = look if link.primary else f'class="mg-panel" {look}'
        return f'<a href="{escape(_mailto(reply, link))}" {look}>{escaped(link.label)}</a>'

    rows = ["\n".join(map(button, answers))]
    if offered := "\n".join(button(link) for link in links if link.is_command):
        rows.append(
            f'<span style="{MUTED};display:block;margin:0 0 4px">{_COMMANDS}</span>\n{offered}'
        )
    return "".join(f'<p style="margin:16px 0 8px">{row}</p>\n' for row in rows if row)


def _footer(text: str) -> str:
    """The footer as HTML, marked as a signature so that Thunderbird does not quote it."""
    lines = escaped(text).replace("\n", "<br>\n")
    style = f"margin:18px 0 0;padding:8px 0 0;border-top:{RULE};{MUTED}"
    return f'<div class="moz-signature" style="{style}">{lines}</div>\n' if text else ""
