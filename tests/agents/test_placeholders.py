"""The sandboxes' placeholders reach none of the owner's commits, and none stays behind."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from mailgate.agents.base import Failure
from tests.rig.bench import working_in
from tests.rig.confined import on_both, only_claude, write
from tests.rig.gateway import git, repository, tool, until

WAIT = "touch begun; until [ -e go ]; do sleep 0.05; done; rm begun go"


def listing(directory):
    """Every name below a directory, but for those that a commit adds."""
    names = {str(path.relative_to(directory)) for path in directory.rglob("*")}
    return {name for name in names if not name.startswith(".git/objects/") or "info" in name}


def test_the_owner_commits_during_a_command(agent):
    project, library = agent.project, repository(agent.root / "library")
    real = {".vscode/settings.json", ".claude/commands/ship.md", "begun"}
    for name in real - {"begun"}:
        write(project / name, "{}")
    write(project / ".git/info/exclude", "go")
    before = listing(project), listing(library)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(agent.shell, WAIT, readable=(library,))
        try:
            until((project / "begun").exists)
            for each in (project, library):
                git(each, "add", "-A")
                git(each, "commit", "-q", "--allow-empty", "-m", "Meanwhile")
        finally:
            (project / "go").touch()
        turn.result()
    assert set(git(project, "ls-files").split()) == {"main.py", *real}
    assert not git(library, "ls-files")
    assert (listing(project), listing(library)) == before
    assert (project / ".git/info/exclude").read_text() == "go"


@on_both
def test_a_killed_program_leaves_nothing(agent):
    before = listing(agent.project)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(agent.shell, WAIT)
        until((agent.project / "begun").exists)
        for process in working_in(agent.root):
            with suppress(psutil.Error):
                process.kill()
        with pytest.raises(Failure):
            turn.result()
    assert listing(agent.project) == before | {"begun"}


def test_a_turn_in_a_part_of_a_repository_leaves_nothing(agent):
    part = write(agent.project / "part/a.py").parent
    before = listing(agent.project)
    assert "a.py" in agent.shell("ls", workdir=part)
    assert listing(agent.project) == before


def test_what_a_killed_gateway_leaves_is_cleared_at_the_next_start(gateway, tmp_path):
    project, library = repository(tmp_path / "app"), repository(tmp_path / "library")
    write(gateway.user / ".claude/settings.json", {"permissions": {"deny": ["Read(key)"]}})
    git(project, "add", write(project / "key").name)
    git(project, "commit", "-qm", "Add a key")
    before = listing(project) | {"begun"}, listing(library)
    excludes = (project / ".git/info/exclude").read_text()
    app = {"path": str(project), "writable": [str(library)]}
    gateway.configure(agents={"coder": {"access": "edit"}}, projects={"app": app}).start()
    mail = gateway.send("coder.app", tool("Bash", command=WAIT))
    until((project / "begun").exists)
    gateway.kill()
    for process in gateway.processes():
        with suppress(psutil.Error):
            process.kill()
    assert (project / ".mcp.json").exists() and (library / ".mcp.json").exists()
    assert git(project, "status", "--short") == "?? begun\n"
    gateway.start().replies(mail)
    assert (listing(project), listing(library)) == before
    assert (project / ".git/info/exclude").read_text() == excludes
    assert git(project, "ls-files", "-v", "key") == "H key\n"


@only_claude
def test_a_worktrees_turn_hides_no_file_of_the_checkout_and_leaves_nothing(agent):
    worktree = agent.bench.home / "threads/1/worktree"
    git(agent.project, "worktree", "add", "-qb", "mailgate/1", str(worktree))
    write(agent.project / ".mcp.json", "{}")
    before = listing(agent.project)
    status = f"git -C {agent.project} status --short"
    results = agent.run(
        agent.outside(status),
        agent.sh("touch new; git add -A; git status --short"),
        workdir=worktree,
        checkout=agent.project,
        commands=frozenset({status}),
    )
    assert [result.strip() for result in results] == ["?? .mcp.json", "A  new"]
    assert listing(agent.project) == before
