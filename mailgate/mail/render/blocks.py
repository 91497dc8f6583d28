"""Writes a mail's blocks as plain text and as HTML, with the same words in both.

A block's title is the gateway's, and its text may be anyone's. So the text stands in a fence or a
frame that it cannot close, and none of it passes for the gateway's words.
"""

import re

from mailgate.mail.model import RENDERED_FENCE, Block, Diff, Listed, Rendered, Verbatim
from mailgate.mail.render.highlight import RED, escaped, with_counts
from mailgate.mail.render.page import RULE, Page

_TITLE = "margin:16px 0 6px;font-size:14px;font-weight:600;overflow-wrap:anywhere"
_FRAME = f"margin:0 0 14px;padding:0 12px;border:{RULE};border-radius:6px"
_LIST = "margin:0 0 14px;padding:0 0 0 20px;font-size:14px;overflow-wrap:anywhere"


def as_plain(block: Block) -> str:
    title = f"{block.title}\n" if block.title else ""
    if isinstance(block, Listed):
        return title + "\n".join(f"- {line}" for line in block.text.splitlines())
    mark, language = "`", block.language if isinstance(block, Verbatim) else ""
    if isinstance(block, Rendered):
        mark, language = RENDERED_FENCE
    fence = mark * (max(map(len, re.findall(f"{mark}{{3,}}", block.text)), default=2) + 1)
    text = block.text if block.text.endswith("\n") or not block.text else f"{block.text}\n"
    return f"{title}{fence}{language}\n{text}{fence}"


def add_to(page: Page, block: Block) -> None:
    if block.title:
        title = with_counts(block.title) if isinstance(block, Diff) else escaped(block.title)
        page.add(f'<p style="{_TITLE}">{title}</p>\n')
    match block:
        case Verbatim():
            page.code(block.text, block.language)
        case Diff():
            page.numbered_diff(block.text)
        case Rendered():
            page.open(f'<div style="{_FRAME}">', "</div>\n")
            page.markdown(block.text, reflow=block.reflow)
            page.close()
        case Listed():
            page.open(f'<ul style="{_LIST}">', "</ul>\n")
            for line in block.text.splitlines():
                style = f' style="color:{RED}"' if line.startswith("✗") else ""  # a failure
                page.add(f"<li{style}>{with_counts(line)}</li>\n")
            page.close()
