"""Helpers for files that agents can reach: paths, and opening without following a link."""

import os
import shutil
import stat
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MAX_SEARCHED = 250_000  # entries of one directory tree
_INSTALLED = ("node_modules", "site-packages")  # large, and not the owner's work
# Under the user's home. They stay hidden even if the owner opens a directory around them.
_STORES = (
    *(".ssh", ".aws", ".gnupg", ".azure", ".kube", ".docker", ".password-store", ".terraform.d"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".vault-token"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml"),
    *(".config/gcloud", ".config/gh", ".config/glab-cli", ".config/git/credentials", ".config/op"),
    *(".config/rclone", ".config/anthropic", ".cache/huggingface/token", ".local/share/keyrings"),
    *(".claude", ".claude.json", ".codex", ".cursor", ".gemini"),
    *(".bash_history", ".zsh_history", ".mozilla", ".config/google-chrome", ".config/chromium"),
    # The user's mail client holds the mail password and a copy of every thread.
    *(".thunderbird", ".mbsyncrc", ".msmtprc", ".muttrc", ".config/mutt", ".config/neomutt"),
    *("snap/thunderbird", "Library/Keychains", "Library/Mail", "Library/Thunderbird"),
)
_MOVED_BY = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GNUPGHOME", "KUBECONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("GH_CONFIG_DIR", "GLAB_CONFIG_DIR"),
)


def credential_stores() -> tuple[Path, ...]:
    """The usual places of credentials and agents' transcripts, wherever variables have put them."""
    paths = [Path.home() / name for name in _STORES]
    paths += [Path(os.environ[name]) for name in _MOVED_BY if os.environ.get(name)]
    return tuple(dict.fromkeys(path.resolve() for path in paths))


def private_temp() -> Path:
    """A directory with a short path, which is hidden from agents. Raises OSError."""
    path = Path("/tmp").resolve() / f"mailgate-{os.getuid()}"  # $TMPDIR can be too long for sockets
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(
            f"{path} belongs to another user, or is open to others. Remove it, as root if need be."
        )
    return path


def temp_of(scratch: Path) -> Path:
    """A turn's temporary directory. It is not under `scratch`, since sockets need short paths."""
    return private_temp() / sha256(os.fsencode(scratch)).hexdigest()[:10]


def setup_of(scratch: Path) -> Path:
    """Where a turn finds its copy of the owner's skills."""
    return temp_of(scratch).with_suffix(".setup")


def remove_temp(scratch: Path) -> None:
    """Remove the two directories that go with a scratch directory. Blocks."""
    with suppress(OSError):
        for directory in (temp_of(scratch), setup_of(scratch)):
            shutil.rmtree(directory, ignore_errors=True)


def holds_any(files: Iterable[Path], *texts: str) -> bool:
    """Whether one of the texts stands in one of the files. Blocks."""
    wanted = [text.encode() for text in texts]
    for file in files:
        with suppress(OSError), file.open("rb") as lines:
            if any(text in line for line in lines for text in wanted):
                return True
    return False


def is_placeholder(path: Path) -> bool:
    """Whether this is one of the empty, read-only dot-files that a sandbox mounts over."""
    try:
        found = path.lstat()
    except OSError:
        return False
    dotted = any(part.startswith(".") for part in path.parts[-2:])
    return dotted and found.st_size == 0 and found.st_mode == stat.S_IFREG | 0o444


def within(path: Path, places: Iterable[Path]) -> bool:
    parts = path.parts  # ten times quicker than `is_relative_to`, and a turn asks it very often
    return any(parts[: len(place.parts)] == place.parts for place in places)


def hidden_in(directory: Path, hidden: Iterable[Path]) -> list[Path]:
    """The hidden places that lie inside a directory."""
    return [path for path in hidden if within(path, [directory])]


def find_named(top: Path, names: Collection[str], hidden: Iterable[Path]) -> Iterator[Path]:
    """The entries with these names at any depth, nearest first. No link is followed. Blocks."""
    skipped, waiting, seen = set(map(str, hidden)), deque([str(top)]), 0
    while waiting and seen < MAX_SEARCHED:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                seen += 1
                if entry.name in names:
                    yield Path(entry.path)
                elif entry.name in _INSTALLED or entry.path in skipped:
                    continue
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def read_exactly(path: Path, limit: int) -> bytes:
    """Read the regular file at this resolved path, following no link. Raises OSError."""
    with open(open_exactly(path, os.O_RDONLY), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(f"{path.name} is not a regular file")
        if len(data := file.read(limit + 1)) > limit:
            raise OSError(f"{path.name} is too large: the limit is {limit:,} bytes")
    return data


def open_exactly(path: Path, flags: int) -> int:
    """Open a resolved path step by step, so that a link swapped in meanwhile is not followed."""
    descriptor = os.open("/", os.O_RDONLY)
    steps = [(part, getattr(os, "O_PATH", os.O_RDONLY)) for part in path.parts[1:-1]]
    for part, mode in (*steps, (path.name or ".", flags)):
        try:
            inner = os.open(part, mode | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor
