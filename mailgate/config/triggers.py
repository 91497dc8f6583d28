"""The `[triggers.NAME]` tables: which robots' mail starts a turn, and under what prompt."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from mailgate.config.base import EmailAddress, FilePath, Table, fold
from mailgate.config.mailbox import Signer, address_secret


class Trigger(Table):
    sender: EmailAddress = Field(alias="from")
    subject: str = ""  # a part of it
    secret_env: str | None = None
    secret_file: FilePath | None = None
    signer: Signer = None
    agent: Annotated[str, BeforeValidator(fold)]  # `NAME` or `NAME.PROJECT`
    prompt: Annotated[str, Field(min_length=1)]
    access: Annotated[Literal["read", "edit"], BeforeValidator(fold)] = "read"
    turns_per_day: PositiveInt = 10
    burst_seconds: Annotated[float, Field(ge=0, le=3600)] = 10

    @property
    def agent_name(self) -> str:
        return self.agent.partition(".")[0]

    @property
    def project(self) -> str | None:
        return self.agent.partition(".")[2] or None

    @property
    def has_secret(self) -> bool:
        return bool(self.secret_env or self.secret_file)

    def secret(self, name: str) -> str | None:
        """The secret in the address that its robot writes to. Raises ConfigError."""
        key = f"triggers.{name}.secret"
        return address_secret(key, self.sender, self.secret_env, self.secret_file)

    def fits(self, subject: str) -> bool:
        """Whether a subject holds its `subject`, in any case and however it was folded."""
        wanted, given = (re.sub(r"\s+", " ", each).casefold() for each in (self.subject, subject))
        return wanted in given
