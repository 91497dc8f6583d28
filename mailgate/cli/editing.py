"""What the commands that change the config share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mailgate.agents.registry import objections
from mailgate.config.base import ConfigError
from mailgate.config.file import parse
from mailgate.config.home import Home
from mailgate.config.settings import Settings
from mailgate.gateway.api.client import Client


def checked(text: str, home: Home) -> Settings:
    """The settings in a config's text, if a gateway would take them. Raises ConfigError."""
    settings = parse(text, home.config)
    if found := objections(settings):
        raise ConfigError("\n".join(f"{home.config}: {objection}" for objection in found))
    return settings


@contextmanager
def changing(home: Home, first: str = "") -> Iterator[dict[str, Any]]:
    """The config's data, to be changed in the block. A running gateway hears of the result."""
    from mailgate.config.edit import editing

    def check(text: str) -> None:
        try:
            checked(text, home)
        except ConfigError as error:
            raise ConfigError(f"{error}\nNothing was changed.") from None

    with editing(home.config, check, first) as data:
        yield data
    if home.serving():
        Client(home).wake_gateway()


def absolute(path: str | Path | None) -> str | None:
    """A path from the command line, for a config in which relative ones mean something else."""
    return None if path is None else os.path.abspath(os.path.expanduser(path))
