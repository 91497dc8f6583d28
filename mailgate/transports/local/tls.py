"""The user's certificate, read again whenever its files change."""

import ssl
from pathlib import Path

import structlog

from mailgate.config.disk import version_of

log = structlog.get_logger()


class Certificate:
    """A certificate and its key. Raises OSError (or SSLError) if they are unusable at first."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self._versions = [version_of(file) for file in self._files]
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        """Return the context for a new connection: the old one while a renewal is half written."""
        try:
            if (versions := [version_of(file) for file in self._files]) != self._versions:
                self._versions = versions
                self._context = self._load()
                log.info("certificate reloaded")
        except OSError as error:
            log.warning("keeping the old certificate", error=str(error))
        return self._context

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password to try, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(*self._files, password="")
        return context


def is_mismatch(error: OSError) -> bool:
    """Whether a `Certificate` failed because the key belongs to another one."""
    return getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
