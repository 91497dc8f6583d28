"""From a real agent to a pull request, and `/pr` and `/discard` across a crash."""

import os
import signal

import pytest

from tests.rig.forge import TOKEN, Forge
from tests.rig.gateway import git, repository, shell, text, tool
from tests.rig.length import wide
from tests.rig.parts import program

CODER = shell(r"sed -n 's/^\$ //p' | sh") | {"access": "full"}

KILLING_GIT = """#!/bin/sh
# Kills the gateway once, after the git command that the file `step` names.
read -r words < {step} 2>/dev/null && case "$*" in $words)
    rm {step}; /usr/bin/git "$@"; kill -9 $PPID; exit 1
esac
exec /usr/bin/git "$@"
"""


@pytest.fixture
def app(gateway, tmp_path):
    path = repository(tmp_path / "app", a_txt="a\n", _gitignore=".env\n")
    setup = f"cat a.txt >> {tmp_path}/seen-by-setup; echo TOKEN > local.cfg"
    trees = {"path": str(path), "worktree": True, "setup": setup}
    gateway.configure(projects={"app": {"path": str(path)}, "trees": trees}, agents={"sh": CODER})
    return path


@pytest.fixture
def forge(gateway, app, tmp_path):
    with Forge(tmp_path / "forge", app, gateway.user) as forge:
        yield forge


def killed_at(gateway, step, answer, command, forge=None):
    """The one reply to a command that a `kill -9` cuts off after a git command or a request."""

    def kill(method, path):
        if f"{method} {path}" == step:
            forge.before_answer = lambda *_: None
            os.kill(gateway.process.pid, signal.SIGKILL)

    if step.startswith("POST"):
        forge.before_answer = kill
    else:
        (gateway.scratch / "bin/git").write_text(KILLING_GIT.format(step=gateway.scratch / "step"))
        (gateway.scratch / "bin/git").chmod(0o755)
        (gateway.scratch / "step").write_text(step + "\n")
    mail = gateway.send(answer, command)
    gateway.process.wait(60)
    gateway.kill()
    (reply,) = gateway.start().replies(mail)
    return reply


def test_an_agent_fetches_and_names_its_change_and_never_sees_the_login(gateway, forge, api):
    program("bwrap", "bubblewrap")
    gateway.env["GH_TOKEN"] = TOKEN
    gateway.configure(agents={"coder": {"access": "edit"}}).start()
    first = gateway.ask("coder.trees", "!!say ready", subject="Fix the CSV export")
    forge.push_as_teammate("main", b_txt="b\n")
    work = "git merge -q origin/main && echo fixed > a.txt; git add -A;"
    work += "git -c user.name=coder -c user.email=coder@example.org commit -qm Work;"
    work += "env; cat ~/.git-credentials ~/.config/gh/hosts.yml"
    script = tool("mcp__mail__git_fetch") + tool("Bash", command=work)
    answer = gateway.ask(first, script + tool("mcp__mail__set_title", title="Quote commas"))
    assert "Title: Quote commas" in text(answer)
    review = text(gateway.ask("opus", tool("mcp__mail__git_diff"), answering=answer))
    assert "+fixed" in review and "b.txt" not in review and "local.cfg" not in review

    assert "Opened" in text(gateway.ask(answer, "/pr"))
    (request,) = forge.pulls
    assert (request["head"]["ref"], request["title"]) == (
        "mailgate/fix-the-csv-export",
        "Quote commas",
    )
    assert (
        forge.git("log", "--name-only", "--format=", "main..mailgate/fix-the-csv-export")
        == "a.txt\n"
    )
    assert TOKEN not in str(api.requests) + gateway.log
    listed = gateway.run("threads").stdout
    assert f"mailgate/fix-the-csv-export from main · pull request {request['html_url']}" in listed


@pytest.mark.parametrize(
    ("project", "step"),
    [
        wide("trees", "read-tree --reset*"),
        ("trees", "POST /repos/team/app/pulls"),
        wide("app", "POST /team/app.git/git-receive-pack"),
        pytest.param("trees", "fetch*", marks=pytest.mark.long),
        pytest.param("trees", "update-ref -m*", marks=pytest.mark.long),
        pytest.param("trees", "push*", marks=pytest.mark.long),
        pytest.param("app", "commit-tree*", marks=pytest.mark.long),
    ],
)
def test_a_pr_that_is_killed_pushes_and_opens_once(gateway, forge, project, step):
    answer = gateway.start().ask(f"sh.{project}", "$ echo fixed > a.txt")
    reply = killed_at(gateway, step, answer, "/pr", forge)
    (request,) = forge.pulls
    assert request["html_url"] in text(reply)
    assert forge.git("log", "--name-only", "--format=%s", "main..mailgate/question").split() == [
        "Question",
        "a.txt",
    ]


def test_a_discard_and_its_undo_that_are_killed_lose_nothing(gateway, app, tmp_path):
    commit = "git -c user.name=coder -c user.email=coder@example.org commit -qam Work"
    answer = gateway.start().ask("sh.trees", f"$ echo agent > a.txt; {commit}; echo KEY > .env")
    discarded = killed_at(gateway, "update-ref -d*", answer, "/discard")
    assert "Discarded" in text(discarded) and "mailgate" not in git(app, "branch")
    assert "are back" in text(killed_at(gateway, "update-ref HEAD*", discarded, "/undo"))
    assert text(gateway.ask(answer, "$ cat .env a.txt local.cfg")).startswith("KEY\nagent\nTOKEN")
    assert "agent" not in (tmp_path / "seen-by-setup").read_text()
    gateway.ask(answer, "/merge")
    assert git(app, "log", "-1", "--name-only", "--format=%s").split() == ["Work", "a.txt"]
