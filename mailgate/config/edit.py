"""Edits `config.toml`, keeping its comments, order and line ends.

Callers change plain data. Only the differences are written, and only if the result is valid.
"""

import codecs
import fcntl
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private
from mailgate.config.file import parse, read_text

Data = dict[str, Any]
KeyPath = tuple[str | int, ...]


def data_of(text: str, path: Path) -> Data:
    """The file's tables, valid as settings or not. Raises ConfigError unless it is TOML."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        parse(text, path)  # raises ConfigError with an explanation
        raise


@contextmanager
def editing(path: Path, check: Callable[[str], object], first: str = "") -> Iterator[Data]:
    """Yield the file's data to change, and write it once `check` has passed the new text.

    `first` is the text to begin with if there is no file. Raises ConfigError.
    """
    if not first:
        read_text(path)  # fails early if there is no file
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two commands at once must not undo each other
        text = read_text(path) if path.exists() else first
        data = data_of(text, path)
        yield data
        text = rewritten(text, data, path)
        check(text)
        old = path.read_bytes() if path.exists() else b""
        text = text.replace("\n", "\r\n") if b"\r\n" in old else text
        write_private(path, f"\ufeff{text}" if old.startswith(codecs.BOM_UTF8) else text)
    finally:
        os.close(lock)


def rewritten(text: str, data: Data, path: Path) -> str:
    """The text with the fewest changes that make it parse as `data`. Raises ConfigError."""
    text = text.removesuffix("\n") + "\n"
    with suppress(TOMLKitError, ValueError, TypeError, KeyError):
        for keys, value in _differences(tomllib.loads(text), data, ()):
            text = _changed(text, keys, value)
        text.encode()  # raises ValueError for text that cannot be saved as UTF-8
        if _not_empty(tomllib.loads(text)) == _not_empty(data):
            return text
    raise ConfigError(f"{path}: this change cannot be written safely; make it in an editor")


def _not_empty(data: Data) -> Data:
    """The data without empty tables: an implied [agents] vanishes with its last agent."""
    return {key: value for key, value in data.items() if value != {}}


def _differences(old: Any, new: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """The path of each key that differs, with its new value, or None if it is removed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), (*keys, key))
    elif isinstance(old, list) and isinstance(new, list) and old and isinstance(old[0], dict):
        for index, table in enumerate(new):  # such lists only ever grow
            before = old[index] if index < len(old) else None
            yield from _differences(before, table, (*keys, index))
    elif isinstance(old, list) and isinstance(new, list) and new == [x for x in old if x in new]:
        for index in reversed(range(len(old))):  # one by one, to keep the comments on the others
            if old[index] not in new:
                yield (*keys, index), None
    elif old != new:
        yield keys, new


def _changed(text: str, keys: KeyPath, value: Any) -> str:
    """The text with one key set, or removed if `value` is None."""
    document = tomlkit.parse(text)
    table: Any = document
    for key in keys[:-1]:
        table = table[key]
    if value is None:
        del table[keys[-1]]
    elif isinstance(table, list):
        table.append(value)
    elif isinstance(value, dict) and len(keys) > 2:  # such as `env`, which needs no heading
        inline = tomlkit.inline_table()
        inline.update(value)
        table[keys[-1]] = inline
    else:
        table[keys[-1]] = value
    plain = tomlkit.dumps(document)
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(tidy := _tidied(text, plain)) == tomllib.loads(plain):
            return tidy
    return plain


def _tidied(before: str, after: str) -> str:
    """`after`, with any comment above a heading kept with that heading.

    tomlkit takes such a comment for the end of the table before it. So it would add keys below the
    comment, and delete the comment with that table.
    """
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    same = _common_lines(old, new)
    end = _common_lines(old[same:][::-1], new[same:][::-1])
    head, rest = old[:same], old[len(old) - end :]
    removed, added = old[same : len(old) - end], "".join(new[same : len(new) - end])
    is_table = added.lstrip().startswith("[")
    if not added.strip():
        comments = _split_comments(removed)[1]
        if "".join(comments).strip() or (head and head[-1].lstrip().startswith("#")):
            if head[-1:] == ["\n"]:
                head.pop()
            return "".join([*head, *comments, *rest])
    elif not "".join(removed).strip() and (rest or not is_table):
        head, comments = _split_comments(head)
        if is_table:  # set it apart with blank lines
            head.append("\n")
            if not comments and rest[0] != "\n":
                comments = ["\n"]
        return "".join([*head, added.strip("\n"), "\n", *comments, *rest])
    return after


def _common_lines(old: list[str], new: list[str]) -> int:
    """How many lines both begin with."""
    shortest = min(len(old), len(new))
    return next((n for n in range(shortest) if old[n] != new[n]), shortest)


def _split_comments(lines: list[str]) -> tuple[list[str], list[str]]:
    """Split the lines before the comments and blank lines at their end."""
    cut = len(lines)
    while cut and re.match(r"\s*(#|$)", lines[cut - 1]):
        cut -= 1
    return lines[:cut], lines[cut:]
