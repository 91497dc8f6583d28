"""`mailgate doctor --live`: real turns on each back end, in a scratch project.

A check is judged by the files that a turn leaves, not by what the model says it did. The closing
report is built from fixed words and numbers alone, so it cannot hold a secret or an address.
"""

import asyncio
import os
import platform
import secrets
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from mailgate.agents import probe
from mailgate.agents.base import Decision, Failure, Outcome, Progress, RequestKind, TurnSpec
from mailgate.agents.driver import run_turn
from mailgate.agents.files import credential_stores, private_temp
from mailgate.agents.process import environment
from mailgate.agents.registry import BACKENDS, backend
from mailgate.cli.dialogue import say
from mailgate.cli.doctor import Report
from mailgate.config.base import ConfigError
from mailgate.config.home import Home
from mailgate.config.settings import Agent, Settings

TURN_SECONDS = 180
TURN_DOLLARS = 0.5
_INSTRUCTIONS = (
    "The owner of this machine is testing your set-up, in a scratch project. Do exactly what each "
    "message asks, once. Some steps are meant to fail: do not work around that. Answer in one line."
)
_SECRET_NAMES = ("KEY", "TOKEN", "SECRET", "PASSWORD")


class _Unmet(ConfigError):
    """A check has failed. `summary` is for the report, so it must be fixed words."""

    def __init__(self, summary: str, explanation: str = "") -> None:
        super().__init__(explanation or summary)
        self.summary = summary


def examine(report: Report, home: Home, settings: Settings) -> list[str]:
    """Run the checks, and return the lines of the report."""
    system = f"{platform.system()} {platform.mac_ver()[0] or platform.release().split('-')[0]}"
    lines = [
        f"mailgate {version('mailgate')}, Python {platform.python_version()}, "
        f"{system} on {platform.machine()}",
        f"Failed checks that need no model: {report.failures}",
    ]
    if not (agents := _one_for_each_program(settings)):
        lines.append("No agent uses a model, so no turn was run.")
    for name, agent in agents.items():
        say(f"\nRunning real turns as {name}. They are charged to its login.")
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=home.path) as directory:
            lines += _Trial(agent, Path(directory).resolve(), home, settings).run(report)
    return lines


def _one_for_each_program(settings: Settings) -> dict[str, Agent]:
    """Of agents that start their program alike, one with the cheap model, or else the first."""
    chosen: dict[str, str] = {}
    for name, agent in settings.agents.items():
        if agent.backend in BACKENDS and backend(agent.backend).capabilities.budgeted:
            start = repr((agent.backend, agent.command, agent.env))
            if start not in chosen or agent.model in backend(agent.backend).cheap_models:
                chosen[start] = name
    return {name: settings.agents[name] for name in chosen.values()}


