"""The owner's git settings for reaching a remote, less whatever agents have written. Blocks.

These settings name addresses and programs, and an agent may be able to edit them: in the
repository's config, or in a file that it includes. So they are read before and after each writing
turn. A setting that changed in between keeps its earlier value for the gateway.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mailgate.agents.git import GitError, all_settings
from mailgate.agents.repository import top_of
from mailgate.config.disk import write_private
from mailgate.config.home import Home

_USED = re.compile(
    r"remote\..+\.(url|pushurl|proxy)|branch\..+\.(remote|merge)|safe\.directory"
    r"|(credential|http|url|protocol|ssh)\..+|core\.(sshcommand|askpass|gitproxy)"
)

Values = dict[str, list[str]]  # by key


@dataclass(frozen=True)
class OwnerSettings:
    entries: tuple[tuple[str, str], ...]  # keys and values, in git's order
    notes: tuple[str, ...] = ()  # for the sender: what is ignored

    def get(self, key: str) -> str:
        return dict(self.entries).get(key, "")

    @property
    def remotes(self) -> list[str]:
        found = (re.fullmatch(r"remote\.(.+)\.url", key) for key, _ in self.entries)
        return list(dict.fromkeys(each[1] for each in found if each))


@dataclass(frozen=True)
class _Watch:
    """One directory's settings around one turn."""

    directory: str
    owners: Values  # what the gateway used before the turn
    before: Values
    after: Values | None = None  # None while the turn runs

    def changed(self, now: Values) -> Iterator[tuple[str, list[str]]]:
        """Each key that the turn has changed so far, with its new values."""
        after = now if self.after is None else self.after
        for key in sorted(self.before.keys() | after.keys()):
            if self.before.get(key) != after.get(key):
                yield key, after.get(key, [])


def begin_watch(home: Home, turn: str, directories: Iterable[Path]) -> None:
    """Record the settings of these directories before a writing turn."""
    home.git_settings.mkdir(exist_ok=True)
    for number, directory in enumerate(directories):
        with suppress(GitError):  # then the gateway cannot use them either
            entries = _read(directory)
            owners = _without_agents(home, directory, entries).entries
            watch = _Watch(str(directory), _values(owners), _values(entries))
            write_private(home.git_settings / f"{turn}-{number}.json", json.dumps(asdict(watch)))


def end_watch(home: Home, turn: str) -> None:
    """Keep the turn's record only if it changed a setting."""
    for file, watch in _watches(home, turn):
        with suppress(GitError):  # unreadable now, so the watch stays open
            if watch.after is None:
                now = _values(_read(Path(watch.directory)))
                if any(watch.changed(now)):
                    write_private(file, json.dumps(asdict(replace(watch, after=now))))
                else:
                    file.unlink()


def owner_settings(home: Home, directory: Path) -> OwnerSettings:
    """Raises GitError."""
    return _without_agents(home, directory, _read(directory))


def _without_agents(home: Home, directory: Path, entries: list[tuple[str, str]]) -> OwnerSettings:
    now, notes = _values(entries), []
    for file, watch in _watches(home):
        if top_of(Path(watch.directory)) != top_of(directory) or not top_of(directory):
            continue
        ignored = []
        for key, written in watch.changed(now):
            present = _values(entries).get(key, [])
            added = set(written) - set(watch.before.get(key, []))
            values = [value for value in present if value not in added]
            if now.get(key, []) == written:
                values = watch.owners.get(key, [])
            if values != present:
                entries = [entry for entry in entries if entry[0] != key]
                entries += [(key, value) for value in values]
                ignored += [] if key.startswith("branch.") else [without_logins(key)]
        if ignored:
            notes.append(
                f"Ignored, as it changed while an agent worked: git's {', '.join(ignored)}. "
                f"If that change was yours, delete {file}."
            )
    return OwnerSettings(tuple(entries), tuple(notes))


def without_logins(text: str) -> str:
    """A text without the names and passwords in its URLs."""
    return re.sub(r"://[^/\s]*@", "://", text)


def _watches(home: Home, turn: str = "") -> Iterator[tuple[Path, _Watch]]:
    for file in sorted(home.git_settings.glob(f"{turn}*.json")):
        with suppress(FileNotFoundError):  # its turn has just ended
            yield file, _Watch(**json.loads(file.read_text()))


def _read(directory: Path) -> list[tuple[str, str]]:
    return [(key, value) for _, key, value in all_settings(directory) if _USED.fullmatch(key)]


def _values(entries: Iterable[tuple[str, str]]) -> Values:
    values: Values = {}
    for key, value in entries:
        values.setdefault(key, []).append(value)
    return values
