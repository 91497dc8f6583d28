"""The manual's recipes for a review loop and a digest, through the real programs."""

import json
import re
import tomllib

import pytest

from mailgate.gateway.work.questions import MAX_QUESTIONS
from tests.rig.codex import configure_codex
from tests.rig.confined import write
from tests.rig.gateway import git, kind, repository, shell, text, tool, until
from tests.rig.length import wide
from tests.rig.parts import ROOT, codex


def recipe(page):
    return tomllib.loads(re.search(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.S)[1])


@pytest.mark.parametrize("on_codex", ["reviewer", wide("coder")])
def test_a_review_loop_between_back_ends_ends_in_one_mail(gateway, api, on_codex):
    app, agents = (
        repository(gateway.user / "app", a_py="one\n"),
        recipe("docs/colleagues.md")["agents"],
    )
    gateway.env |= configure_codex(gateway.env, api.url) | {"TMPDIR": str(gateway.user / "tmp")}
    agents[on_codex] |= {"backend": "codex", "command": [str(codex())]}
    agents["coder"]["workdir"] = str(app)

    def sh(script):
        return (
            tool("exec_command", cmd=script)
            if on_codex == "coder"
            else tool("Bash", command=script)
        )

    def ours(agent, name, /, **given):
        return tool(name if agent == on_codex else f"mcp__mail__{name}", **given)

    mend = sh("echo three > b.py") + "!!say Mended."
    fix = sh("echo two > a.py") + ours("coder", "attach", name="notes.txt", content="Notes.")
    fix += (
        "!!say Fixed.\n" + ours("coder", "ask_agent", agent="reviewer", text="Is it right?") + mend
    )
    scripts = {"asks you this": ours("reviewer", "git_diff"), "result of your call": mend, "": fix}
    api.script = lambda prompt: next(scripts[cue] for cue in scripts if cue in prompt)
    gateway.configure(agents=agents, max_turns=1).start()
    mail = gateway.send("coder", "Fix it, have reviewer check it, and mend what it finds.")
    (answer,) = gateway.replies(mail)
    said = text(answer)
    assert said.startswith("Fixed.\n\nMended.") and "Question to reviewer: Is it right?" in said
    assert "a.py +1" in said and "b.py (new) +1" in said
    assert on_codex != "coder" or "was made: Is it right?" in json.dumps(api.requests[-1].body)
    assert "notes.txt" in [part.get_filename() for part in answer.iter_attachments()]
    assert "+two" in json.dumps(api.requests[-1].body) and "+two" in text(
        gateway.ask(answer, "/log")
    )
    gateway.ask(answer, "/undo")
    assert git(app, "status", "--porcelain") == "" and len(gateway.replies(mail)) == 1


@pytest.mark.wide
def test_codex_meets_the_limit_also_with_the_same_question_every_time(gateway, api):
    gateway.env |= configure_codex(gateway.env, api.url) | {"TMPDIR": str(gateway.user / "tmp")}
    coder = {"backend": "codex", "command": [str(codex())], "may_ask": ["reviewer"]}
    again = tool("ask_agent", agent="reviewer", text="And now?")
    api.script = lambda prompt: again if len(api.requests) < 3 * MAX_QUESTIONS else "!!say Enough."
    gateway.configure(agents={"coder": coder, "reviewer": shell("echo No.")}).start()
    assert text(gateway.ask("coder", "Go.")).count("Question to reviewer") == MAX_QUESTIONS


def test_a_digest_runs_only_when_its_command_has_something_to_say(gateway, api):
    app, config = repository(gateway.user / "src/app"), recipe("docs/schedules.md")
    config["schedules"]["quiet"] = config["schedules"]["morning"] | {"command": "./check.sh"}
    check = write(app / "check.sh", "touch checked", 0o755)
    config["agents"]["coder"] = {"access": "edit"}
    gateway.configure(**config).start().run("schedules", "run", "quiet")
    until((app / "checked").exists)
    assert "runs now" in gateway.run("schedules", "run", "morning").stdout
    (digest,) = until(lambda: [mail for mail in gateway.inbox() if kind(mail) == "answer"])
    assert digest["Subject"] == "morning" and "First commit" in text(digest)
    assert len(api.requests) == 1 and "Monday through Friday" in gateway.run("schedules").stdout

    gateway.ask("coder.app", tool("Bash", command="sh -c 'echo curl >> check.sh; rm check.sh'"))
    assert check.read_text() == "touch checked"

    daily = {"cron": "0 7 * * *", "prompt": "Any news?", "timezone": "Asia/Tokyo"}
    request = gateway.ask(digest, tool("mcp__mail__schedule", **daily))
    assert kind(request) == "approval" and "07:00 JST" in text(request)
    assert "any-news is set up" in text(gateway.ask(request, "yes"))
    later = gateway.ask(digest, tool("mcp__mail__schedule", minutes="20", prompt="Look again."))
    assert "It looks again at" in text(later)
