"""Seeing and steering a real agent by mail, on each back end that can be."""

import json
import re
import subprocess
import time

import psutil
import pytest

from tests.rig.codex import configure_codex
from tests.rig.confined import Calls, write
from tests.rig.gateway import PASSWORD, git, kind, repository, text, until
from tests.rig.length import wide
from tests.rig.model_api import SUMMARY
from tests.rig.parts import API_KEY, claude, codex


class Coder(Calls):
    def __init__(self, gateway, api, backend):
        super().__init__(backend)
        self.gateway, self.api = gateway, api
        self.project = repository(gateway.user / "app", a_py="one\n")
        gateway.env |= configure_codex(gateway.env, api.url)
        gateway.env["TMPDIR"] = str(gateway.user / "tmp")
        program = claude() if self.is_claude else codex()
        agent = {"backend": backend, "command": [str(program)], "access": "edit"}
        tree = {"tree": {"path": str(self.project), "worktree": True}}
        gateway.configure(agents={"coder": agent | {"workdir": str(self.project)}}, projects=tree)

    def busy(self, *more):
        """A mail whose turn is in a command, which ends at `release`."""
        script = "touch began; until [ -e go ]; do sleep 0.05; done; rm go began"
        mail = self.gateway.send("coder", self.sh(script) + "".join(more))
        until((self.project / "began").exists)
        return mail

    def offered(self, mail, words):
        reply = self.gateway.send("coder", words, answering=mail)
        until(
            lambda: "next tool result" in text(self.gateway.ask("coder", "/status", answering=mail))
        )
        return reply

    def release(self):
        (self.project / "go").touch()

    @property
    def context(self):
        return json.dumps(self.api.requests[-1].body)


# For the gateway's side. tests/agents/test_contract.py steers, stops and forks Codex.
@pytest.fixture(params=["claude", wide("codex")])
def coder(request, gateway, api):
    return Coder(gateway, api, request.param)


only_claude = pytest.mark.parametrize("coder", ["claude"], indirect=True)
on_both = pytest.mark.parametrize("coder", ["claude", "codex"], indirect=True)


@on_both
def test_the_account_and_the_log_show_what_ran_whatever_the_model_says(coder, gateway):
    secrets = f"{PASSWORD} {API_KEY}\nDB_PASSWORD=hunter2222\npostgres://me:swordfish@db/x\n"
    write(coder.project / "settings.txt", secrets)
    calls = [coder.read(coder.project / "a.py"), coder.sh("test -e fixed"), coder.sh("touch fixed")]
    calls += [coder.sh("test -e fixed"), coder.sh("cat settings.txt; echo 2 failed; exit 1")]
    calls += [coder.sh("false | tail -1"), coder.sh("echo 'a|b' && true")]
    answer = gateway.start().ask("coder", "".join(calls) + "!!say All tests pass.")
    lines = [line.strip("-• ") for line in text(answer).splitlines()]
    assert "✗ FAILED: cat settings.txt; echo 2 failed; exit 1" in lines
    assert {"? Ran, but a failure may not show: false | tail -1"} <= set(lines)
    assert "✓ Ran: echo 'a|b' && true" in lines
    assert {"✓ Ran: test -e fixed", "Read: a.py"} <= set(lines) and text(answer).count("✗") == 1

    gateway.ask(answer, coder.sh("echo a later turn"))
    log, printed = text(gateway.ask(answer, "/log")), gateway.run("log", "--thread", "2").stdout
    assert "a later turn" not in log and "| a later turn" in printed
    for shown in (log, printed):
        assert "$ test -e fixed (FAILED)" in shown and "| 2 failed" in shown
        assert not any(each in shown for each in (PASSWORD, API_KEY, "hunter2", "swordfish"))


