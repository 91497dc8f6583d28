"""Finding a back end by its name, and adding one."""

import asyncio
from contextlib import nullcontext

import pytest

from mailgate.agents import registry
from mailgate.agents.base import AgentProcess, Backend, Capabilities, Progress, TurnSpec, Usage
from mailgate.agents.driver import run_turn
from mailgate.agents.events import Finished, Mark, Text
from mailgate.config.settings import Agent, Settings


class Echo(AgentProcess):
    async def send(self, prompt):
        self.prompt = prompt

    async def events(self):
        yield Mark.HEARD
        for word in self.prompt.split():
            yield Text(word)
            yield Usage(steps=1)
        yield Finished(denied=("Bash", "Bash"))

    async def close(self):
        self.closed = True


def objections(**agent):
    return registry.objections(Settings(local={}, agents={"a": agent}))


def test_a_registered_back_end_runs_and_its_outcome_precedes_its_exit(monkeypatch, tmp_path):
    process, early = Echo(), []
    capabilities = Capabilities(remembers=False, confines=True, budgeted=False, reports_cost=False)
    fake = Backend(capabilities, lambda spec: nullcontext(process))
    monkeypatch.setitem(registry.BACKENDS, "fake", fake)
    assert not objections(backend="Fake")
    progress = Progress(on_outcome=lambda outcome: early.append(hasattr(process, "closed")))
    spec = TurnSpec(Agent(backend="fake"), "a b", "", tmp_path, tmp_path, tmp_path, "", progress)
    outcome = asyncio.run(run_turn(spec))
    assert (outcome.text, outcome.denied, progress.usage) == ("ab", ("Bash",), Usage(steps=2))
    assert early == [False] and process.closed and progress.heard and progress.worked


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ({"backend": "clod"}, 'a.backend: there is no back end "clod"; use one of claude, codex'),
        ({"backend": "acp", "access": "full"}, "needs its program"),
        ({"backend": "command"}, "needs its program"),
        ({"backend": "command", "command": "cat", "access": "read"}, "cannot enforce a level"),
    ],
)
def test_an_objection_names_the_key_and_the_fix(agent, words):
    (objection,) = objections(**agent)
    assert objection.startswith("agents.a") and words in objection


@pytest.mark.parametrize("name", ["claude", "codex", "", "removed"])
def test_placeholders_are_cleaned_up_also_for_an_unknown_back_end(name, tmp_path):
    (tmp_path / ".codex").mkdir()
    registry.clean_up(name, tmp_path)
    assert not (tmp_path / ".codex").exists()


def test_terminal_commands(monkeypatch, tmp_path):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    agent = Agent(backend="codex", command=["/opt/codex", "-p", "work"])
    command = registry.terminal_command("codex", agent, "s")
    assert command[:4] == [*agent.command, "resume"] and command[-1] == "s"
    assert registry.terminal_command("claude", None, "s") == ["claude", "--resume", "s"]
    assert not any(registry.terminal_command(name, None, "s") for name in ("acp", "command", ""))
