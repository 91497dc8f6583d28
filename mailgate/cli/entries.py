"""What `mailgate agents` and `mailgate projects` share: named entries in the config's tables."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from mailgate.cli.common import fail, note
from mailgate.cli.editing import absolute, changing
from mailgate.config.base import ConfigError, Name, fold
from mailgate.config.file import load, parse, read_text
from mailgate.config.home import Home
from mailgate.config.settings import RESERVED, Agent, Project
from mailgate.gateway.api.client import Client
from mailgate.mail.sanitize import one_line


def _known(context: typer.Context) -> list[str]:
    """The names that the shell offers."""
    with suppress(ConfigError):
        if context.parent and context.info_name != "add":
            return list(getattr(load(Home.find().config), str(context.parent.info_name)))
    return []


Data = dict[str, Any]
Named = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name in addresses.", autocompletion=_known)
]
Unset = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Back to its default. Repeatable.")
]


def print_rows(rows: list[tuple[str, ...]], table: str) -> None:
    cells = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True) if w).rstrip())
    if not rows:
        note(f"There are no {table}. `mailgate {table} add` makes one.")


def refuse_if_used(data: Data, name: str, part_of: Callable[[str], str]) -> None:
    """Fail if a schedule or trigger has this name as that part of its `agent`."""
    for table in ("schedules", "triggers"):
        with suppress(AttributeError):  # the config's own check says what is wrong with it
            for key, entry in data.get(table, {}).items():
                if part_of(fold(entry.get("agent", ""))) == fold(name):
                    fail(f"[{table}.{key}] uses {fold(name)}. Change that in the config first.")


def existing_directory(path: Path | None) -> str | None:
    if (found := absolute(path)) and not os.path.isdir(found):
        fail(f"{found} is not a directory", 2)
    return found


@contextmanager
def changing_table(table: str) -> Iterator[Data]:
    """The config's data, in which this table and the groups are sure to be there."""
    home = Home.find()
    with changing(home) as data:
        added = [key for key in (table, "groups") if key not in data]
        data |= {key: {} for key in added}
        tables = (data[table], data["groups"])
        if not all(isinstance(each, dict) for each in tables) or not all(
            isinstance(each, dict) for each in data[table].values()
        ):
            parse(read_text(home.config), home.config)  # which says what is wrong
        yield data
        for key in added:
            if not data[key]:
                del data[key]


def key_of(data: Data, table: str, name: str) -> str:
    """The key as the file spells it."""
    if not (keys := [key for key in data[table] if fold(key) == fold(name)]):
        fail(f"there is no {table[:-1]} {name}. Known: {', '.join(data[table]) or 'none'}.")
    return str(name if name in keys else keys[0])


def _vacant(data: Data, table: str, name: str) -> str:
    try:
        name = TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        fail(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}", 2)
    if name in map(fold, data[table]):
        fail(f"the {table[:-1]} {name} exists; `mailgate {table} change {name}` changes it")
    if table == "agents":
        others = {
            "mailgate itself": RESERVED,
            "a group": tuple(map(fold, data["groups"])),
            "a live session; `mailgate leave` frees it": Client(Home.find()).live_names(),
        }
        for holder, names in others.items():
            if name in names:
                fail(f"the name {name} is taken by {holder}")
    return name


def put_entry(table: str, name: str, values: Data, unset: list[str] | None, *, new: bool) -> None:
    values = {key: value for key, value in values.items() if value is not None}
    keys = (Agent if table == "agents" else Project).model_fields
    if any(fold(key) not in keys for key in unset or ()):
        fail(f"--unset takes one of {', '.join(keys)}", 2)
    if not (new or values or unset):
        fail(f"say what to change; `mailgate {table} change --help` lists the options", 2)
    with changing_table(table) as data:
        entry = data[table].setdefault((_vacant if new else key_of)(data, table, name), {})
        for key in unset or ():
            entry.pop(fold(key), None)
        if "env" in values and isinstance(entry.get("env"), dict):
            values["env"] = entry["env"] | values["env"]
        entry |= values
    print(f"{'Added' if new else 'Changed'} the {table[:-1]} {fold(name)}.")
