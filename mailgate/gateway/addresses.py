"""The address book: whom an alias means."""

from collections.abc import Iterable
from dataclasses import dataclass

from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing
from mailgate.mail.render.vcard import vcard
from mailgate.store.store import Store

HELP = "help"
MAX_AGENTS = 10  # in one mail


@dataclass(frozen=True)
class Addressees:
    agents: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    help: bool = False


@dataclass(frozen=True)
class AddressBook:
    settings: Settings
    live: tuple[str, ...] = ()  # the names that terminal sessions have taken

    @classmethod
    def of(cls, settings: Settings, store: Store) -> "AddressBook":
        return cls(settings, tuple(store.live_sessions.all()))

    @property
    def first_agent(self) -> str:
        """Who a mail of the gateway's own speaks as, so that a reply to it reaches an agent."""
        return next(iter(self.settings.agents), HELP)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.settings.agents, *self.settings.groups, *self.live)))

    def is_live(self, name: str) -> bool:
        return name in self.live and name not in self.settings.agents

    def resolve(self, aliases: Iterable[str]) -> Addressees:
        agents: list[str] = []
        projects, unknown, wants_help = [], [], False
        for alias in filter(None, dict.fromkeys(aliases)):
            name, _, project = alias.partition(".")
            if name == HELP:
                wants_help = True
            elif name not in self.names or (project and project not in self.settings.projects):
                unknown.append(alias)
            else:
                agents += self.settings.groups.get(name, (name,))
                projects += [project] if project else []
        return Addressees(
            tuple(dict.fromkeys(agents)), tuple(dict.fromkeys(projects)), tuple(unknown), wants_help
        )

    def objection(self, addressees: Addressees) -> str | None:
        """Why a mail cannot go to all of these, in one line."""
        if addressees.unknown:
            name, _, project = addressees.unknown[0].partition(".")
            if name in self.names:
                known = ", ".join(self.settings.projects) or "none"
                return f"There is no project {project}. Known projects: {known}."
            return f"There is no agent {name}. Known agents: {', '.join((*self.names, HELP))}."
        if len(addressees.agents) > MAX_AGENTS:
            return f"One mail can go to {MAX_AGENTS} agents at most."
        if len(addressees.projects) > 1:
            return f"A thread has one project, not {' and '.join(addressees.projects)}."
        return None

    def cards(self, addressing: Addressing, reader: str | None = None) -> bytes:
        """The address book as one file, with a vCard for each agent and group."""
        notes = {name: agent.description for name, agent in self.settings.agents.items()}
        notes |= {name: ", ".join(members) for name, members in self.settings.groups.items()}
        notes = {name: notes[name] for name in notes if addressing.has_address(name, reader)}
        return b"".join(vcard(n, addressing.address(n, reader), notes[n]) for n in notes)
