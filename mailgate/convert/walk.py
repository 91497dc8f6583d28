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
from mailgate.convert.kinds import Kind, kind_of, needs_converting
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
        for name in order.names:
            if not needs_converting(order.directory / name):
                continue
            allowed = min(room, limits.attachment_size)
            walk = _Walk(order, deadline, limits.attachment_outputs, allowed)
            walk.visit(order.directory / name, Path(name), depth=0)
            room -= allowed - walk.bytes_left
            found[name] = walk.result
            shutil.rmtree(order.directory / (name + SUFFIX), ignore_errors=True)
            with suppress(FileNotFoundError):
                (order.staging / (name + SUFFIX)).rename(order.directory / (name + SUFFIX))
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

    def visit(self, source: Path, name: Path, depth: int) -> None:
        """`name` is the file's path among the attachments."""
        kind, staging = kind_of(source), self.order.staging
        if depth:
            self._redact(source, kind)
        if kind in (Kind.READABLE, Kind.SIGNATURE):
            if kind is Kind.READABLE:
                self.result.copies.append(str(name))
            return
        try:
            output = self._open(source, kind, staging / f"{name}{SUFFIX}", depth)
        except CannotOpen as error:
            output = Output(problems=[str(error)])
        self.result.copies += [str(path.relative_to(staging)) for path in output.copies]
        shown = str(name).replace(SUFFIX, "")
        self.result.problems += [f"{shown} {problem}." for problem in output.problems]
        for member in output.members:
            self.visit(member, member.relative_to(staging), depth + 1)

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
        folder = Folder(target, files, self.bytes_left, self.order.redact)
        try:
            output = isolated(partial(_fill, folder, source, kind), seconds, limits.file_memory)
        except CannotOpen:
            folder.remove()
            raise
        written = [*output.copies, *output.members]
        self.files_left -= len(written)
        self.bytes_left -= sum(path.stat().st_size for path in written)
        return output

    def _redact(self, member: Path, kind: Kind) -> None:
        """Take senders' secrets out of unpacked text, such as a saved mail, byte for byte."""
        if kind in (Kind.READABLE, Kind.MAIL, Kind.MBOX, Kind.ARMOURED, Kind.OTHER):
            text = member.read_bytes().decode("latin-1")
            if "\0" not in text and (clean := self.order.redact(text)) != text:
                member.write_bytes(clean.encode("latin-1"))


def _fill(folder: Folder, source: Path, kind: Kind) -> Output:
    import_module(f"mailgate.convert.{CONVERTERS[kind]}").convert(source, folder)
    output = folder.output
    if not (output.copies or output.members or output.problems):
        raise CannotOpen("is empty")
    return output
