"""The files that a page may load: those that it refers to, beside or below it.

The page is hostile, and can refer to anything. So only pictures, media, fonts, style sheets and
scripts count, never a document or data; and no dot-file, nor a link that leads out.
"""

import os
import posixpath
import re
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from html import unescape
from pathlib import Path
from urllib.parse import unquote

from mailgate.agents.files import read_exactly
from mailgate.gateway.api.client import Declined

MAX_ASSET = 20 * 1024 * 1024
MAX_ASSETS = 1000
MAX_COPY = 50 * 1024 * 1024

SCRIPT, STYLE = "text/javascript", "text/css"
TYPES = {
    **{name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    **{name: f"font/{name}" for name in ("woff", "woff2", "ttf", "otf")},
    "jpg": "image/jpeg",
    "svg": "image/svg+xml",
    "ico": "image/x-icon",
    "mp4": "video/mp4",
    "webm": "video/webm",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "css": STYLE,
    "js": SCRIPT,
    "mjs": SCRIPT,
}

# An attribute, `url(…)` in CSS, or an import in CSS or JavaScript.
_REFERENCE = re.compile(
    r"""\b(?P<lead>(?:src|srcset|href|poster)\s*=\s*|url\(\s*|(?:import\s*\(?|from)\s*(?=["']))"""
    r"""(?P<value>"[^"\n]{1,2000}"|'[^'\n]{1,2000}'|[^\s"'()<>]{1,2000})""",
    re.IGNORECASE,
)
# The parts of HTML that are not its text: a comment, a script or style, and a tag with attributes.
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1|\Z)"
    r"""|<[a-z][^\s<>]*+\s(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+""",
    re.IGNORECASE | re.DOTALL,
)
_LINK = re.compile(r"<(?:a|area)\s", re.IGNORECASE)


def type_of(name: str) -> str | None:
    return TYPES.get(name.rpartition(".")[2].lower())


class Assets:
    """Those of one version of a page. A name is a path from the page's directory. Blocks."""

    def __init__(self, directory: Path, html: str) -> None:
        self._directory = directory
        self.names: set[str] = set()
        self._collect(html, "")

    def read(self, name: str) -> bytes:
        """Raises OSError."""
        path = Path(os.path.realpath(self._directory / name))
        target = os.path.relpath(path, self._directory)
        if name not in self.names or not _is_allowed(target) or type_of(target) != type_of(name):
            raise FileNotFoundError(name)
        return read_exactly(path, MAX_ASSET)

    def inlined(self, text: str) -> str:
        """The page with each of its files in it as a `data:` URL. Raises Declined."""
        left = MAX_COPY

        def inline(text: str, within: tuple[str, ...]) -> str:
            def as_url(name: str) -> str | None:
                nonlocal left
                try:
                    data = self.read(name)
                except OSError:
                    return None
                if (left := left - len(data)) < 0:
                    raise Declined(f"The copy would be over the limit of {MAX_COPY >> 20} MiB.")
                if type_of(name) in (SCRIPT, STYLE):
                    if name in within:  # it imports itself
                        return None
                    data = inline(data.decode(errors="replace"), (*within, name)).encode()
                return f"data:{type_of(name)};base64,{b64encode(data).decode()}"

            return _rewritten(text, within[-1], as_url)

        return inline(text, ("",))

    def _collect(self, text: str, source: str) -> None:
        unread = [(text, source)]

        def note(name: str) -> None:
            if name not in self.names and len(self.names) < MAX_ASSETS:
                self.names.add(name)
                if type_of(name) in (SCRIPT, STYLE):
                    with suppress(OSError):
                        unread.append((self.read(name).decode(errors="replace"), name))

        while unread:
            _rewritten(*unread.pop(), note)


def _is_allowed(name: str) -> bool:
    hidden = any(not part or part.startswith(".") for part in name.split("/"))
    return bool(type_of(name)) and not hidden and "\0" not in name


def _rewritten(text: str, source: str, new_url: Callable[[str], str | None]) -> str:
    """The text of the file `source`, with the URL that `new_url` gives for each allowed name.

    `source` is empty for the page. A file that its text only mentions does not count, nor does
    source code that it links to, or a plan's shared copy would carry the code that it is about.
    """

    def for_link(name: str) -> str | None:
        return None if type_of(name) in (SCRIPT, STYLE) else new_url(name)

    def markup(found: re.Match[str]) -> str:
        if (part := found[0]).startswith("<!--") or not _REFERENCE.search(part):
            return part
        return _references(part, source, for_link if _LINK.match(part) else new_url)

    return _references(text, source, new_url) if source else _MARKUP.sub(markup, text)


def _references(text: str, source: str, new_url: Callable[[str], str | None]) -> str:
    def one(url: str) -> str:
        path, mark, fragment = unescape(url).strip().partition("#")
        path = unquote(path.partition("?")[0])
        name = posixpath.normpath(posixpath.join(posixpath.dirname(source), path))
        new = new_url(name) if ":" not in path and _is_allowed(name) else None
        return f"{new}{mark}{fragment}" if new else url

    def reference(found: re.Match[str]) -> str:
        lead, value = found["lead"], found["value"]
        mark = value[0] if value[0] in "\"'" else ""
        url = value.strip(mark)
        if lead.lower().startswith("srcset"):
            return f"{lead}{mark}{re.sub(r'[^ ,]+', lambda each: one(each[0]), url)}{mark}"
        return f"{lead}{mark}{one(url)}{mark}"

    return _REFERENCE.sub(reference, text)
