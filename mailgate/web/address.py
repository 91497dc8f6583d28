"""Where a file's preview is served, and the secrets that open it. They are new at each start.

Each file has a private directory under the home. Whoever holds its lock serves the file, and has
written the address there for a second call to find.
"""

import errno
import fcntl
import json
import os
import secrets
import socket
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from mailgate.config.disk import write_private
from mailgate.gateway.api.client import Declined

HOST = "127.0.0.1"


class Address:
    def __init__(self, home: Path, file: Path) -> None:
        self.directory = home / "previews" / sha256(os.fsencode(file)).hexdigest()[:20]
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.port = 0
        self.token = secrets.token_urlsafe(32)  # lets its holder act as the person
        self.frame_key = secrets.token_urlsafe(16)  # only reads the file; its scripts know it

    @property
    def origin(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def url(self) -> str:
        """The token is in the fragment, which a browser sends to no server and no frame."""
        return f"{self.origin}/#{self.token}"

    def claim(self, port: int | None) -> socket.socket | None:
        """A listening socket; or None, and this becomes the address of the preview that runs."""
        record = self.directory / "address.json"
        with (self.directory / "starting").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)  # until the record is that of the lock's holder
            last: dict[str, Any] = {"port": 0, "token": ""}
            with suppress(FileNotFoundError, ValueError):
                last = json.loads(record.read_bytes())
            self._lock = (self.directory / "lock").open("w")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.port, self.token = last["port"], last["token"]
                return None
            # A browser keeps unsaved drafts by port, so the last one is preferred.
            listener = _listen(port or last["port"], or_any=port is None)
            self.port = listener.getsockname()[1]
            write_private(record, json.dumps({"port": self.port, "token": self.token}))
            return listener

    def opener(self) -> Path:
        """A private file that leads to the address. Its name can be told to anyone."""
        path = self.directory / "open.html"
        write_private(path, f'<meta http-equiv="refresh" content="0;url={self.url}">')
        return path


def _listen(port: int, *, or_any: bool) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        if or_any and port:
            return _listen(0, or_any=False)
        why = "another program uses it" if error.errno == errno.EADDRINUSE else error.strerror
        raise Declined(f"cannot listen on port {port}: {why}. Choose another --port.") from None
