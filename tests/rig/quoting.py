"""Our HTML as a reader's client sends it back."""

import re
from html import escape

from bs4 import BeautifulSoup

QUOTE = '<blockquote type="cite">'


def typed_into(html, under):
    """As Apple Mail quotes a page: broken at the end of each line under which words are typed."""
    body = BeautifulSoup(html.replace("\r\n", "\n"), "html.parser").body
    breaks = {}
    for number, (key, words) in enumerate(under.items()):
        found = body.find(string=re.compile(key))
        last = found.find_parent(["p", "li", "tr", "pre", "h1", "h2", "h3"])
        mark = f"\0{number}\0"
        if last.name == "pre" and "\n" in last.text:
            around = [tag for tag in found.parents if body in tag.parents]
            found.replace_with(re.sub(f"{key}.*", rf"\g<0>{mark}", found, count=1))
        else:
            around = [tag for tag in last.parents if body in tag.parents]
            last.insert_after(mark)
        closing = "".join(f"</{tag.name}>" for tag in around)
        opening = "".join(str(tag).partition(">")[0] + ">" for tag in reversed(around))
        breaks[mark] = f"{closing}</blockquote><div>{escape(words)}</div>{QUOTE}{opening}"
    page = body.decode_contents()
    for mark, typed in breaks.items():
        page = page.replace(mark, typed)
    return f"{page}</blockquote>"