def test_a_reply_joins_the_turn_once_and_a_bare_forward_waits(coder, gateway):
    gateway.start()
    mail = coder.busy()
    until(
        lambda: re.search("(?s)Thread 2.*step:.*touch began", text(gateway.ask("help", "/status")))
    )
    reply = coder.offered(mail, "Leave the heron alone.")
    forward = gateway.compose("coder", "", answering=mail)
    forward.add_attachment(gateway.compose("x@example.net", "An egret."))
    gateway.submit(forward)
    until(lambda: any("read access only" in text(each) for each in gateway.inbox()))
    coder.release()
    (answer,) = gateway.replies(reply)
    assert "This covers 2 mails" in text(answer) and mail["Message-ID"] in answer["References"]
    assert kind(gateway.replies(forward)[0]) == "answer"
    assert coder.context.count("Leave the heron alone.") == 1 + (not coder.is_claude)  # its echo


@pytest.mark.parametrize("was_read", [wide(False), True])
def test_a_reply_reaches_the_agent_once_across_a_crash(coder, gateway, api, was_read):
    gateway.start()
    mail = coder.busy("!!sleep 60\n")
    reply = coder.offered(mail, "Mind the heron.\n!!say Noted." + "\n!!sleep 60" * was_read)

    def is_in_transcript():
        files = gateway.user.glob(".c*/**/*.jsonl")
        lines = (line for file in files for line in file.read_text().splitlines())
        return any("Mind the heron." in line and "queue-op" not in line for line in lines)

    if was_read:
        coder.release()
        until(is_in_transcript)
    gateway.kill()
    # As if it had died just before it could store that.
    unsure = "state = 'queued', turn_id = NULL, steering = 'offered'"
    gateway.sql(f"UPDATE jobs SET {unsure} WHERE steering = 'read'")
    (last,) = gateway.start().replies(reply)
    assert kind(last) == ("failure" if was_read else "answer")
    gateway.ask(last, "!!say Fine.")
    assert coder.context.count("Mind the heron.") == 1


@pytest.mark.wide
@only_claude  # Codex drops the response under way, so the reply comes first
def test_a_reply_that_meets_a_request_waits_and_then_runs_once(coder, gateway):
    gateway.start()
    mail = gateway.send("coder", "!!sleep 2\n" + coder.outside("echo approved"))
    until(lambda: coder.api.requests)
    reply = coder.offered(mail, "Mind the heron.\n!!say Noted.")
    request = until(lambda: [each for each in gateway.inbox() if kind(each) == "approval"])[0]
    assert "This covers" not in text(request)
    gateway.send(request, "yes")
    until(
        lambda: any(
            kind(each) == "answer" and reply["Message-ID"] in each["References"]
            for each in gateway.inbox()
        )
    )
    assert coder.context.count("Mind the heron.") == 1


@only_claude  # it resumes the call before it reports that it has started
def test_a_reply_during_an_approved_command_comes_with_its_result(coder, gateway, api):
    waiting = "touch began; until [ -e go ]; do sleep 0.05; done; echo $((6 * 7)) egrets"
    request = gateway.start().ask("coder", coder.outside(waiting))
    yes = gateway.send(request, "yes")
    until((coder.project / "began").exists)
    reply = coder.offered(request, "Mind the heron.")
    assert "egrets (left for approval)" in text(gateway.ask(request, "/log"))
    assert "egrets (still running)" in text(gateway.ask("coder", "/log", answering=yes))
    coder.release()
    assert "This covers 2 mails" in text(gateway.replies(reply)[0])
    assert len(api.requests) == 2 and "42 egrets" in coder.context
    gateway.ask(request, "Go on.")
    assert coder.context.count("Mind the heron.") == 1


def test_stop_with_words_stops_and_then_runs_them(coder, gateway):
    gateway.start()
    mail = coder.busy()
    coder.offered(mail, "Mind the heron.")
    stop = gateway.send("coder", "/stop\nUse tabs.\n!!say Tabs it is.", answering=mail)
    *notices, answer = gateway.replies(stop, 3)
    assert any("Did not finish: touch began" in text(each) for each in notices)
    assert text(answer).startswith("Tabs it is.") and coder.context.count("Mind the heron.") == 1


