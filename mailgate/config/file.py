"""Reads `config.toml`, with errors that name the file, the key and the fix."""

import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mailgate.config import syntax
from mailgate.config.base import NO_DOT, ConfigError, Table
from mailgate.config.settings import Settings

MAX_BYTES = 1024 * 1024

_NAMED = ("triggers", "agents", "projects")  # each holds tables under names that the user chose
_FIXES = {
    "missing": "this key is required; add it",
    "model_type": "must be a table; write it as a [heading] with its keys below",
    "dict_type": "must be a table; write it as a [heading] with its keys below",
    "tuple_type": 'must be a list: ["a", "b"], or [[a.heading]] for a list of tables',
    "string_type": "must be text; put it in quotes",
    "path_type": "must be a path; put it in quotes",
    "int_parsing": "must be a whole number, with no unit",
    "float_parsing": "must be a number, with no unit: times are in seconds, money in US dollars",
    "too_short": "must not be empty",
}


def load(path: Path) -> Settings:
    """Read and check a config file. Raises ConfigError."""
    return parse(read_text(path), path)


def read_text(path: Path) -> str:
    """The file's text. Raises ConfigError."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over the limit of 1 MiB; is it the right file?")
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(
            f"{path} does not exist. `mailgate serve` or `mailgate init` writes one."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from None


def parse(text: str, path: Path) -> Settings:
    """Check the text of the config file at `path`. Raises ConfigError."""
    try:
        return Settings.model_validate(tomllib.loads(text), context={"base": path.parent})
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply; is it the right file?") from None
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {_explain(e)}" for e in error.errors())) from None
    except ValueError as error:
        known = {key for key, _ in _key_locations(Settings, "")}
        raise ConfigError(f"{path}: {syntax.explain(text, error, known)}") from None


def _explain(error: ErrorDetails) -> str:
    """One line for one fault. It leaves the value out, which may be a password."""
    place, kind = list(error["loc"]), error["type"]
    if kind != "extra_forbidden" and place[-1:] == ["[key]"]:
        place.pop()  # pydantic's mark for a fault in a table's name
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    fix = _FIXES.get(kind) or error["msg"].removeprefix("Value error, ")
    is_table = isinstance(error["input"], dict)
    if kind == "extra_forbidden":
        fix = _explain_unknown(place, is_table)
    elif kind.endswith("_type") and len(place) > 1 and place[-2] in (*_NAMED, "groups", "env"):
        # Any key is allowed in these tables, so a misplaced one fails only by its type.
        dotted = is_table and place[-2] == "groups"
        fix = NO_DOT if dotted else _misplaced(str(place[-1])) or fix
    return f"{key}: {fix}" if key else fix


def _explain_unknown(place: list[int | str], is_table: bool) -> str:
    word, valid = str(place[-1]).lower(), _keys(place[:-1])
    if word not in valid and (fix := _misplaced(word)):
        return fix
    if is_table and len(place) == 3 and place[0] in _NAMED:
        if get_close_matches(word[:4], ["env"]) and "env" in valid:
            return "unknown key; the nearest valid one is env"
        return f"{NO_DOT}: [{place[0]}.{place[1]}-{place[2]}]"
    nearest = get_close_matches(word, valid, n=1, cutoff=0)
    return f"unknown key; the nearest valid one is {nearest[0]}"


def _misplaced(word: str) -> str:
    """A hint on where a key of this name belongs; empty if no table has one."""
    where = " or ".join(phrase for key, phrase in _key_locations(Settings, "") if key == word)
    return f"this key is in the wrong place; it belongs {where}" if where else ""


def _key_locations(table: type[Table], path: str) -> Iterator[tuple[str, str]]:
    """Each key in and below this table, with a phrase that says where in the file it goes."""
    for key, field in table.model_fields.items():
        below = f"{path}.{key}".lstrip(".")
        if key in _NAMED:
            below += ".NAME"
        if (inner := _tables(field.annotation)) or key == "groups":
            yield key, f"in a heading of its own: {_heading(below)}"
            if inner:
                yield from _key_locations(inner[0], below)
        else:
            yield field.alias or key, f"under {_heading(path)}" if path else "above the first table"


def _heading(path: str) -> str:
    return f"[[{path}]]" if path == "mailbox.senders" else f"[{path}]"


def _keys(place: list[int | str]) -> list[str]:
    """The valid keys of the table at this place."""
    table: type[Table] = Settings
    named = False  # the next part is an agent's or project's name, not a key
    for part in place:
        if not named and isinstance(part, str):
            table = _tables(table.model_fields[part].annotation)[0]
        named = not named and part in _NAMED
    return [field.alias or key for key, field in table.model_fields.items()]


def _tables(annotation: Any) -> list[type[Table]]:
    if arguments := get_args(annotation):
        return [table for argument in arguments for table in _tables(argument)]
    return [annotation] if isinstance(annotation, type) and issubclass(annotation, Table) else []
