"""Makes a sender's file name safe as one path component and inside a line of a prompt."""

import re
import unicodedata
from collections.abc import Iterable

MAX_NAME_BYTES = 120  # file systems allow 255; the rest is room for the caller's numbering
MAX_EXTENSION_BYTES = 20

# Files that coding agents load as instructions or settings merely because of their names.
_INSTRUCTIONS = re.compile(
    r"(claude|agents?|gemini|qwen|crush|warp|codex|opencode|skill|conventions|copilot-instructions)"
    r"(\.\w+)?\.(md|jsonc?)|.*\.instructions\.md"
)


def safe_name(name: str) -> str:
    """Reduce a name to letters, digits, spaces and safe punctuation. Never empty; not unique."""
    leaf = last_component(name)
    leaf = unicodedata.normalize("NFC", leaf if len(leaf) < 2000 else leaf[:1000] + leaf[-50:])
    leaf = " ".join("".join(map(_harmless, leaf)).split()).rstrip(". ")
    leaf = re.sub(r"^[-. ]+", "_", leaf) or "attachment"
    stem, dot, extension = leaf.rpartition(".")
    if not dot or len(extension.encode()) > MAX_EXTENSION_BYTES:
        stem, dot, extension = leaf, "", ""
    room = MAX_NAME_BYTES - len((dot + extension).encode())
    leaf = stem.encode()[:room].decode(errors="ignore").rstrip(". ") + dot + extension
    if _INSTRUCTIONS.fullmatch(unicodedata.normalize("NFKC", leaf).casefold()):
        return safe_name(f"{stem[:50]} (attached).{extension}")
    return leaf


def safe_names(given: Iterable[str]) -> list[str]:
    """Return the names under which a mail's files are saved. They differ by more than case."""
    names: dict[str, str] = {}
    for name in map(safe_name, given):
        while name.casefold() in names:
            name = f"{len(names) + 1}-{name}"
        names[name.casefold()] = name
    return list(names.values())


def last_component(path: str) -> str:
    """Return a file name without its directories. Both / and \\ separate them."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _harmless(character: str) -> str:
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    if category == "Cf":  # invisible, such as right-to-left overrides
        return ""
    return character if category[0] in "LMN" or character in "._-+,=()" else "_"
