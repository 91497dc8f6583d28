"""Reads a patch from git as mails show it: a heading for each file, and numbered lines.

A comment on a diff is placed by reading the stored patch in the same way again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from mailgate.mail.sanitize import one_line, sanitize

START = "diff --git "
GAP = "⋮"  # stands between two hunks

_FILE = re.compile(f"^{START}", re.MULTILINE)
_FIELD = re.compile(r"^(new file|deleted file|new mode|rename from|rename to) (.*)", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@(.*)")
_MODES = {"100755": "now executable", "100644": "no longer executable"}
_LOCK_FILE = re.compile(
    r".*\.(lock|lockfile)|.*[-.]lock\.(json|yaml|hcl)|npm-shrinkwrap\.json|go\.(work\.)?sum"
    r"|Package\.resolved|pylock\.toml"
)
_GENERATED_FILE = re.compile(
    r".*(\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?|\.pb\.(go|cc|h)|\.generated\.\w+)"
)
# The two common ways in which a generator marks its output, in a comment among the first lines.
_GENERATED_MARK = re.compile(
    r"@@ \S+ \+1[, ].*\n(?:.*\n){0,4}?[ +] ?(?:#|//|/?\*|--|<!--)"
    r".{0,80}(?:@generated\b|Code generated .{0,200}DO NOT EDIT)"
)


class Line(NamedTuple):
    margin: str  # the line's number with the spaces after it; empty if this is no line of the file
    text: str  # begins with its sign: "+", "-" or a space


@dataclass(frozen=True)
class FileDiff:
    path: str
    remarks: tuple[str, ...]  # such as "new" or "binary"
    hunks: str

    @property
    def generated(self) -> str:
        """The words "lock file" or "generated" if a program writes this file, or else nothing."""
        name = PurePosixPath(self.path).name
        if _LOCK_FILE.fullmatch(name):
            return "lock file"
        is_generated = _GENERATED_FILE.fullmatch(name) or _GENERATED_MARK.match(self.hunks)
        return "generated" if is_generated else ""

    def heading(self, *remarks: str) -> str:
        """Such as "export.py (new) +12"."""
        said = ", ".join(filter(None, (*self.remarks, self.generated, *remarks)))
        added, removed = self.hunks.count("\n+"), self.hunks.count("\n-")
        counts = (f"{sign}{n:,}" for sign, n in (("+", added), ("−", removed)) if n)
        return one_line(" ".join(filter(None, (self.path, said and f"({said})", *counts))))

    def lines(self) -> list[Line]:
        """A removed line has its number in the old file, and any other its number in the new."""
        numbered = list(self._numbered())
        width = max((len(number) for number, _ in numbered), default=0)
        return [Line(number and f"{number:<{width}} ", text) for number, text in numbered]

    def _numbered(self) -> Iterator[tuple[str, str]]:
        lines = self.hunks.split("\n")[:-1]
        # A carriage return is shown, unless every line ends in one.
        is_dos = all(line.endswith("\r") for line in lines if line.startswith(("+", "-", " ")))
        old = new = 0
        for index, line in enumerate(lines):
            line = sanitize((line.removesuffix("\r") if is_dos else line).replace("\r", "␍"))
            if hunk := _HUNK.match(line):
                old, new = int(hunk[1]), int(hunk[2])
                if index or hunk[3]:
                    yield "", GAP + hunk[3]
            elif line.startswith("\\"):
                yield "", "(no line end)"
            elif line.startswith("-"):
                yield str(old), line
                old += 1
            else:
                yield str(new), line or " "
                new += 1
                old += 0 if line.startswith("+") else 1


def files_in(patch: str) -> list[FileDiff]:
    return [_file(section) for section in _FILE.split(patch)[1:]]


def _file(section: str) -> FileDiff:
    head, mark, hunks = section.partition("\n@@ ")
    head, binary, _ = head.partition("\nGIT binary patch\n")
    names, _, head = head.partition("\n")
    fields = dict(_FIELD.findall(head))
    path = path_of(names[len(names) // 2 + 1 :])  # without a rename, both names are the same
    remarks = [word for word in ("new", "deleted") if f"{word} file" in fields]
    if "rename to" in fields:
        path = _unquoted(fields["rename to"])
        remarks.append(f"was {_unquoted(fields.get('rename from', ''))}")
    if mode := fields.get("new mode"):
        remarks.append(_MODES.get(mode, f"mode {mode}"))
    if "new file" in fields or "deleted file" in fields:
        kinds = {"mode 120000": "symbolic link", "mode 100755": "executable"}
        remarks += [kind for mode, kind in kinds.items() if mode in fields.values()]
    if binary or "\nBinary files " in f"\n{head}":
        remarks.append("binary")
    return FileDiff(path, tuple(remarks), mark.lstrip() + hunks)


def path_of(name: str) -> str:
    """The path in a diff's header line, without its "a/" or "b/"."""
    name = _unquoted(name.partition("\t")[0])
    return name[2:] if name.startswith(("a/", "b/")) else name


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    # Git writes unusual bytes as C escapes.
    escapes = name[1:].removesuffix('"').encode().decode("unicode_escape", errors="replace")
    return escapes.encode("latin-1", errors="replace").decode(errors="replace")
