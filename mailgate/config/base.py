"""What every table of the config shares: strictness, field types, and the error for users."""

import re
import shlex
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

from email_validator import validate_email
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

NO_DOT = "a name cannot hold a dot, which parts agent from project in an address; write - for it"


class ConfigError(Exception):
    """A fault in the set-up that the user must fix. The text names the cause and the fix."""


class Table(BaseModel):
    """A TOML table in which an unknown key is an error."""

    # Deferred, since most tables are checked only as part of the whole file.
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True
    )


def _address(value: str) -> str:
    checked = validate_email(value, check_deliverability=False, allow_smtputf8=False)
    return str(checked.ascii_email).lower()


def _path(value: Path, info: ValidationInfo) -> Path:
    if str(value).strip().startswith("$"):
        raise ValueError("variables are not filled in; write the path out, with ~/ for your home")
    try:
        value = Path(str(value).strip()).expanduser()
    except RuntimeError:
        raise ValueError(f"{value} names no user; write ~/ for your own home") from None
    return (Path((info.context or {}).get("base", ".")) / value).resolve()


def _name(value: str) -> str:
    # In an address, a dot comes before the project and two dashes before a secret.
    if not re.fullmatch(r"[a-z0-9]+([-_][a-z0-9]+)*", value) or len(value) > 30:
        rule = "a name has up to 30 letters and digits, with single - or _ between"
        raise ValueError(f"{NO_DOT} ({rule})" if "." in value else rule)
    return value


def _host_pattern(value: str) -> str:
    with suppress(ValueError):
        return str(ip_address(value))
    if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", value, re.ASCII):
        raise ValueError(
            'write one host, as "api.example.com" or "*.example.com": '
            "no https://, port or path, and an international name in its xn-- form"
        )
    return value


def fold(value: Any) -> Any:
    """A string in lower case and without surrounding space. Any other value is unchanged."""
    return value.strip().lower() if isinstance(value, str) else value


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


EmailAddress = Annotated[str, AfterValidator(_address)]
FilePath = Annotated[Path, AfterValidator(_path)]  # relative to the config file
Name = Annotated[str, BeforeValidator(fold), AfterValidator(_name)]
HostPattern = Annotated[str, BeforeValidator(fold), AfterValidator(_host_pattern)]
Command = Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]
