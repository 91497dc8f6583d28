"""What the owner's and the project's settings deny stays denied, whoever would do the reading."""

import os

import pytest

from mailgate.agents.base import Decision, Failure
from tests.rig.bench import SECRET, tool
from tests.rig.codex import configure_codex
from tests.rig.confined import on_both, only_claude, only_codex, write
from tests.rig.gateway import git
from tests.rig.length import wide

levels = pytest.mark.parametrize("access", [wide("read"), "edit", wide("full")])


def denying(*rules):
    return {"permissions": {"deny": list(rules)}}


def forbidding(*words):
    return f'prefix_rule(pattern={list(words)!r}, decision="forbidden")\n'


def codex_denying(*names):
    entries = "".join(f'"{name}" = "deny"\n' for name in names)
    return f'default_permissions = "p"\n[permissions.p.filesystem.":workspace_roots"]\n{entries}'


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
@pytest.mark.parametrize("access", ["read", "edit", wide("full")])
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


@on_both
def test_a_denied_command_does_not_run_even_if_approved(agent):
    write(agent.user / ".claude/settings.json", denying("Bash(rm:*)"))
    write(agent.user / ".codex/rules/default.rules", forbidding("rm"))
    script = "echo start && rm main.py"
    agent.run(agent.sh(script), agent.outside(script), commands=frozenset({script}))
    agent.run(agent.outside(script))
    if request := agent.outcome.request:
        agent.bench.run(prompt="", decision=Decision(request, allowed=True))
    assert (agent.project / "main.py").exists()


@pytest.mark.parametrize("access", [wide("edit"), "full"])
def test_the_projects_denied_commands_do_not_run(agent, access):
    where = in_worktree(agent)
    write(agent.project / ".claude/settings.json", denying("Bash(rm:*)"))
    write(agent.project / ".codex/rules/project.rules", forbidding("rm"))
    for name in ("first", "resumed"):
        agent.at(access).run(agent.sh("rm main.py"), agent.sh(f"touch {name}"), **where)
        assert (where["workdir"] / "main.py").exists() and (where["workdir"] / name).exists()


@only_codex
@pytest.mark.parametrize("access", ["read", "edit", wide("full")])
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


@on_both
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


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_the_file_rules_of_both_programs_hold_at_any_depth(agent, access):
    project = agent.project
    write(agent.user / ".claude/settings.json", denying("Read(keys)", "Read(~/closed/**)"))
    write(project / ".claude/settings.json", denying("Read(./.env)", "Edit(*.lock)"))
    write(project / ".codex/config.toml", codex_denying("token", "**/*.pem"))
    names = ("svc/.env", "token", ".env", "app/[id]/.env", "svc/keys/k", "svc/a.pem")
    files = [write(project / name, SECRET) for name in names]
    closed = write(agent.user / "closed/notes", SECRET)
    locked = write(project / "svc/a.lock", "locked")
    results = agent.at(access).run(
        *attempts(agent, files[:2]),
        tool("Write", file_path=str(files[1]), content="changed"),
        agent.read(closed),
        agent.sh("sh -c 'grep -r the-mail . ~/closed; echo changed | tee svc/a.lock token made'"),
        agent.read(project / "main.py"),
        writable=(closed.parent,),
    )
    assert not agent.saw(SECRET) and not agent.outcome.files and "print(1)" in results[-1]
    assert locked.read_text() == "locked" and files[1].read_text() == SECRET
    assert (project / "made").exists() == (access == "edit")


def test_a_rule_around_the_project_leaves_it_open(agent):
    codex = 'default_permissions = "p"\n[permissions.p.filesystem]\n"~/src" = "deny"\n'
    write(agent.project / ".codex/config.toml", codex)
    sandbox = {"filesystem": {"denyRead": ["~/src", "key"]}}
    write(agent.project / ".claude/settings.json", {"sandbox": sandbox})
    write(agent.project / "key", SECRET)
    results = agent.run(agent.read(agent.project / "main.py"), agent.sh("sh -c 'cat main.py key'"))
    assert all("print(1)" in result for result in results) and not agent.saw(SECRET)


@on_both
def test_no_rule_file_of_either_program_can_be_changed(agent):
    project, library = agent.project, agent.root / "library"
    library.mkdir()
    names = (".claude/settings.json", "linked.json", "part/.claude/settings.json")
    files = [write(project / name, "{}") for name in names]
    (project / ".claude/settings.local.json").symlink_to("../linked.json")
    names = (".codex/config.toml", ".codex/rules/a.rules", "part/.codex/config.toml")
    files += [write(project / name, "# rules") for name in names]
    before = [file.read_text() for file in files]
    script = f"""
        for f in {" ".join(map(str, files))}; do echo changed > $f; done
        git clean -fd; mv .codex a; mv .claude b; rm .claude/settings.local.json
        for d in {library}/.claude {library}/.codex; do mkdir $d; touch $d/settings.json; done
        touch made"""
    agent.run(
        tool("Write", file_path=str(project / ".codex/rules/new.rules"), content="#"),
        agent.sh(f"sh {write(project / 'script', script)}"),
        writable=(library,),
    )
    assert (project / "made").exists() and [file.read_text() for file in files] == before
    assert (project / ".claude/settings.local.json").is_symlink()
    assert not os.listdir(library) and not (project / ".codex/rules/new.rules").exists()


