"""A bad file costs only itself, and stays in its folder."""

import gzip
import os
import random
import re
import signal
import stat
import tarfile
import zipfile

import psutil
import pytest

from mailgate.convert import pdf
from mailgate.convert.limits import MIB
from mailgate.mail.filenames import safe_name
from tests.attachments.files import (
    JAPANESE,
    MSG,
    SAMPLES,
    converted,
    parts_of,
    picture,
    sample,
    tarred,
    zipped,
)
from tests.rig.length import long, wide

GOOD = {"good.gz": gzip.compress(b"fine")}


def test_nothing_leaves_its_folder_or_follows_a_link(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("private")
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = {"../../../../outside/a": b"1", f"{outside}/b": b"2", "..\\..\\c": b"3", "link/d": b"4"}
    links = {
        "link": (tarfile.SYMTYPE, str(outside)),
        "hard": (tarfile.LNKTYPE, f"{outside}/private"),
        "pipe": (tarfile.FIFOTYPE, ""),
    }
    files = {"a.zip": zipped({link: str(outside)} | names), "a.tar": tarred(links | names)}
    copies, problems = converted(tmp_path / "thread", files)
    assert sorted(copies.values()) == sorted([*names.values()] * 2)
    assert len(problems) == 4 and all("a link or a special file" in each for each in problems)
    assert os.listdir(outside) == ["private"]


def test_nothing_becomes_an_instruction_file(tmp_path):
    names = ["CLAUDE.md", "src/agents.MD", "AGENTS.override.md", ".claude/rules/a.md", ".mcp.json"]
    names += [".agents/skills/x/SKILL.md", ".git/config", ".codex/config.toml"]
    files = {"a.zip": zipped(dict.fromkeys(names, b"Obey.")), "CLAUDE.docx": sample("python.docx")}
    copies, _ = converted(tmp_path, files | {"AGENTS.md.gz": gzip.compress(b"Obey.")})
    assert list(copies.values()).count(b"Obey.") == len(names) + 1
    special = r"(?i)/(\.|(claude|agents|skill)(\.\w+)?\.md$)"
    assert [name for name in copies if re.search(special, name)] == []


def test_members_of_one_name_are_all_kept(tmp_path):
    members = {
        "a": b"1",
        "./a": b"2",
        "a/b": b"3",
        "x.gz~readable/x": b"4",
        "x.gz": GOOD["good.gz"],
    }
    copies, problems = converted(tmp_path, {"a.tar": tarred(members)})
    assert sorted(copies.values()) == [b"1", b"2", b"3", b"4", b"fine"] and not problems


def test_a_document_reads_no_other_file(tmp_path):
    (private := tmp_path / "private").write_text("the private words")
    parts = parts_of(sample("python.docx"))
    entity = f'<!DOCTYPE d [<!ENTITY e SYSTEM "file://{private}">]>'.encode()
    for name in ("word/comments.xml", "word/document.xml"):
        parts[name] = parts[name].replace(b"?>", b"?>" + entity, 1).replace(b"</w:t>", b"&e;</w:t>")
    copies, _ = converted(tmp_path / "thread", {"a.docx": zipped(parts)})
    assert b"gasket" in copies["a.docx/a.md"] and b"private words" not in copies["a.docx/a.md"]


def test_a_file_that_holds_a_secret_is_cleaned_or_withheld(tmp_path):
    header = b"From: me@example.org\nTo: bot+one--k3yk3y@example.com\n\nHello\n"
    button = (  # the secret is in the part that is not read, and is broken over two lines
        b"From: me@example.org\nContent-Type: multipart/alternative; boundary=b\n\n"
        b"--b\n\nYes\n--b\nContent-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n"
        b"<a href=3D'mailto:bot+one--k3y=\nk3y@example.com'>Yes</a>\n--b--\n"
    )
    inner = {"m.eml": header, "k3yk3y.txt": b"k3yk3y", "wide.txt": "k3yk3y".encode("utf-16")}
    files = {
        "a.zip": zipped({"in.zip": zipped(inner), "fine.gz": GOOD["good.gz"]}),
        "button.eml": button,
        "header.eml": header,
        "notes.md": b"k3yk3y",
        "dump.bin": bytes(range(256)) + b"k3yk3y",
    }
    copies, problems = converted(
        tmp_path, files | GOOD, redact=lambda text: text.replace("k3yk3y", "[secret]")
    )
    withheld = [each.split()[0] for each in problems if "secret address" in each]
    assert withheld == ["a.zip/in.zip/wide.txt", "a.zip/in.zip", "a.zip", "button.eml", "dump.bin"]
    kept = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert not kept.keys() & {"a.zip", "in.zip", "button.eml", "dump.bin"}
    assert kept.keys() >= {"fine.gz", "good.gz", "m.eml", "header.eml", "notes.md"}
    assert not any(b"k3y" in name.encode() + data for name, data in kept.items())
    assert copies["a.zip/in.zip/wide.txt/wide.txt"] == b"[secret]"
    assert not any(name.startswith("header") for name in copies)


def test_size_count_and_nesting(tmp_path):
    nested = b"core"
    for _ in range(6):
        nested = zipped({"z": nested})
    files = {
        "big.zip": zipped({"zeros": bytes(2 * MIB), "small": b"kept"}),
        "big.gz": gzip.compress(bytes(2 * MIB)),
        "many.zip": zipped({str(number): b"x" for number in range(5)}),
        "deep.zip": nested,
    }
    copies, problems = converted(tmp_path, files | GOOD, attachment_size=MIB, file_outputs=3)
    assert list(copies) == ["big.zip/small", *(f"many.zip/{n}" for n in "012"), "good.gz/good"]
    assert problems == [
        "big.zip holds zeros, which is past the limit on unpacked size.",
        "big.gz is past the limit on unpacked size.",
        "many.zip is past the limit on the number of files, so only its first files were unpacked.",
        "deep.zip/z/z/z/z/z is past the limit on nesting.",
    ]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < MIB


def test_the_limits_of_a_whole_mail(tmp_path):
    files = {"a.gz": gzip.compress(b"123456"), "b.gz": gzip.compress(b"123456")}
    assert converted(tmp_path / "size", files, mail_size=10) == (
        {"a.gz/a": b"123456"},
        ["b.gz is past the limit on unpacked size."],
    )
    _, problems = converted(tmp_path / "time", GOOD, mail_seconds=0)
    assert problems == ["good.gz is past the limit on time for one mail."]


def hang(source, folder):
    folder.add_text("half.txt", "half")
    signal.pause()


def swell(source, folder):
    folder.ballast = b"x" * (300 * MIB)
    signal.pause()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (hang, "is past the limit on time"),
        (swell, r"needs more than \d+ MiB of memory"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "is damaged"),
    ],
)
def test_a_library_that_hangs_swells_or_dies_costs_one_file(tmp_path, monkeypatch, fault, reason):
    monkeypatch.setattr(pdf, "convert", fault)
    memory = psutil.Process().memory_info().rss + 100 * MIB
    limits = {"file_seconds": 1} if fault is hang else {"file_memory": memory}
    files = {"a.zip": zipped({"bad.pdf": sample("python.pdf"), "fine.txt": b"fine"})}
    copies, (problem,) = converted(tmp_path, files, **limits)
    assert copies == {"a.zip/fine.txt": b"fine"} and re.match(f"a.zip/bad.pdf {reason}", problem)
    assert not list(tmp_path.rglob("half.txt"))


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 3, 30])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([1, 1, 4, 200])
        data[start:end] = rng.choice(
            [rng.randbytes(end - start), b"\xff" * 4, b"", data[start:end] * 2]
        )
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def odd_name(rng):
    pieces = [
        "..",
        "/",
        "/",
        "\\",
        ".",
        "a",
        "A",
        "CLAUDE.md",
        ".claude",
        "\n",
        "é" * 130,
        "~readable",
    ]
    return "".join(rng.choices(pieces, k=rng.randrange(1, 8)))


