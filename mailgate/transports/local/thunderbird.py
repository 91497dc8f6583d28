"""Adds the post office's account to a Thunderbird profile, which then asks only for the password.

Thunderbird's own set-up cannot find the post office unless root helps: it looks only at ports below
1024, in DNS and in its installation directory. So the account is written to the profile's
`prefs.js`. Lines are only added, and a later line replaces an earlier one for the same preference.
"""

import fcntl
import json
import re
from configparser import ConfigParser
from configparser import Error as IniError
from pathlib import Path

from mailgate.config.base import ConfigError
from mailgate.config.disk import write_private
from mailgate.config.local import Local

_KEY = "mailgate"  # of our account, its identity and its two servers; Thunderbird numbers its own
_ACCOUNTS, _SMTP_SERVERS = "mail.accountmanager.accounts", "mail.smtpservers"
_DIRECTORIES = (
    ".thunderbird",
    ".config/thunderbird",
    "Library/Thunderbird",
    "snap/thunderbird/common/.thunderbird",
    ".var/app/org.mozilla.Thunderbird/.thunderbird",
)
_PREFERENCE = re.compile(r'^\s*user_pref\("([^"]+)",\s*"?(.*?)"?\);', re.MULTILINE)
_NO_TLS, _IMPLICIT_TLS, _NORMAL_PASSWORD = 0, 3, 3  # Thunderbird's numbers


def default_profile() -> Path:
    """The profile that Thunderbird opens. Raises ConfigError unless there is exactly one."""
    found = set()
    for directory in (Path.home() / name for name in _DIRECTORIES):
        ini = ConfigParser(interpolation=None, strict=False)
        try:
            ini.read(directory / "profiles.ini", "utf-8")
        except (IniError, UnicodeError):
            raise ConfigError(f"cannot read {directory}/profiles.ini; name the profile") from None
        for name, section in ini.items():
            if name.startswith("Install") and "Default" in section:
                found.add((directory / section["Default"]).resolve())
    if not found:
        raise ConfigError(
            "found no Thunderbird profile; start Thunderbird once and quit it, "
            "or name the profile's directory"
        )
    if len(found) > 1:
        choices = ", ".join(sorted(map(str, found)))
        raise ConfigError(f"Thunderbird has several profiles; name one of {choices}")
    return found.pop()


def add_account(profile: Path, settings: Local, hostname: str) -> None:
    """Add the account, or bring its servers up to date. Raises ConfigError."""
    prefs, pinned = profile / "prefs.js", profile / "user.js"
    if not prefs.is_file():
        raise ConfigError(f"{profile} is not a profile that Thunderbird has opened: no prefs.js")
    try:
        # A running Thunderbird holds this lock, and would write its own preferences over ours.
        with (profile / ".parentlock").open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise ConfigError("Thunderbird is running; quit it and try again") from None
            if pinned.exists() and {_ACCOUNTS, _SMTP_SERVERS} & _read(pinned).keys():
                raise ConfigError(f"{pinned} fixes the list of accounts; add this one there")
            lines = (
                f"user_pref({json.dumps(name)}, {json.dumps(value, ensure_ascii=False)});\n"
                for name, value in _account(_read(prefs), settings, hostname).items()
            )
            write_private(prefs, prefs.read_text("utf-8") + "\n" + "".join(lines))
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot change {prefs}: {error}") from None


def _read(path: Path) -> dict[str, str]:
    return dict(_PREFERENCE.findall(path.read_text("utf-8")))


def _account(known: dict[str, str], settings: Local, hostname: str) -> dict[str, str | int]:
    """The preferences to add to those that the profile has."""

    def keys(name: str) -> list[str]:
        return [key for key in known.get(name, "").replace(" ", "").split(",") if key]

    for account in keys(_ACCOUNTS):
        server = known.get(f"mail.account.{account}.server")
        if account != _KEY and known.get(f"mail.server.{server}.userName") == settings.owner:
            raise ConfigError(f"Thunderbird already has an account for {settings.owner}")
    security = _IMPLICIT_TLS if settings.tls_cert else _NO_TLS
    imap, smtp = f"mail.server.{_KEY}", f"mail.smtpserver.{_KEY}"
    preferences: dict[str, str | int] = {
        f"mail.identity.{_KEY}.useremail": settings.owner,
        f"{imap}.hostname": hostname,
        f"{imap}.port": settings.imap_port,
        f"{imap}.socketType": security,
        f"{imap}.userName": settings.owner,
        f"{smtp}.authMethod": _NORMAL_PASSWORD,
        f"{smtp}.hostname": hostname,
        f"{smtp}.port": settings.smtp_port,
        f"{smtp}.try_ssl": security,
        f"{smtp}.username": settings.owner,
    }
    if _KEY not in keys(_SMTP_SERVERS):
        preferences[_SMTP_SERVERS] = ",".join([*keys(_SMTP_SERVERS), _KEY])
    if _KEY not in keys(_ACCOUNTS):
        preferences |= {
            _ACCOUNTS: ",".join([*keys(_ACCOUNTS), _KEY]),
            f"mail.account.{_KEY}.identities": _KEY,
            f"mail.account.{_KEY}.server": _KEY,
            f"mail.identity.{_KEY}.smtpServer": _KEY,
            f"mail.identity.{_KEY}.valid": True,
            f"{imap}.login_at_startup": True,
            f"{imap}.name": "mailgate",
            f"{imap}.type": "imap",
        }
    return preferences
