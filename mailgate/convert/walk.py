"""Converts a mail's attachments, and then whatever comes out of them.

It forks, takes minutes at worst and watches its limits, so it belongs in a child process.
"""

import fcntl
import os
import pickle
import shutil
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from mailgate.convert import results
from mailgate.convert.folder import SUFFIX, Folder, Output
from mailgate.convert.isolation import isolated
from mailgate.convert.kinds import Kind, kind_of
from mailgate.convert.limits import ENCRYPTED, CannotOpen
from mailgate.convert.order import Order
from mailgate.convert.results import Result

# The module whose `convert(source, folder)` takes each kind.
CONVERTERS = {
    Kind.MAIL: "mails",
    Kind.MBOX: "mbox",
    Kind.ZIP: "documents",
    Kind.DOCUMENT: "documents",
    Kind.TAR: "archives",
    Kind.COMPRESSED: "archives",
    Kind.PDF: "pdf",
    Kind.PICTURE: "pictures",
    Kind.OTHER: "text",
}
_WITHHELD = "holds a sender's secret address, so it is withheld; any copies are without the secret"


def convert(order: Order) -> Mapping[str, Result]:
    """Put the copies beside the originals, unless that has been done. Raises OSError."""
    lock = os.open(order.directory, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several agents may have been sent this mail
        if not results.exist(order.directory):
            _convert_all(order)
        return results.load(order.directory)
    finally:
        os.close(lock)


def serve() -> None:
    """The child process. It reads its order from standard input."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that it cleans up
    os.nice(10)
    convert(pickle.load(sys.stdin.buffer))


def _convert_all(order: Order) -> None:
    limits, found = order.limits, {}
    deadline, room = time.monotonic() + limits.mail_seconds, limits.mail_size
    shutil.rmtree(order.staging, ignore_errors=True)
    order.staging.mkdir(parents=True)
    try:
        withheld = []
        for name in order.needed():
            source, allowed = order.directory / name, min(room, limits.attachment_size)
            walk = _Walk(order, deadline, limits.attachment_outputs, allowed)
            walk.visit(source, Path(name), depth=0)
            if source in walk.withheld:
                withheld.append(source)
            elif kind_of(source) is Kind.MAIL:  # only searched: the prompt has its content
                shutil.rmtree(order.staging / (name + SUFFIX), ignore_errors=True)
                continue
            room -= allowed - walk.bytes_left
            found[name] = walk.result
            for member in walk.withheld - {source}:
                member.unlink()
            shutil.rmtree(order.directory / (name + SUFFIX), ignore_errors=True)
            with suppress(FileNotFoundError):
                (order.staging / (name + SUFFIX)).rename(order.directory / (name + SUFFIX))
        for source in withheld:  # last, since a conversion that is stopped starts over
            source.unlink()
        results.save(order.directory, found, order.staging)
    finally:
        shutil.rmtree(order.staging, ignore_errors=True)


@dataclass
class _Walk:
    """Through one attachment."""

    order: Order
    deadline: float
    files_left: int
    bytes_left: int
    result: Result = field(default_factory=Result)
    withheld: set[Path] = field(default_factory=set)  # files with a secret that cannot be taken out

    def visit(self, source: Path, name: Path, depth: int) -> bool:
        """`name` is the file's path among the attachments. True if the file came with a secret."""
        kind, staging = kind_of(source), self.order.staging
        came_with_secret = self.order.shows_secret(source)
        has_secret = came_with_secret and not self._redact(source, kind)
        output = Output()
        if kind not in (Kind.READABLE, Kind.SIGNATURE):
            try:
                output = self._open(source, kind, staging / f"{name}{SUFFIX}", depth)
            except CannotOpen as error:
                output.problems.append(str(error))
        elif kind is Kind.READABLE and depth and not has_secret:
            self.result.copies.append(str(name))
        self.result.copies += [str(path.relative_to(staging)) for path in output.copies]
        shown = str(name).replace(SUFFIX, "")
        self.result.problems += [f"{shown} {problem}." for problem in output.problems]
        inside = [self.visit(each, each.relative_to(staging), depth + 1) for each in output.members]
        if has_secret or output.had_secret or any(inside):
            self.withheld.add(source)
            self.result.problems.append(f"{shown} {_WITHHELD}.")
        return came_with_secret or source in self.withheld

    def _open(self, source: Path, kind: Kind, target: Path, depth: int) -> Output:
        limits = self.order.limits
        if kind is Kind.RECORDING:
            raise CannotOpen("is audio or video, which mailgate cannot read")
        if kind is Kind.ARMOURED:
            raise CannotOpen(ENCRYPTED)
        if depth > limits.nesting:
            raise CannotOpen("is past the limit on nesting")
        if (seconds := min(limits.file_seconds, self.deadline - time.monotonic())) <= 0:
            raise CannotOpen("is past the limit on time for one mail")
        files = min(self.files_left, limits.file_outputs)
        folder = Folder(target, files, self.bytes_left, self.order.redact or str)
        try:
            output = isolated(partial(_fill, folder, source, kind), seconds, limits.file_memory)
        except CannotOpen:
            folder.remove()
            raise
        written = [*output.copies, *output.members]
        self.files_left -= len(written)
        self.bytes_left -= sum(path.stat().st_size for path in written)
        return output

    def _redact(self, file: Path, kind: Kind) -> bool:
        """Take senders' secrets out of text, such as a saved mail. False for a binary file."""
        if kind not in (Kind.READABLE, Kind.MAIL, Kind.MBOX, Kind.ARMOURED, Kind.OTHER):
            return False
        text = file.read_bytes().decode("latin-1")  # byte for byte
        if "\0" in text or self.order.redact is None:
            return False
        file.write_bytes(self.order.redact(text).encode("latin-1"))
        return True


def _fill(folder: Folder, source: Path, kind: Kind) -> Output:
    import_module(f"mailgate.convert.{CONVERTERS[kind]}").convert(source, folder)
    output = folder.output
    if not (output.copies or output.members or output.problems):
        raise CannotOpen("is empty")
    return output
