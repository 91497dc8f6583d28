"""The folder for what comes out of one file. Converters write through nothing else.

It holds only plain files and directories that it made itself, under names that are safe as
attachments' are. So nothing lands outside it, and nothing becomes an instruction file.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from mailgate.convert.limits import MIB, CannotOpen
from mailgate.mail.filenames import safe_name

SUFFIX = "~readable"  # no safe name has a tilde, so no attachment can take a folder's place
MAX_DIRECTORIES = 16  # in one path; the outermost are left out


class Full(CannotOpen):
    """No more files may be written."""


@dataclass
class Output:
    copies: list[Path] = field(default_factory=list)  # readable as they are
    members: list[Path] = field(default_factory=list)  # taken out, and yet to be converted
    problems: list[str] = field(default_factory=list)  # each follows the source's name
    had_secret: bool = False  # one was taken out of a text or a name


@dataclass
class Folder:
    path: Path
    files_left: int
    bytes_left: int
    without_secrets: Callable[[str], str]
    output: Output = field(default_factory=Output)

    def redact(self, text: str) -> str:
        """Take senders' secrets out of text, and note that the source has them."""
        clean = self.without_secrets(text)
        self.output.had_secret |= clean != text
        return clean

    def add_text(self, name: str, text: str) -> Path:
        return self.add_copy(name, self.redact(text).encode(errors="replace"))

    def add_copy(self, name: str, data: bytes) -> Path:
        """Add a file that every back end can read. Raises CannotOpen."""
        with self._new([name], self.output.copies) as file:
            self._write(file, data)
        return self.output.copies[-1]

    def add_member(self, name: str, stream: IO[bytes], size: int = 0) -> Path:
        """Add a file of any kind. `name` may have directories. Raises CannotOpen."""
        self._check_room(size)
        parts = [part for part in name.replace("\\", "/").split("/") if part.strip(".")]
        with self._new(parts[-MAX_DIRECTORIES - 1 :] or [""], self.output.members) as file:
            while chunk := stream.read(MIB):
                self._write(file, chunk)
        return self.output.members[-1]

    def report(self, problem: str) -> None:
        self.output.problems.append(problem)

    def report_member(self, name: str, reason: str) -> None:
        self.report(f"holds {safe_name(self.redact(name))}, which {reason}")

    @contextmanager
    def without(self, what: str) -> Iterator[None]:
        """For reading a lesser part of a file. If that fails, the rest is kept."""
        try:
            yield
        except CannotOpen:
            raise
        except Exception:
            problem = f"was read without its {what}, if it has any"
            if problem not in self.output.problems:
                self.report(problem)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def _new(self, parts: Sequence[str], listed: list[Path]) -> Iterator[IO[bytes]]:
        """A new file. It is removed again unless it is written whole."""
        if self.files_left <= 0:
            raise Full("is past the limit on the number of files")
        *directories, leaf = (safe_name(self.redact(part)) for part in parts)
        directory = self.path
        for name in directories:
            directory = _free(directory, name, Path.is_file)
        path = _free(directory, leaf, Path.exists)
        directory.mkdir(parents=True, exist_ok=True)
        room = self.bytes_left
        try:
            with path.open("xb") as file:
                yield file
        except BaseException:
            path.unlink(missing_ok=True)
            self.bytes_left = room
            raise
        self.files_left -= 1
        listed.append(path)

    def _write(self, file: IO[bytes], data: bytes) -> None:
        self._check_room(len(data))
        self.bytes_left -= file.write(data)

    def _check_room(self, size: int) -> None:
        if size > self.bytes_left:
            raise CannotOpen("is past the limit on unpacked size")


def _free(directory: Path, name: str, is_taken: Callable[[Path], bool]) -> Path:
    path, number = directory / name, 1
    while is_taken(path):
        number += 1
        path = directory / f"{number}-{name}"
    return path
