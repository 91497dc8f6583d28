"""`[schedules.NAME]`: work that starts by the clock. One set up by mail has the same form."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, Field, field_validator

from mailgate.config.base import Table, fold

_EXAMPLE = 'write minute, hour, day, month and weekday, as "0 9 * * 1-5" for weekdays at 9:00'


class Schedule(Table):
    cron: str
    timezone: str | None = None  # else that of this machine
    agent: Annotated[str, BeforeValidator(fold)]  # with its project, as in an address
    prompt: Annotated[str, Field(min_length=1)]
    command: str | None = None

    @field_validator("cron")
    @classmethod
    def _comes(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            if len(cron.split()) != 5:
                raise CronSimError("it needs five fields")
            next(CronSim(cron, datetime.now()))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "that time never comes"
            raise ValueError(f"{cause}; {_EXAMPLE}") from None
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _known(cls, name: str) -> str:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name).key
        for known in available_timezones():
            if known.lower() == name.lower().replace(" ", "_"):
                return known
        raise ValueError(f'there is no time zone {name}; write one such as "Asia/Tokyo"')

    def times(self, after: float) -> Iterator[datetime]:
        """When it is due. As in Debian's cron, a time that a clock change skips comes just after
        the change, and one that it repeats comes once.
        """
        from cronsim import CronSim
        from tzlocal import get_localzone

        zone = ZoneInfo(self.timezone) if self.timezone else get_localzone()
        times = CronSim(self.cron, datetime.fromtimestamp(after, zone))
        return (each for each in times if each.timestamp() > after)

    def in_words(self) -> str:
        from cronsim import CronSim

        zone = f" ({self.timezone})" if self.timezone else ""
        return CronSim(self.cron, datetime.now()).explain() + zone

    def files(self, directory: Path) -> list[Path]:
        """The files that `command` names, when it runs in a directory."""
        with suppress(ValueError, OSError, RuntimeError):
            words = shlex.shlex(self.command or "", posix=True, punctuation_chars=True)
            words.whitespace_split = True
            return [
                path for word in words if (path := directory / Path(word).expanduser()).is_file()
            ]
        return []


def spoken(moment: datetime) -> str:
    return f"{moment:%A} {moment.day} {moment:%B %Y at %H:%M %Z}"