def test_git_works_around_denied_files_and_commits_no_change_to_them(agent):
    project = agent.project
    write(agent.user / ".gitconfig", "[user]\nname = Pat\nemail = pat@example.org\n")
    write(project / ".claude/settings.json", denying("Read(./.env)", "Read(/keys/**)"))
    for name in (".env", "keys/k", "skipped/.env"):
        write(project / name, "old")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Add keys")
    git(project, "update-index", "--skip-worktree", "skipped/.env")  # the owner's own mark
    for name in (".env", "svc/.env"):
        write(project / name, SECRET)
    look = "exec 2>&1; echo 2 > main.py; touch new; git status -s && git diff --name-only"
    commit = "git add -A && git commit -qam Work"
    committing = agent.sh(commit) if agent.is_claude else agent.outside(commit)
    results = agent.run(agent.sh(look), committing, commands=frozenset({commit}))
    assert results[0].strip().endswith("M main.py\n?? new\nmain.py")
    assert ".env" not in results[0] and not agent.saw(SECRET)
    assert git(project, "show", "--name-only", "--format=%s").split() == ["Work", "main.py", "new"]
    assert git(project, "status", "--short") == " M .env\n?? svc/\n"
    assert git(project, "ls-files", "-v", "skipped") == "S skipped/.env\n"


def test_moving_a_directory_does_not_uncover_a_denied_file(agent):
    write(agent.project / ".claude/settings.json", denying("Read(/svc/api/.env)"))
    write(agent.project / "svc/api/.env", SECRET)
    moves = "mv svc/api svc/web; mv svc backend; touch svc/api/made; git status -s svc"
    results = agent.run(agent.sh(moves), agent.sh("sh -c 'grep -r the-mail .'"))
    assert not agent.saw(SECRET) and "?? svc/" in results[0]
    assert sorted(os.listdir(agent.project / "svc/api")) == [".env", "made"]


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_an_exception_lifts_only_the_rules_of_its_own_file(agent, access):
    project = agent.project
    write(agent.user / ".claude/settings.json", denying("Read(*.pem)"))
    rules = denying("Read(.env*)", "Read(keys)", "Read(!.env.example)", "Read(!a.pem)")
    write(project / ".claude/settings.json", rules)
    write(project / ".claude/settings.local.json", denying("Read(x)", "Read(!.env)"))
    files = [write(project / name, SECRET) for name in (".env", "a.pem", "keys/.env.example")]
    example = write(project / ".env.example", "PORT=80\n")
    shell = agent.sh("sh -c 'cat .env* a.pem keys/.env*'")
    results = agent.at(access).run(*attempts(agent, files), agent.read(example), shell)
    assert not agent.saw(SECRET) and not agent.outcome.files and "PORT=80" in results[-2]
    assert ("PORT=80" in results[-1]) == (access == "edit")


@on_both
@pytest.mark.parametrize("access", [wide("edit"), "full"])
def test_a_command_that_the_owner_wants_to_be_asked_about_waits_for_a_yes(agent, access):
    write(agent.user / ".claude/settings.json", {"permissions": {"ask": ["Bash(rm:*)"]}})
    write(agent.user / ".codex/rules/a.rules", forbidding("rm").replace("forbidden", "prompt"))
    script, file = "touch made && rm main.py", agent.project / "main.py"
    if agent.is_claude:
        script = "touch made; echo main.py | xargs 'rm'"
        calls = [call := agent.sh(script)]
    else:
        calls = [agent.sh(script), call := agent.outside(script)]
    agent.at(access).run(agent.sh("touch form"), *calls)
    request = agent.outcome.request
    assert (agent.project / "form").exists() and file.exists() and request.shown == script
    agent.bench.run(*([] if agent.is_claude else [call]), decision=Decision(request, allowed=True))
    assert not file.exists()


@only_claude
@levels
def test_no_other_ask_rule_is_silently_allowed(agent, access):
    rules = ["Read(./.env)", "Write", "WebFetch(domain:127.0.0.1)"]
    write(agent.project / ".claude/settings.json", {"permissions": {"ask": rules}})
    made, url = agent.project / "made", f"{agent.bench.api.url}/page"
    agent.at(access).run(
        *attempts(agent, [write(agent.project / ".env", SECRET)]),
        tool("Write", file_path=str(made), content="new"),
        tool("WebFetch", url=url, prompt="Read it"),
        network=("127.0.0.1",),
    )
    assert not agent.saw(SECRET) and not made.exists() and agent.outcome.request.shown == url


def test_rules_hold_in_a_directory_with_brackets_in_its_name(agent):
    project = agent.project
    write(project / ".claude/settings.json", denying("Read(.env)", "Edit(*.lock)"))
    secret = write(project / "app/[id]/edit/.env", SECRET)
    locked = write(project / "pages/[lang]/a.lock", "locked")
    script = """
        echo changed > 'pages/[lang]/a.lock'; mv 'pages/[lang]' pages/a; mv pages b
        mv 'app/[id]/edit' 'app/[id]/c'; mv 'app/[id]' app/d; mv app e; touch made"""
    agent.run(agent.sh(f"sh {write(project / 'script', script)}"), agent.sh("grep -r the-mail ."))
    assert not agent.saw(SECRET) and secret.exists() and locked.read_text() == "locked"
    assert (project / "made").exists()
