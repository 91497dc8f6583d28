"""Reads passwords and other secrets from a variable, a file or a command."""

import os
import re
import subprocess
from pathlib import Path
from typing import Self

from pydantic import model_validator

from mailgate.config.base import ConfigError, FilePath, Table

COMMAND_SECONDS = 60  # time to unlock a keychain


def read_secret(
    key: str, *, env: str | None = None, file: Path | None = None, command: str | None = None
) -> str | None:
    """Fetch a secret from whichever source is set. `key` is for errors: `mailbox.password`."""
    if env:
        value, if_empty = os.environ.get(env, ""), f"{key}_env: set the variable {env}"
    elif file:
        try:
            value, if_empty = file.read_text("utf-8-sig"), f"{key}_file: {file} is empty"
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{key}_file: cannot read {file}: {error}") from None
    elif command:
        value, if_empty = _run(f"{key}_command", command), f"{key}_command printed nothing"
    else:
        return None
    # Password managers print notes below the first line.
    secret = next(iter(value.splitlines()), "")
    if file and not env:  # a space that was pasted with it cannot be seen in an editor
        secret = secret.strip()
    if not secret:
        raise ConfigError(if_empty)
    return secret


def _run(key: str, command: str) -> str:
    try:
        done = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{key} did not end within {COMMAND_SECONDS} seconds") from None
    if done.returncode:
        raise ConfigError(f"{key} failed with status {done.returncode}; try it in a shell")
    return done.stdout


def files_named_in(command: str | None) -> list[Path]:
    """The files, other than programs, that a command such as `cat ~/.mail-password` names."""
    words = re.findall(r"""(?:~|\$HOME)?/[^\s"'|;&<>()]+""", command or "")
    paths = [Path(os.path.expanduser(word.replace("$HOME", "~"))).resolve() for word in words]
    return [path for path in paths if path.is_file() and not os.access(path, os.X_OK)]


class Login(Table):
    """A table that says where its password is."""

    password_env: str | None = None
    password_file: FilePath | None = None
    password_command: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.password_env, self.password_file, self.password_command))) > 1:
            raise ValueError("keep one of password_env, password_file and password_command")
        return self

    def password(self, table: str) -> str | None:
        """The password, if a source is set. Blocks while a command runs."""
        return read_secret(
            f"{table}.password",
            env=self.password_env,
            file=self.password_file,
            command=self.password_command,
        )
