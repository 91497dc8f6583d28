"""Unpacks zip and tar, and what gzip, bzip2 or xz has compressed. Only plain files come out."""

import bz2
import gzip
import io
import lzma
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from mailgate.convert.folder import Folder, Full
from mailgate.convert.isolation import reason_for
from mailgate.convert.kinds import TAR
from mailgate.convert.limits import ENCRYPTED, CannotOpen
from mailgate.mail.parse.charsets import decode

MAX_ENTRIES = 20_000  # looked at in one archive, with those that are not unpacked

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MACOS_METADATA = re.compile(r"(^|/)(__MACOSX/|\._|\.DS_Store$)")
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800  # APPNOTE.TXT 4.4.4
_NOT_A_FILE = "is a link or a special file, and was left out"
_TOO_MANY = "is past the limit on the number of files, so only its first files were unpacked"


def convert(source: Path, folder: Folder) -> None:
    with source.open("rb") as file:
        start = file.read(512)
    opener: Callable[..., Any] = open
    if not re.match(TAR, start):
        opener = next(each for magic, each in _DECOMPRESSORS.items() if start.startswith(magic))
    with opener(source, "rb") as stream:
        is_tar = re.match(TAR, stream.read(512))
        stream.seek(0)
        if is_tar:
            _untar(stream, folder)
        else:
            folder.add_member(source.stem, cast(IO[bytes], _UpToTheCut(stream, folder)))


class _UpToTheCut:
    """A compressed stream that may be cut short, as a log is that was copied while it grew."""

    def __init__(self, stream: io.BufferedIOBase, folder: Folder) -> None:
        self._stream, self._folder = stream, folder

    def read(self, size: int) -> bytes:
        try:
            return self._stream.read1(size)
        except EOFError:
            self._folder.report("is cut short, so its end is missing")
            return b""


def unzip(source: Path, folder: Folder) -> None:
    with zipfile.ZipFile(source) as archive:
        entries = archive.infolist()
        for entry, name in zip(entries[:MAX_ENTRIES], _names(entries[:MAX_ENTRIES]), strict=True):
            is_directory = name.endswith(("/", "\\")) and not entry.file_size
            if is_directory or _MACOS_METADATA.search(name):
                continue
            if entry.flag_bits & _ENCRYPTED_FLAG:
                folder.report_member(name, ENCRYPTED)
            elif stat.S_ISLNK(entry.external_attr >> 16):
                folder.report_member(name, _NOT_A_FILE)
            elif not take(folder, name, partial(archive.open, entry), entry.file_size):
                return
    if len(entries) > MAX_ENTRIES:
        folder.report(_TOO_MANY)


def take(folder: Folder, name: str, open_: Callable[[], IO[bytes] | None], size: int = 0) -> bool:
    """Unpack one member, or report why not. False if the folder takes no more."""
    try:
        if stream := open_():
            with stream:
                folder.add_member(name, stream, size)
    except Full:
        folder.report(_TOO_MANY)
        return False
    except Exception as error:
        folder.report_member(name, reason_for(error))
    return True


def _names(entries: list[zipfile.ZipInfo]) -> list[str]:
    """The members' names. Windows writes them in its own code page, and does not say which."""
    names = [entry.filename for entry in entries]
    unmarked = {
        index: name.encode("cp437", "replace").replace(b"\n", b" ")
        for index, name in enumerate(names)
        if not (entries[index].flag_bits & _UTF8_FLAG or name.isascii())
    }
    decoded = decode(b"\n".join(unmarked.values())).split("\n")
    if len(decoded) == len(unmarked):
        for index, name in zip(unmarked, decoded, strict=True):
            names[index] = name
    return names


def _untar(stream: IO[bytes], folder: Folder) -> None:
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="replace") as archive:
        try:
            for number, entry in enumerate(archive):
                if number == MAX_ENTRIES:
                    raise CannotOpen(_TOO_MANY)
                if entry.isdir() or _MACOS_METADATA.search(entry.name):
                    continue
                if not entry.isfile():
                    folder.report_member(entry.name, _NOT_A_FILE)
                elif not take(folder, entry.name, partial(archive.extractfile, entry), entry.size):
                    return
            # tarfile takes a damaged header for the end. Reading on also checks gzip's checksum.
            stream.seek(archive.offset)
            rest = stream.read(1 << 20)
            if not rest or rest.strip(b"\0"):
                raise tarfile.ReadError
        except CannotOpen as error:
            folder.report(str(error))
        except Exception:
            folder.report("is damaged or cut short, so files may be missing or wrong")
