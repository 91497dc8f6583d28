"""Real agents in pseudo-terminals are woken by mail, and take typed input meanwhile."""

import copy
import json
import re
import shlex
import signal

import psutil
import pytest

from tests.live.conftest import Session, report
from tests.rig.acp import acp_command, acp_env
from tests.rig.codex import configure_codex
from tests.rig.gateway import MAILGATE, kind, text, tool, until
from tests.rig.model_api import ModelAPI
from tests.rig.parts import API_KEY, claude, codex
from tests.rig.terminal import Terminal

SKILL = "Take mail in this terminal session"
AWKWARD = '\n\n# Run `a | b` with "$(HOME)" {1,2} *; 設計'
WAIT = "mailgate next --as desk --wait 86400"


class Follower(ModelAPI):
    """A model that does as the skill says. It answers a mail with its text in capitals."""

    rearms = False

    def record(self, request):
        super().record(copy.deepcopy(request))
        messages = request.body.get("messages") or request.body.get("input")
        if request.tools and (script := self.next_step(request, json.dumps(messages[-1]))):
            messages.append({"role": "user", "content": script})

    def next_step(self, request, latest):
        def shell(command):
            if "exec_command" in request.tools:
                return tool("exec_command", cmd=command)
            return tool("Bash", command=command)

        last = request.entries[-1]
        if output := re.search("<output-file>(.*?)</output-file>", latest):
            return tool("Read", file_path=output[1])
        if last.kind == "user" and (named := re.search("`(mailgate next .*?)`", last.text)):
            return shell(named[1])
        if batch := re.search(r'\{"items": \[\{.*"timed_out": false\}', last.text):
            items = json.loads(batch[0])["items"]
            reports = {
                "items": [report(item, f"It's {item['text'].upper()}{AWKWARD}") for item in items]
            }
            quoted = json.dumps(reports).replace("'", "\\u0027")
            return shell(f"mailgate done '{quoted}'")
        if '"accepted"' in last.text and self.rearms:
            return tool("Bash", command=WAIT, run_in_background=True)
        if last.text.startswith("Command running in background"):
            return "!!say Standing by."
        return "!!say Standing by." if '"accepted"' in last.text else None

    def told(self):
        """Everything that reached the model as the user's turn, tool results apart."""
        return json.dumps(
            [
                block
                for request in self.requests
                for message in request.body.get("messages") or request.body.get("input")
                if message.get("role") == "user"
                for block in message["content"]
                if "tool_use_id" not in block
            ]
        )


@pytest.fixture
def api():
    with Follower() as server:
        yield server


def answered(gateway, words):
    answer = gateway.ask("desk", words)
    assert kind(answer) == "answer" and text(answer).startswith(f"It's {words.upper()}{AWKWARD}")
    assert answer["X-Mailgate-Agent"] == "desk"


def test_claude_is_woken_and_listens_again(gateway, work, api):
    api.rearms = True
    settings = gateway.user / ".claude"
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [API_KEY[-20:]]},
        "projects": {str(work): {"hasTrustDialogAccepted": True}},
    }
    (settings / ".claude.json").write_text(json.dumps(state))
    advised = re.findall(r"Bash\(.*?\)", gateway.run("skill", "install").stdout)
    (settings / "settings.json").write_text(json.dumps({"permissions": {"allow": advised}}))
    gateway.start()
    listen = "Listen.\n" + tool("Bash", command=WAIT, run_in_background=True)

    def waiter():
        """The process other than the gateway that listens for changes."""
        pids = {int(pipe.name.split("-")[0]) for pipe in gateway.home.glob("pipes/[0-9]*")}
        return next(map(psutil.Process, pids - {gateway.process.pid}), None)

    with Terminal([claude(), "--permission-mode=manual", listen], gateway.env, work) as terminal:
        until(waiter, "the wait")
        assert any(SKILL in json.dumps(request.body) for request in api.requests)
        for number, words in enumerate(("apples", "pears")):
            terminal.type(f"Typed line {number}")
            terminal.expect(f"echo: Typed line {number}")
            answered(gateway, words)
            until(waiter, "the next wait")
        assert "task-notification" in api.told() and not re.search("apples|pears", api.told())

        # A killed Claude Code leaves its waiter behind, which must not take mail for nobody.
        orphan = waiter()
        terminal.process.kill()
        terminal.process.wait()
        gateway.send("desk", "plums")
        orphan.wait(30)
    assert Session(gateway, "desk", work).next(30)[0]["text"] == "plums"


