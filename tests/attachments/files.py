"""Sample files, and converting them as the gateway's child does."""

import io
import tarfile
import zipfile
from pathlib import Path

from PIL import Image

from mailgate.convert.limits import Limits
from mailgate.convert.order import Order
from mailgate.convert.walk import convert

SAMPLES = Path(__file__).with_name("samples")
MSG = (SAMPLES.parents[1] / "reading/cases/report.msg").read_bytes()
JAPANESE = "品名,数量,備考\n交換用バルブ,12,至急お願いします\nパッキン,300,在庫がありません\n"


def sample(name):
    return (SAMPLES / name).read_bytes()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            entry = name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name)
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def tarred(files):
    """A value is a file's bytes, or a tar type with the target of a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (entry.type, entry.linkname), data = data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def picture(kind, mode="RGB", colour="red", **options):
    file = io.BytesIO()
    Image.new(mode, (64, 48), colour).save(file, kind, **options)
    return file.getvalue()


def converted(top, files, redact=None, **limits):
    """The copies' contents by their paths, less `~readable`, and the problems."""
    directory = top / "mail"
    directory.mkdir(parents=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    found = convert(Order(directory, list(files), top / "staging", redact, Limits(**limits)))
    assert [path.name for path in top.iterdir()] == ["mail"]
    assert redact or all((directory / name).read_bytes() == data for name, data in files.items())
    copies = {
        copy.replace("~readable", ""): (directory / copy).read_bytes()
        for result in found.values()
        for copy in result.copies
    }
    return copies, [problem for result in found.values() for problem in result.problems]
