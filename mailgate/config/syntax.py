"""Explains a TOML syntax error, naming the key and the fix but no value: it may be secret."""

import re
import tomllib
from collections.abc import Container
from itertools import islice
from typing import Any

MAX_TRIES = 3  # at finding where the faulty entry begins; each parses the file up to there

_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_ENTRY = re.compile(r"\s*([\w.-]{1,80})\s*(=(?!=)\s*\S)?")
_PROBE = "mailgate-probe"
_CURLY = re.compile("[“”„‘’«»「」＂]")

_QUOTE = 'put text in quotes: {key} = "...". A number has no unit; true and false are lower case'
_CLOSE = 'close the quotes on this line, or put text of several lines between """ and """'
_BACKSLASH = "put text that holds a backslash in single quotes: {key} = '...'"
# Keyed by the start of tomllib's message.
_FIXES = {
    "Invalid value": _QUOTE,
    "Expected newline": _QUOTE,
    "Expected '='": "write {key} = VALUE, or begin a remark with #",
    "Invalid statement": "write KEY = VALUE or a [heading], or begin a remark with #",
    "Illegal character '\\n'": _CLOSE,
    "Found invalid character '\\n'": _CLOSE,
    "Expected \"'": _CLOSE,
    "Unterminated string": _CLOSE,
    "Unescaped '\\'": _BACKSLASH,
    "Invalid hex": _BACKSLASH,
    "Unclosed array": 'write a list with commas and both brackets: {key} = ["a", "b"]',
    "Cannot overwrite": "it is set twice; keep one",
    "Cannot declare": "this table is there twice; put its keys under one heading",
    "Expected ']": "write a heading as [table] or [table.NAME], with no space in the name",
}


def explain(text: str, error: ValueError, known: Container[str]) -> str:
    """One line for tomllib's error. `known` are the words that are safe to repeat as keys."""
    if not (at := _PLACE.search(str(error))):
        return f"this is not valid TOML: {error}"
    lines = text.rstrip("\n").split("\n")
    number = min(int(at[1] or len(lines)), len(lines))
    rest = lines[number - 1][int(at[2] or 1) - 1 :]
    cause = str(error)[: at.start()]
    place = _key(lines[:number], known)
    fix = next((fix for start, fix in _FIXES.items() if cause.startswith(start)), "")
    if _CURLY.match(rest) or (fix == _CLOSE and _CURLY.match(lines[number - 1].rstrip()[-1:])):
        fix = 'replace the curly quotes with straight ones: {key} = "..."'
    elif re.match("[\xa0\u2000-\u200b\u3000\ufeff\uff01-\uff5e]", rest):
        fix = f"column {at[2] or 1} has a wide or invisible character; retype it in plain ASCII"
    elif fix == _QUOTE and not place:
        fix = "put text in quotes, and each entry or heading on a line of its own"
    fix = fix.format(key=place[-1] if place else "KEY") or cause
    message = f"line {number} is not valid TOML; {fix}"
    return f"{'.'.join(place)}: {message}" if place else message


def _key(lines: list[str], known: Container[str]) -> list[str]:
    """The tables and the key of the entry that the last line belongs to; empty if there is none.

    The tables are found by parsing the lines above with a probe key in the entry's place.
    """
    starts = (n for n in reversed(range(len(lines))) if n == len(lines) - 1 or "=" in lines[n])
    for start in islice(starts, MAX_TRIES):
        try:
            above = tomllib.loads("\n".join([*lines[:start], f"{_PROBE} = 0"]))
        except ValueError:  # the line is inside a list or a long text
            continue
        entry = _ENTRY.match(lines[start])
        # A word with no value after it may be a pasted password.
        return (
            [*_path_to_probe(above)[:-1], entry[1]]
            if entry and (entry[2] or entry[1] in known)
            else []
        )
    return []


def _path_to_probe(table: Any) -> list[str]:
    """The keys that lead to the probe, ending with the probe itself."""
    table = table[-1] if isinstance(table, list) and table else table
    if not isinstance(table, dict):
        return []
    for key, value in table.items():
        if (path := _path_to_probe(value)) or key == _PROBE:
            return [key, *path]
    return []
