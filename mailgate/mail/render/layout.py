"""Lays out a mail's content twice: as plain text, and as HTML that Gmail does not clip.

Both have the same order: the answer, verbatim blocks, our notes on what is missing, ready-made
replies, and the footer.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from urllib.parse import quote

from mailgate.mail.model import Content, Link, Reply, Verbatim
from mailgate.mail.render.header import addr_spec, subject
from mailgate.mail.render.highlight import STYLES, escaped
from mailgate.mail.render.page import MUTED, RULE, Page
from mailgate.mail.sanitize import clipped, one_line, revealed, sanitize

MAX_HTML = 62_000  # bytes; at most 85 KB once encoded, and Gmail clips near 102 KB
MAX_FOOTER = 4000  # characters
MAX_LABEL = 200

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
_BUTTON = "display:inline-block;margin:0 6px 8px 0;padding:10px 20px;border-radius:6px;"
_BUTTON += "font-weight:600;text-decoration:none;"
_FIRST_BUTTON = f'style="{_BUTTON}border:1px solid #0969da;color:#ffffff;background:#0969da"'
_OTHER_BUTTON = f'class="mg-panel" style="{_BUTTON}border:{RULE};color:#1f2328;background:#f6f8fa"'


class Layout:
    """A rendered reply. Notes are added afterwards, as they depend on the size of the rest."""

    def __init__(self, reply: Reply, room: int) -> None:
        """`room` is the most bytes that the HTML may take."""
        content = _sanitized(reply.content)
        footer = clipped("\n".join(content.footer), MAX_FOOTER)
        links = [(one_line(link.label, MAX_LABEL), _mailto(reply, link)) for link in content.links]
        self.whole = _paragraphs(content.body, *map(_fenced, content.blocks))
        self._plain_links = "\n".join(f"{label}: <{url}>" for label, url in links)
        self._plain_footer = f"{SIGNATURE}{footer}\n" if footer else ""
        self._html_end = _buttons(links) + _footer(footer) + _END
        room = min(room, MAX_HTML) - len(_START) - len(self._html_end.encode())
        page = _page(content, room, lean=False) if len(self.whole) < room else None
        if page is None or page.cut:  # give up styling before giving up text
            page = _page(content, room, lean=True)
        self.cut = page.cut  # the HTML does not hold the whole text
        self._html_start = _START + page.html()

    def plain(self, notes: Sequence[str], limit: int | None) -> str:
        text = self.whole if limit is None else clipped(self.whole, limit)
        return _paragraphs(text, *(f"[{n}]" for n in notes), self._plain_links) + self._plain_footer

    def html(self, notes: Sequence[str]) -> str:
        style = f"{_BOXES['approval']};padding:10px 14px"
        boxes = "".join(f'<p style="{style}">{escaped(note)}</p>\n' for note in notes)
        return self._html_start + boxes + self._html_end


def _sanitized(content: Content) -> Content:
    """The content made safe to show. An approval also shows its invisible characters."""
    clean = revealed if content.kind == "approval" else sanitize
    blocks = (
        Verbatim(one_line(clean(b.title), MAX_LABEL), clean(b.text), one_line(b.language, 30))
        for b in content.blocks
    )
    body = content.body.replace("\r\n", "\n")
    footer = tuple(map(sanitize, content.footer))
    return replace(content, body=clean(body), blocks=tuple(blocks), footer=footer)


def _paragraphs(*texts: str) -> str:
    return "\n".join(text if text.endswith("\n") else text + "\n" for text in texts if text)


def _fenced(block: Verbatim) -> str:
    """The block in a code fence that its text cannot close, so none of it passes for our words."""
    fence = "`" * (max(map(len, re.findall("```+", block.text)), default=2) + 1)
    title = f"{block.title}\n" if block.title else ""
    return f"{title}{fence}{block.language}\n{_paragraphs(block.text)}{fence}"


def _mailto(reply: Reply, link: Link) -> str:
    """A link that opens a ready reply (RFC 6068). Gmail ignores its In-Reply-To."""
    fields = {
        "body": sanitize(link.body).replace("\n", "\r\n"),
        "subject": clipped(subject(reply, answering=True), MAX_LABEL),
        "In-Reply-To": sanitize(reply.message_id),
    }
    address = quote(addr_spec((reply.reply_to or reply.sender).address), safe="@")
    return f"mailto:{address}?" + "&".join(f"{k}={quote(v, safe='')}" for k, v in fields.items())


def _page(content: Content, room: int, *, lean: bool) -> Page:
    page = Page(room, lean=lean)
    box = _BOXES.get(content.kind) if content.body.strip() else None
    page.open(f'<div style="{box};padding:14px 14px 0">' if box else "<div>", "</div>\n")
    page.markdown(content.body)
    page.close()
    for block in content.blocks:
        if block.title:
            page.add(f'<p style="margin:0 0 4px;font-weight:600">{escaped(block.title)}</p>\n')
        page.code(block.text, block.language)
    return page


def _buttons(links: list[tuple[str, str]]) -> str:
    buttons = "\n".join(
        f'<a href="{escape(url)}" {_OTHER_BUTTON if index else _FIRST_BUTTON}>{escaped(label)}</a>'
        for index, (label, url) in enumerate(links)
    )
    return f'<p style="margin:18px 0 10px">{buttons}</p>\n' if links else ""


def _footer(text: str) -> str:
    """The footer as HTML, marked as a signature so that Thunderbird does not quote it."""
    lines = escaped(text).replace("\n", "<br>\n")
    style = f"margin:18px 0 0;padding:8px 0 0;border-top:{RULE};{MUTED}"
    return f'<div class="moz-signature" style="{style}">{lines}</div>\n' if text else ""