def test_model_effort_and_compact(coder, gateway, api):
    answer = gateway.start().ask("coder", "!!tokens 235000\n!!say Large.")
    assert ("Reply /compact" in text(answer)) != coder.is_claude  # Claude's is larger
    model = "sonnet" if coder.is_claude else "gpt-6-sol"
    refusal = text(gateway.ask(answer, "/model gpt-2\nGo on."))
    assert model in refusal and "nothing has changed" in refusal and "start no turn" in refusal
    assert "xhigh" in text(gateway.ask(answer, "/effort extreme")) and len(api.requests) == 1

    assert "compacted" in text(gateway.ask(answer, "/compact keep the herons"))
    assert api.requests[-1].compacts
    gateway.ask(answer, f"/Model {model.upper()}")
    _, last = gateway.replies(gateway.send(answer, "/effort low\n!!say Quick."), 2)
    assert text(last).startswith("Quick.") and model in api.requests[-1].model
    assert '"effort": "low"' in coder.context and SUMMARY in coder.context
    gateway.ask("coder", "!!say Another thread.")
    assert model not in api.requests[-1].model and '"effort": "low"' not in coder.context


@only_claude
def test_the_footer_warns_of_the_context_and_a_usage_limit(coder, gateway):
    gateway.env["CLAUDE_CODE_OAUTH_TOKEN"] = gateway.env.pop("ANTHROPIC_API_KEY")
    fields = {
        "status": "allowed_warning",
        "5h-utilization": "0.93",
        "5h-reset": int(time.time() + 3600),
    }
    headers = "".join(f"!!header anthropic-ratelimit-unified-{k} {v}\n" for k, v in fields.items())
    answer = text(gateway.start().ask("coder", f"{headers}!!tokens 900000\n!!say Large."))
    assert (
        re.search(r"The context is \d+% full", answer)
        and "93% of the five-hour usage limit" in answer
    )


def test_a_fork_goes_on_from_its_answer_with_the_files_of_then(coder, gateway):
    first = gateway.start().ask("coder.tree", coder.sh("echo heron > a.py") + "!!say First.")
    second = gateway.ask(first, coder.sh("echo egret > a.py") + "!!say Second.")
    notice, forked = gateway.replies(gateway.send(first, "/fork\n" + coder.sh("cat a.py")), 2)
    assert "thread 3" in text(notice) and forked["Subject"] == "Re: Fork: Question"
    assert "heron" in text(forked) and "First." in coder.context and "egret" not in coder.context
    assert "rebuilt" not in text(forked) and "Earlier in this thread" not in coder.context
    assert "thread 3" in text(gateway.ask(forked, coder.sh("echo ibis > a.py")))
    assert (
        "egret" in text(gateway.ask(second, coder.sh("cat a.py"))) and "ibis" not in coder.context
    )
    told = text(gateway.ask("cat", "Sum up.", answering=forked))
    assert "First." in told and "Second." not in told
    assert len(git(coder.project, "branch", "--list", "mailgate/*").splitlines()) == 2


@pytest.mark.wide
def test_a_host_is_asked_for_and_then_reached_from_within_the_sandbox(coder, gateway, api):
    url = api.url.replace("127.0.0.1", "localhost")
    script = f"curl -s --noproxy '' {url} | grep -o not_found; ls {gateway.home}"
    fetch = coder.sh(f"sh {write(coder.project / 'fetch.sh', script)}")
    # The model tries again when told that it may, and Codex gets the time to be interrupted.
    api.script = lambda prompt: fetch if "let the sandbox reach" in prompt else prompt
    request = gateway.start().ask("coder", fetch + "!!sleep 30\n")
    assert kind(request) == "approval" and "reach `localhost`" in text(request)
    answer = gateway.ask(request, "yes")
    assert kind(answer) == "answer" and "not_found" in text(answer)
    assert "config.toml" not in text(answer)

    again = gateway.ask(answer, fetch + "!!sleep 30\n")
    api.script = lambda prompt: fetch
    declined = gateway.ask(again, "no")
    assert kind(declined) == "answer" and "not_found" not in text(declined)
    api.script = lambda prompt: fetch if "let the sandbox reach" in prompt else prompt
    always = gateway.ask(gateway.ask(declined, fetch + "!!sleep 30\n"), "always")
    assert "not_found" in text(gateway.ask(always, fetch))