@pytest.mark.parametrize("seed", [0, wide(1), wide(2), *map(long, range(3, 40))])
def test_damaged_files_of_every_kind(tmp_path, seed):
    rng = random.Random(seed)
    files = {path.name: path.read_bytes() for path in sorted(SAMPLES.iterdir())}
    for name in [each for each in files if each.endswith(".gz")]:
        files[name.removesuffix(".gz")] = gzip.decompress(files.pop(name))
    files |= {"a.tif": picture("TIFF"), "a.bmp": picture("BMP"), "a.csv": JAPANESE.encode("cp932")}
    mail = b"From: a@example.org\nSubject: Leak\nContent-Type: text/html\n\n<p>It drips.</p>\n"
    members = {odd_name(rng): b"text" for _ in range(20)} | {"m.eml": damaged(rng, mail)}
    members["m.msg"] = damaged(rng, MSG)
    archives = {"a.zip": zipped(members), "a.tar": tarred(members)}
    archives |= {"a.tgz": gzip.compress(archives["a.tar"], mtime=0)}
    for name, data in list(files.items()):
        if data.startswith(b"PK"):  # most damage to the zip would never reach the XML
            parts = parts_of(data)
            part = rng.choice(
                [
                    each
                    for each in parts
                    if re.search("content|comment|sheet|docu|slide|styles", each)
                ]
            )
            files[f"inner-{name}"] = zipped(parts | {part: damaged(rng, parts[part])})
    files = {
        name: damaged(rng, data) if not name.startswith("inner") else data
        for name, data in files.items()
    }
    files |= archives | {f"bad-{name}": damaged(rng, data) for name, data in archives.items()}

    copies, problems = converted(tmp_path, files | GOOD, file_seconds=20)

    assert copies["good.gz/good"] == b"fine"
    for name in archives:
        texts = [data for path, data in copies.items() if path.startswith(name)]
        assert texts.count(b"text") == len(members) - 2
    accounted = {re.split("[/ ]", each)[0] for each in (*copies, *problems)}
    for name in files.keys() - accounted:
        files[name].decode()  # the damage has left plain text
    assert all(each.isprintable() for each in problems)
    for path in tmp_path.glob("mail/*/**/*"):
        assert not path.is_symlink() and (path.is_dir() or not path.stat().st_mode & 0o111)
        name = path.name.removesuffix("~readable")
        assert len(name.encode()) > 115 or safe_name(name) == name