def test_codex_is_woken_and_gets_a_signal_on_resume(gateway, work, api):
    env = gateway.env | configure_codex(
        gateway.env,
        api.url,
        model="scripted",
        projects={str(work): {"trust_level": "trusted"}},
        sandbox_mode="workspace-write",
        sandbox_workspace_write={"exclude_slash_tmp": True, "exclude_tmpdir_env_var": True},
    )
    (gateway.user / ".profile").write_text(f"PATH={env['PATH']}\n")  # Codex uses a login shell
    gateway.run("skill", "install", "--codex")
    gateway.start()
    # The installed rule lets only the bare command out of the sandbox.
    commands = ("mailgate next --as desk > batch", "mailgate next --as desk")
    listen = "Listen.\n" + "".join(tool("exec_command", cmd=command) for command in commands)
    with Terminal([codex(), "--no-daemon", listen], env, work) as terminal:
        terminal.expect("result: ")
        assert any(SKILL in json.dumps(request.body) for request in api.requests)
        assert any("again outside it" in request.entries[-1].text for request in api.requests)
        mail = gateway.send("desk", "apples")
        terminal.type("Typed line")
        terminal.expect("echo: Typed line")
        assert text(gateway.replies(mail)[0]).startswith("It's APPLES")

    gateway.configure(live={"listen_timeout": 0.5})
    mail = gateway.send("desk", "pears")
    assert "busy, closed or waiting" in text(gateway.replies(mail)[0])
    with Terminal([codex(), "--no-daemon", "resume", "--last"], env, work):
        assert text(gateway.replies(mail, 2)[1]).startswith("It's PEARS")
    assert "Mail has come for desk" in api.told() and not re.search("apples|pears", api.told())


def test_cursor_holds_the_signal_back_and_keeps_its_session(gateway, work, api):
    # The stand-in needs variables that Cursor would not, and that `mailgate cursor` withholds.
    needed = acp_env(gateway.env) | {k: v for k, v in gateway.env.items() if "ANTHROPIC" in k}
    agent = shlex.join(["env", *(f"{k}={v}" for k, v in needed.items()), *acp_command()])
    permissions = {"defaultMode": "default", "allow": ["Bash(mailgate *)"]}
    (gateway.user / ".claude/settings.json").write_text(json.dumps({"permissions": permissions}))
    command = [*MAILGATE, "cursor", "--as", "desk", "--command", agent]
    gateway.start()
    with Terminal(command, gateway.env, work) as terminal:
        terminal.expect("Listening as desk@")
        second = gateway.run("cursor", "--as", "other", "--command", agent, cwd=work)
        assert second.returncode == 1 and "already has" in second.stderr
        terminal.press("!!fail 429\n")
        terminal.expect("429", 2)
        terminal.press(tool("Bash", command="touch allowed"))
        terminal.expect("Allow this once? [y/N] touch allowed")
        mail = gateway.send("desk", "apples")
        assert "other@" not in text(gateway.ask("help", ""))
        assert "Mail has come" not in api.told()
        terminal.press("y\n")
        assert text(gateway.replies(mail)[0]).startswith("It's APPLES")
        assert (work / "allowed").exists()
        terminal.expect("Standing by.")
        agents = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.process.wait(30) == 0 and not psutil.wait_procs(agents, 30)[1]
    mail = gateway.send("desk", "pears")
    with Terminal(command, gateway.env, work) as terminal:
        assert text(gateway.replies(mail)[0]).startswith("It's PEARS")
        assert "touch allowed" in json.dumps(api.requests[-1].user_texts)
    signals = {each for each in api.requests[-1].user_texts if "Mail has come" in each}
    assert len(signals) == 1 and not re.search("apples|pears", api.told())
