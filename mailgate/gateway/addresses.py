"""The address book: whom an alias means, and how the agents are introduced."""

from collections.abc import Iterable
from dataclasses import dataclass

from mailgate.config.settings import Settings
from mailgate.mail.addressing import Addressing
from mailgate.mail.model import Attachment, Content
from mailgate.mail.render.vcard import vcard

HELP = "help"
MAX_AGENTS = 10  # in one mail


@dataclass(frozen=True)
class Addressees:
    agents: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    help: bool = False


@dataclass(frozen=True)
class Directory:
    settings: Settings
    live: tuple[str, ...] = ()  # the names that terminal sessions have taken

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

    def cards(self, addressing: Addressing, reader: str | None = None) -> dict[str, bytes]:
        """A vCard for each agent and group, by name."""
        notes = {name: agent.description for name, agent in self.settings.agents.items()}
        notes |= {name: ", ".join(members) for name, members in self.settings.groups.items()}
        return {name: vcard(name, addressing.address(name, reader), notes[name]) for name in notes}

    def introduction(self, addressing: Addressing, reader: str, opening: str) -> Content:
        """The mail from `help@`. It holds the reader's secret, so it is for that reader alone."""
        settings, lines = self.settings, [opening, ""]

        def entry(alias: str, *facts: object) -> str:
            return f"- `{addressing.address(alias, reader)}`: " + "; ".join(
                str(fact) for fact in facts if fact
            )

        for name, agent in settings.agents.items():
            model = " ".join(filter(None, (agent.backend, agent.model)))
            access = agent.backend != "command" and f"{agent.access} access"
            place = agent.workdir and f"in `{agent.workdir}`"
            lines.append(entry(name, agent.description, model, access, place))
        lines += [entry(name, ", ".join(members)) for name, members in settings.groups.items()]
        lines += [entry(name, "a live terminal session") for name in self.live]
        if settings.projects and settings.agents:
            lines += ["", "Add a project to any agent's name to have it work there:", ""]
            first = next(iter(settings.agents))
            lines += [entry(f"{first}.{n}", f"`{p.path}`") for n, p in settings.projects.items()]
        cards = self.cards(addressing, reader)
        files = tuple(Attachment(f"{name}.vcf", "text/vcard", cards[name]) for name in cards)
        return Content("notice", "\n".join(lines) + _MANUAL, attachments=files)


_MANUAL = """

Reply to an answer to go on with that conversation. Put several agents in To or Cc to ask \
them side by side, or start with `@NAME` to pick one. Forwards and attachments reach them too.

As the first line of a reply:

- `/status` says what each agent is doing.
- `/stop` ends the thread's work at once.
- `/retry` runs a failed mail again.
- `/undo` takes back the changes of the answer that you reply to, and later ones.
- `/merge` lands the thread's branch, in a project with worktrees.

The attached cards put the agents in your address book.
"""
