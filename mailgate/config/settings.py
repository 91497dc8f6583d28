"""The whole of `config.toml`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mailgate.config.base import Command, FilePath, HostPattern, Name, Table, fold
from mailgate.config.local import Local
from mailgate.config.mailbox import Mailbox
from mailgate.config.schedules import Schedule
from mailgate.config.secrets import files_named_in
from mailgate.config.triggers import Trigger

RESERVED = ("me", "help")  # the user's own address, and the gateway's

Access = Literal["read", "edit", "full"]


def is_within(access: str, most: str) -> bool:
    levels = get_args(Access)
    return levels.index(access) <= levels.index(most)


class Project(Table):
    path: FilePath
    writable: tuple[FilePath, ...] = ()
    readable: tuple[FilePath, ...] = ()
    network: tuple[HostPattern, ...] = ()
    worktree: bool = False
    setup: str | None = None


class Agent(Table):
    backend: Annotated[str, BeforeValidator(fold)] = "claude"  # `agents.registry` checks it
    model: str | None = None
    effort: Annotated[str, BeforeValidator(fold)] | None = None
    may_ask: tuple[Name, ...] = ()  # the agents that it may put questions to
    mcp: tuple[str, ...] = ()  # the owner's MCP servers that it may use
    access: Annotated[Access, BeforeValidator(fold)] = "read"
    workdir: FilePath | None = None
    role: str = ""
    description: str = ""
    timeout: PositiveFloat = 600
    command: Command | None = None
    env: dict[str, str] = Field(default={}, repr=False)

    @property
    def writes(self) -> bool:
        """True if it may change files, in which case a turn needs its directory to itself."""
        return self.access != "read"


class Budget(Table):
    turn: PositiveFloat | None = None  # US dollars
    day: PositiveFloat | None = None
    unattended: PositiveFloat = 5  # a day, for what schedules and triggers start


class Live(Table):
    listen_timeout: PositiveFloat = 60  # seconds until the sender hears that nobody took the mail
    report_timeout: PositiveFloat = 3600  # seconds until they hear that it was never reported on


class Settings(Table):
    max_turns: PositiveInt = 4
    spare_processes: Annotated[int, Field(ge=0, le=2)] = 2
    keep_days: PositiveInt = 30
    budget: Budget = Budget()
    live: Live = Live()
    local: Local | None = None
    mailbox: Mailbox | None = None
    projects: dict[Name, Project] = Field(default={})
    agents: dict[Name, Agent] = Field(default={})
    schedules: dict[Name, Schedule] = Field(default={})
    groups: dict[Name, Annotated[tuple[Name, ...], Field(min_length=1)]] = Field(default={})
    triggers: dict[Name, Trigger] = Field(default={})

    @field_validator("projects", "agents", "groups", "schedules", "triggers", mode="before")
    @classmethod
    def _unique(cls, table: Any) -> Any:
        seen: dict[str, str] = {}
        for name in table if isinstance(table, dict) else ():
            if (other := seen.setdefault(fold(name), name)) != name:
                raise ValueError(f"{other} and {name} are one name in mail: rename one")
        return table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.local and not self.mailbox:
            raise ValueError("no way to receive mail: add a [local] or a [mailbox] table")
        for table, names in (("agents", self.agents), ("groups", self.groups)):
            if taken := [name for name in names if name in RESERVED]:
                raise ValueError(f"{table}.{taken[0]}: this address is reserved; rename it")
        for group, members in self.groups.items():
            if group in self.agents:
                raise ValueError(f"groups.{group}: an agent has this name; rename one")
            if unknown := [name for name in members if name not in self.agents]:
                raise ValueError(f"groups.{group}: there is no agent {unknown[0]}; take it out")
        for name, agent in self.agents.items():
            if unknown := [each for each in agent.may_ask if each not in self.agents]:
                raise ValueError(
                    f"agents.{name}.may_ask: there is no agent {unknown[0]}; take it out"
                )
        for name, schedule in self.schedules.items():
            wanted, _, project = schedule.agent.partition(".")
            if wanted not in self.agents or (project and project not in self.projects):
                known = f"use one of {', '.join(self.agents)}, alone or with a dot and a project"
                raise ValueError(f"schedules.{name}.agent: there is no {schedule.agent}; {known}")
        return self

    @model_validator(mode="after")
    def _triggers_can_run(self) -> Self:
        for name, trigger in self.triggers.items():
            if fault := self._fault_of(trigger):
                raise ValueError(f"triggers.{name}: {fault}")
        return self

    def _fault_of(self, trigger: Trigger) -> str | None:
        agent = self.agents.get(trigger.agent_name)
        project = self.projects.get(trigger.project or "")
        if self.mailbox is None:
            return "a robot's mail comes through a provider: add a [mailbox] table"
        if trigger.sender in (self.mailbox.address, *(s.address for s in self.mailbox.senders)):
            return "from is the mailbox or an allowed sender; a robot needs an address of its own"
        if agent is None:
            return f"there is no agent {trigger.agent_name}; write NAME or NAME.PROJECT"
        if trigger.has_secret and self.mailbox.aliases == "none":
            return 'a secret goes into an address, and mailbox.aliases = "none" has no place for it'
        if trigger.project and project is None:
            return f"there is no project {trigger.project}"
        if trigger.access == "edit" and not (project and project.worktree):
            return 'access "edit" needs agent = "NAME.PROJECT", and worktree = true in that project'
        if trigger.access == "edit" and not agent.writes:
            return f'access "edit" is more than the agent {trigger.agent_name} has'
        return None

    def secret_variables(self) -> frozenset[str]:
        """The environment variables that hold the gateway's secrets."""
        names = [login.password_env for login in (self.local, self.mailbox) if login]
        names += [sender.secret_env for sender in self.mailbox.senders] if self.mailbox else []
        names += [trigger.secret_env for trigger in self.triggers.values()]
        return frozenset(filter(None, names))

    def secret_files(self) -> tuple[Path, ...]:
        """The files that hold the gateway's secrets, wherever the user keeps them."""
        files: list[Path | None] = []
        for login in filter(None, (self.local, self.mailbox)):
            files += [login.password_file, *files_named_in(login.password_command)]
        files += [self.local.tls_key] if self.local else []
        files += [sender.secret_file for sender in self.mailbox.senders] if self.mailbox else []
        files += [trigger.secret_file for trigger in self.triggers.values()]
        return tuple(filter(None, files))