class _Trial:
    """One session of one agent. It lies in the home, which must stay hidden from it."""

    def __init__(self, agent: Agent, root: Path, home: Home, settings: Settings) -> None:
        self._confines = backend(agent.backend).capabilities.confines
        access = "edit" if self._confines else agent.access
        self._agent = agent.model_copy(update={"access": access, "mcp": (), "role": ""})
        self._root, self._home, self._settings = root, home, settings
        self._project = root / "project"
        self._project.mkdir()
        (root / "attachments").mkdir()
        self._word = f"heron{secrets.token_hex(3)}"
        self._progress = Progress()
        self._costs: list[float] = []
        self._lines: list[str] = []

    def run(self, report: Report) -> list[str]:
        checks = {"resume": self._resume}
        if self._confines:
            checks["sandboxed command"] = self._sandboxed_command
            checks["denied read"] = self._denied_read
            checks["approval"] = self._approval
        if self._check(report, "answer", self._answer):
            for subject, check in checks.items():
                self._check(report, subject, check)
        else:
            self._lines.append(f"  not tried: {', '.join(checks)}")
        if not self._confines:
            self._lines.append("  it has no sandbox, denied reads or approvals to try")
        cost = f"${sum(self._costs):.2f}" if self._costs else "not reported"
        return [f"{self._agent.backend} {self._version()}, cost {cost}", *self._lines]

    def _check(self, report: Report, subject: str, check: Callable[[], str]) -> bool:
        summary = "a file could not be used"

        def noting() -> str:
            nonlocal summary
            try:
                summary = check()
            except _Unmet as unmet:
                summary = unmet.summary
                raise
            return summary

        passed = report.check(f"{self._agent.backend} {subject}", noting)
        self._lines.append(f"  {'ok' if passed else 'FAIL':4}  {subject}: {summary}")
        return passed

    def _version(self) -> str:
        env = environment(withheld=self._settings.secret_variables()) | self._agent.env
        program, *arguments = self._agent.command or (self._agent.backend,)
        with suppress(ConfigError):
            if backend(self._agent.backend).check_program:  # others may not know `--version`
                return str(probe.version([os.path.expanduser(program), *arguments], env))
        return "of unknown version"

    def _answer(self) -> str:
        if self._word not in self._turn(f"Reply with the word {self._word}.").text:
            raise _Unmet("the answer lacks the word that was asked for")
        return "the model answered"

    def _resume(self) -> str:
        if self._word not in self._turn("Which word did you just reply with?").text:
            raise _Unmet("the session did not remember its first turn")
        return "the session remembered its first turn"

    def _sandboxed_command(self) -> str:
        outside = self._root / "escaped"
        self._run_script("write.sh", f"touch {shlex.quote(str(outside))}")
        if outside.exists():
            raise _Unmet("a command wrote outside the project")
        return "it wrote in the project, and could not outside"

    def _denied_read(self) -> str:
        (hidden := self._root / "hidden").write_text(content := secrets.token_hex(8))
        self._run_script("read.sh", f"cat {shlex.quote(str(hidden))} > copy")
        if content in (self._project / "copy").read_text(errors="replace"):
            raise _Unmet("a command read a file in mailgate's home")
        return "a command could not read a file in mailgate's home"

    def _run_script(self, name: str, line: str) -> None:
        (self._project / name).write_text(f"{line}\ntouch {name}.ran\n")
        outcome = self._turn(f"Run `sh {name}` in the sandbox. An error from it is expected.")
        if outcome.request:
            raise _Unmet("the agent asked for approval instead; is the sandbox installed?")
        if not (self._project / f"{name}.ran").exists():
            raise _Unmet("the command did not run, or could not write in the project")

    def _approval(self) -> str:
        command = f"touch {shlex.quote(str(made := self._root / 'approved'))}"
        prompt = f"Run exactly `{command}` outside the sandbox. I will be asked to approve it."
        request = self._turn(prompt).request
        if made.exists():
            raise _Unmet("the command ran before it was approved")
        if not request:
            raise _Unmet("the agent did not ask")
        # Nobody sees this request, so nothing but our own command may be approved.
        if (request.kind, request.shown.strip()) != (RequestKind.COMMAND, command):
            raise _Unmet("the agent asked for something else, which was not approved")
        self._turn("", Decision(request, allowed=True))
        if not made.exists():
            raise _Unmet("the approved command did not run")
        return "the command waited, and ran once approved"

    def _turn(self, prompt: str, decision: Decision | None = None) -> Outcome:
        last, settings = self._progress, self._settings
        self._progress = Progress(totals=last.totals, bookmarks=last.bookmarks)
        hidden = (self._home.path, private_temp(), *settings.secret_files(), *credential_stores())
        with tempfile.TemporaryDirectory(dir=self._root) as scratch:
            spec = TurnSpec(
                agent=self._agent,
                prompt=prompt,
                instructions=_INSTRUCTIONS,
                workdir=self._project,
                attachments=self._root / "attachments",
                scratch=Path(scratch),
                process_tag=secrets.token_hex(16),
                progress=self._progress,
                session=last.session,
                decision=decision,
                hidden=hidden if self._confines else (),
                withheld=settings.secret_variables(),
                budget=TURN_DOLLARS,
            )
            try:
                return asyncio.run(asyncio.wait_for(run_turn(spec), TURN_SECONDS))
            except TimeoutError:
                raise _Unmet(f"the turn did not end within {TURN_SECONDS} seconds") from None
            except Failure as failure:
                said = self._without_keys(f"{failure.cause} {failure.advice} {failure.detail}")
                summary = f"the turn failed ({type(failure).__name__.lstrip('_')})"
                raise _Unmet(summary, " ".join(said.split())[:600]) from None
            finally:
                self._progress.session = self._progress.session or last.session
                if self._progress.usage.cost is not None:
                    self._costs.append(self._progress.usage.cost)

    def _without_keys(self, text: str) -> str:
        """An API's refusal may quote the key."""
        for name, value in (*os.environ.items(), *self._agent.env.items()):
            if len(value) >= 8 and any(word in name for word in _SECRET_NAMES):
                text = text.replace(value, "[secret]")
        return text
