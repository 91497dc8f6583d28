"""Keeps the credentials in a repository's settings, such as a token in a URL, from agents.

Such a file is hidden like any other secret. Git cannot run without it, so commands get a `git` that
reads a masked copy: its GIT_COMMON_DIR holds that copy, and links to the rest of the repository.
A program that goes around it finds the file hidden. All calls block.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from mailgate.agents.files import read_exactly
from mailgate.agents.git import programs_directory
from mailgate.agents.repository import repository_of, top_of

_MAX_SIZE = 16 * 1024 * 1024
_CREDENTIAL = re.compile(
    rb"""(://) (?: [^/\s:@]*:[^/\s]+ | [^/\s@]{20,} ) (?=@)  # a password, or a token as the name
       | ( (?:^|\]) [ \t]* [\w-]*(?:extraheader|token|secret|password|apikey|smtppass) [ \t]*= )
         (?:\\\r?\n|.)+
       | ( (?:token|password)= (?:\\"|')? ) [^\s"'\\;&$]+  # in a helper's command, or a query
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# What git may make in a common directory, and so needs a link before it exists.
_SHARED = ("info", "lfs", "logs", "packed-refs", "rr-cache", "shallow", "worktrees")
_GIT = """#!/bin/sh
addressed() {{  # prints the git directory that these arguments are for
    while :; do
        case $1 in
            -C) cd -- "${{2:-.}}" || return; shift ;;
            --git-dir) export GIT_DIR="$2"; shift ;;
            --git-dir=*) export GIT_DIR="${{1#*=}}" ;;
            -c | --config-env | --namespace | --work-tree) shift ;;
            -*) ;;
            clone | init) return ;;
            *) GIT_COMMON_DIR={any} {git} rev-parse --absolute-git-dir; return ;;
        esac
        shift
    done
}}
case $(CDPATH= addressed "$@" 2>/dev/null) in
{cases}
    *) unset GIT_COMMON_DIR ;;
esac
exec {git} "$@"
"""


def with_credentials(places: Iterable[Path], nested: Iterable[Path]) -> dict[Path, bytes]:
    """The settings files that hold a credential, each with its masked content.

    They are looked for in the repository around each place, and in the `nested` git directories.
    """
    directories = {*filter(None, map(_directory_around, places)), *nested}
    found = {}
    for file in {Path(os.path.realpath(file)) for file in _files(list(directories))}:
        with suppress(OSError):
            content = read_exactly(file, _MAX_SIZE)
            if (masked := _CREDENTIAL.sub(rb"\1\2\3masked", content)) != content:
                found[file] = masked
    return found


def use_copies(masked: Mapping[Path, bytes], env: Mapping[str, str], temp: Path) -> str:
    """Shell lines after which git reads the masked content. Commands can read `temp`."""
    configs = [file for file in masked if file.name == "config"]
    if not configs or not (git := shutil.which("git", path=env.get("PATH"))):
        return ""
    shutil.rmtree(made := temp / "masked-git", ignore_errors=True)
    made.mkdir()
    cases = []
    for number, file in enumerate(configs):
        real, common = file.parent, made / str(number)
        _link(common, real, {*os.listdir(real), *_SHARED} - {file.name})
        (common / file.name).write_bytes(masked[file])
        own, copy = shlex.quote(str(real)), shlex.quote(str(common))
        cases.append(f"    {own} | {own}/worktrees/*) export GIT_COMMON_DIR={copy} ;;")
    # Git starts itself from its own directory of programs, for a submodule and within a hook.
    usual, programs = programs_directory(), made / "programs"
    _link(programs, usual, set(os.listdir(usual)) - {"git"})
    script = _GIT.format(git=shlex.quote(git), any=copy, cases="\n".join(cases))
    (programs / "git").write_bytes(os.fsencode(script))
    (programs / "git").chmod(0o700)
    return f'export GIT_EXEC_PATH={shlex.quote(str(programs))}\nPATH="$GIT_EXEC_PATH:$PATH"\n'


def _link(directory: Path, target: Path, names: Iterable[str]) -> None:
    directory.mkdir()
    for name in names:
        (directory / name).symlink_to(target / name)


def _directory_around(place: Path) -> Path | None:
    if (top := top_of(place)) and (top / ".git").is_dir():
        return top / ".git"
    repository = repository_of(place)
    return repository.common if repository else None


def _files(directories: list[Path]) -> Iterator[Path]:
    for directory in directories:
        yield from directory.glob("config*")
        for kind in ("modules", "worktrees"):
            for above, below, names in os.walk(directory / kind):
                if "HEAD" in names:  # a submodule's name can have slashes
                    directories.append(Path(above))
                    below.clear()