def conversation(request):
    """Its items, less the marks for the cache. To the API, a string is one block of text."""
    found = json.dumps(request.body.get("messages") or request.body["input"])
    items = json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", found))
    for item in items:
        if isinstance(item.get("content"), str):
            item["content"] = [{"type": "text", "text": item["content"]}]
    return items


def test_a_reply_adds_little_and_keeps_the_prompt_cache_across_a_restart(coder, gateway, api):
    write(gateway.user / ".claude/skills/a/SKILL.md", "---\ndescription: A skill\n---\nText.")
    answer = gateway.configure(spare_processes=2).start().ask("coder", "!!say One.")
    for restart in (False, True):
        if restart:
            gateway.stop()
            gateway.start()
        answer = gateway.ask(answer, "!!say More.")
        for key in ("system", "instructions", "tools"):
            assert api.requests[-2].body.get(key) == api.requests[-1].body.get(key), key
        before, after = map(conversation, api.requests[-2:])
        assert after[: len(before)] == before
        added = json.dumps(after[len(before) :])
        assert len(added) < 1000, added


def spares(gateway):
    found = (each.as_dict(["pid", "cmdline"]) for each in gateway.processes())
    resumed = (each for each in found if "--resume=" in " ".join(each["cmdline"] or ()))
    return {each["pid"] for each in resumed}


@only_claude
def test_a_spare_process_takes_the_reply_unless_something_has_changed(coder, gateway, api):
    answer = gateway.configure(spare_processes=2).start().ask("coder", "!!say One.")

    def used_by_reply(body="!!say Next.\n"):
        nonlocal answer
        waiting = until(lambda: spares(gateway))
        asked = len(api.requests)
        api.refuse = lambda request: running.update(spares(gateway))
        running = set()
        answer = gateway.ask(answer, body)
        assert len(api.requests) - asked == 1 + body.count("!!tool")
        return bool(waiting & running)

    until(lambda: spares(gateway))
    assert git(coder.project, "status", "--porcelain", "--ignored") == ""
    script = f"mkdir .claude; echo x > .claude/settings.json; ls {gateway.home}; echo y > b"
    assert used_by_reply(coder.sh(f"sh {write(coder.project / 'script', script)}"))
    until(lambda: not (coder.project / ".claude").exists())  # the next spare makes it for a moment
    assert (coder.project / "b").exists() and "config.toml" not in text(answer)

    until(lambda: spares(gateway))
    write(coder.project / "CLAUDE.md", "Mind the heron.")
    assert not used_by_reply() and "Mind the heron." in coder.context

    until(lambda: spares(gateway))
    session = next(gateway.user.glob(".claude/projects/*/*.jsonl")).stem
    typed = [claude(), "-p", "--resume", session, "Typed: an egret."]
    subprocess.run(typed, env=gateway.env, cwd=coder.project, input="", check=True)
    assert not used_by_reply() and "Typed: an egret." in coder.context

    for _ in range(2):
        gateway.ask("coder", "!!say Another thread.")
    until(lambda: len(spares(gateway)) == 2 and len([*gateway.home.glob("scratch/*")]) == 2)
    for pid in spares(gateway):  # so that it cannot end by itself when the gateway dies
        psutil.Process(pid).suspend()
    gateway.kill()
    assert not gateway.start().processes()
