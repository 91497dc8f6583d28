"""The user's certificate, read again whenever its files change."""

import ssl
from pathlib import Path

import structlog

log = structlog.get_logger()


class Certificate:
    """Raises OSError (which includes SSLError) if the pair is unusable from the start."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self._stamp = self._stamps()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        """For a new connection. While a renewal is half written, the old pair serves."""
        try:
            if (stamp := self._stamps()) != self._stamp:
                self._stamp = stamp
                self._context = self._load()
                log.info("certificate reloaded")
        except OSError as error:
            log.warning("keeping the old certificate", error=str(error))
        return self._context

    def _stamps(self) -> list[tuple[int, int, int]]:
        return [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(Path.stat, self._files)]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password to try, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(*self._files, password="")
        return context


def is_mismatch(error: OSError) -> bool:
    """Whether a `Certificate` failed because the key belongs to another one."""
    return getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
