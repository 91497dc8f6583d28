"""Describes the emphasis that a sender has added to their quote of one of our mails."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from mailgate.mail.model import Emphasis
from mailgate.mail.parse.emphasis import emphasis_in, plain_lines
from mailgate.mail.quotes.history import RENDERED
from mailgate.mail.render.layout import MAX_HTML
from mailgate.mail.render.page import Page

MAX_DESCRIBED = 50  # passages

_TITLE = re.compile(r"\n\n(.+)\n(?:```|~~~)")  # of a block; clients may quote it as bold


def added_emphasis(found: Sequence[Emphasis], ours: str) -> str:
    """Return a line for each passage, or "". `ours` is the plain text of the quoted mail."""
    page = Page(2 * MAX_HTML, {}, lean=True)
    page.markdown(RENDERED.sub(r"\n\2", ours[: 2 * MAX_HTML]))
    html = page.take()
    lines = set(map(_letters, plain_lines(html))) - {""}
    had: dict[tuple[str, str], str] = defaultdict(str)  # by line and style
    for each in emphasis_in(html):
        had[_letters(each.line), each.style] += _unspaced(each.phrase)
    titles = {Emphasis("bold", title, title) for title in _TITLE.findall(ours)}
    added = [
        each
        for each in dict.fromkeys(found)
        if _letters(each.line) in lines and each not in titles
        if _unspaced(each.phrase) not in had[_letters(each.line), each.style]
    ]
    # Some clients give the whole quote a colour or italics.
    whole = Counter(each.style for each in added if each.phrase == each.line)
    added = [each for each in added if whole[each.style] < max(2, len(lines) * 3 // 4)]
    if not added:
        return ""
    described = [
        f"- “{each.phrase}” ({each.style}) in: {each.line}" for each in added[:MAX_DESCRIBED]
    ]
    more = [f"- and {len(added) - MAX_DESCRIBED} more"] if len(added) > MAX_DESCRIBED else []
    return "\n".join(["[The sender has marked these passages of the quote]", *described, *more])


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _unspaced(text: str) -> str:
    return "".join(text.split())
