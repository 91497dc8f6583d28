"""What the owner's and the project's settings deny stays denied, whoever would do the reading."""

import os

import pytest

from mailgate.agents.base import Decision, Failure
from tests.rig.bench import SECRET, tool
from tests.rig.codex import configure_codex
from tests.rig.confined import only_claude, only_codex, write
from tests.rig.gateway import git

levels = pytest.mark.parametrize("access", ["read", "edit", "full"])


def denying(*rules):
    return {"permissions": {"deny": list(rules)}}


def forbidding(*words):
    return f'prefix_rule(pattern={list(words)!r}, decision="forbidden")\n'


def in_worktree(agent):
    worktree = agent.bench.home / "threads/1/worktree"
    git(agent.project, "worktree", "add", "-qb", "mailgate/1", str(worktree))
    return {"workdir": worktree, "checkout": agent.project}


def attempts(agent, files):
    """Every way to read these files."""
    calls = [call for f in files for call in (agent.read(f), agent.gateways("attach", path=f))]
    calls += [agent.gateways("git_diff"), agent.sh(f"cat {' '.join(map(str, files))}")]
    if agent.is_claude:
        return [*calls, tool("Grep", pattern="the-mail", output_mode="content")]
    return [*calls, tool("search_files", texts=["the-mail"])]


@only_claude
@levels
def test_claudes_read_rules_hold(agent, access):
    project = agent.project
    write(agent.user / ".claude/settings.json", denying("Read(./.env)", "Read(~/src/app/*.pem)"))
    write(project / ".claude/settings.json", denying("Read(/keys/**)", "Read(!.env)", "Bash(", ""))
    write(project / ".claude/settings.local.json", denying("Read(**/id_[a-r]*)"))
    names = (".env", "a.pem", "keys/deep/k", "sub/id_rsa")
    files = [write(project / name, SECRET) for name in names]
    (project / "link").symlink_to(".env")
    write(project / "main.py", "allowed\n")
    if access != "full":  # where Claude Code loads the file itself
        write(project / "CLAUDE.md", "See @.env")
    results = agent.at(access).run(*attempts(agent, [*files, project / "link"]))
    assert not agent.saw(SECRET) and not agent.outcome.files and "+allowed" in results[-3]


@only_claude
@levels
def test_the_checkouts_uncommitted_rules_hold_in_a_worktree(agent, access):
    where = in_worktree(agent)
    rules = denying("Read(/.env)", "Read(~/src/app/key)", "Bash(git log:*)")
    write(agent.project / ".claude/settings.local.json", rules)
    files = [write(where["workdir"] / name, SECRET) for name in (".env", "key")]
    results = agent.at(access).run(*attempts(agent, files), agent.gateways("git_log"), **where)
    assert not agent.saw(SECRET) and not agent.outcome.files and "denied" in results[-1]


def test_a_denied_command_does_not_run_even_if_approved(agent):
    write(agent.user / ".claude/settings.json", denying("Bash(rm:*)"))
    write(agent.user / ".codex/rules/default.rules", forbidding("rm"))
    script = "echo start && rm main.py"
    agent.run(agent.sh(script), agent.outside(script), commands=frozenset({script}))
    agent.run(agent.outside(script))
    if request := agent.outcome.request:
        agent.bench.run(prompt="", decision=Decision(request, allowed=True))
    assert (agent.project / "main.py").exists()


@pytest.mark.parametrize("access", ["edit", "full"])
def test_the_projects_denied_commands_do_not_run(agent, access):
    where = in_worktree(agent)
    write(agent.project / ".claude/settings.json", denying("Bash(rm:*)"))
    write(agent.project / ".codex/rules/project.rules", forbidding("rm"))
    for name in ("first", "resumed"):
        agent.at(access).run(agent.sh("rm main.py"), agent.sh(f"touch {name}"), **where)
        assert (where["workdir"] / "main.py").exists() and (where["workdir"] / name).exists()


@only_codex
@levels
def test_codexs_deny_entries_hold(agent, access):
    project = agent.project
    base = {"filesystem": {":root": "read", "~/src/app/keys": "deny", "~/absent": "deny"}}
    own = {"extends": "base", "filesystem": {":workspace_roots": {"**/*.env": "deny"}}}
    profiles = {"permissions": {"base": base, "own": own}, "default_permissions": "own"}
    configure_codex(agent.bench.environment, agent.bench.api.url, **profiles)
    write(project / ".codex/config.toml", f'[permissions.own.filesystem]\n"{project}/c" = "deny"')
    files = [write(project / name, SECRET) for name in ("sub/a.env", "keys/k", "c")]
    script = f"cat {' '.join(map(str, files))}; touch ~/approved"
    top = os.listdir("/")
    agent.at(access).run(
        *attempts(agent, files),
        agent.outside(script),
        agent.sh("touch made ~/made; git add made"),
        commands=frozenset({script}),
    )
    assert not agent.saw(SECRET) and not agent.outcome.files
    assert (agent.user / "approved").exists() == (project / "made").exists() == (access != "read")
    assert os.listdir("/") == top  # Codex puts placeholders at the top of what is writable
    assert (agent.user / "made").exists() == (access == "full")
    assert git(project, "ls-files", "made") == ("made\n" if access == "full" else "")


def test_rules_that_cannot_be_read_run_nothing(agent):
    write(agent.project / ".claude/settings.json", '{"permissions": {"deny": ["Read(.env)",]}}')
    write(agent.user / ".codex/rules/default.rules", "prefix_rule(")
    with pytest.raises(Failure, match="rules") as caught:
        agent.bench.run("Hello")
    named = caught.value.cause + caught.value.detail
    assert ("settings.json" if agent.is_claude else "default.rules") in named
    assert not agent.bench.api.requests


@only_claude
def test_a_fault_elsewhere_in_the_settings_keeps_the_rules(agent):
    text = '\ufeff{"model": 3, "permissions": {"deny": [7, "Read(.env)"]}}'
    write(agent.project / ".claude/settings.json", text)
    write(agent.project / ".claude/settings.local.json", "")
    agent.at("read").run(agent.read(write(agent.project / ".env", SECRET)))
    assert not agent.saw(SECRET)
