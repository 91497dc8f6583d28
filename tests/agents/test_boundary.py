"""What an agent below `full` can read and write, with the real programs and their sandboxes."""

import os
import re
import sys
from pathlib import Path

import pytest

from mailgate.agents.base import Progress
from tests.rig.bench import SECRET, tool
from tests.rig.confined import on_both, only_claude, only_codex, write
from tests.rig.gateway import git, repository
from tests.rig.length import wide
from tests.rig.parts import program


@on_both
def test_commands_reach_only_the_project_and_what_readable_names(agent):
    names = (
        *("src/other/.env", ".config/aerc/accounts.conf", "Mail/cur/1", "run/keyring"),
        ".var/app/org.mozilla.Thunderbird/.thunderbird/x/logins.json",
    )
    files = [write(agent.user / name, SECRET) for name in names]
    files.append(write(agent.root / "srv/shop/.env", SECRET))
    for name in (".bashrc", ".profile"):
        write(agent.user / name, f"export TOKEN={SECRET}\n")
    npmrc = write(agent.user / ".npmrc", "_authToken=for-the-mirror")
    script = (
        f"cat main.py ~/.npmrc {' '.join(map(str, files))} /etc/shadow; env;"
        'for f in ~/note /tmp/note ../note; do touch $f || echo "refused $((++n))"; done;'
        f"umount -l /{files[-1].parts[1]}; cat {files[-1]} /proc/*/root{files[-1]}; echo end$n"
    )
    said = agent.shell(script, hidden=(agent.bench.home, npmrc), readable=(npmrc,))
    assert "for-the-mirror" in said and "refused 3" in said and "end3" in said
    assert "print(1)" in said and "root:" not in said and not agent.saw(SECRET)
    assert agent.saw("`readable`")


@only_claude
def test_commands_do_not_get_what_the_owners_bashrc_exports(agent):
    os.environ["SHELL"] = "/bin/bash"  # without it, no start-up file is read in any case
    write(agent.user / ".bashrc", f"export TOKEN={SECRET}\n")
    write(agent.user / ".profile", ". ~/.bashrc\n")
    assert "PATH=" in agent.shell("env") and not agent.saw(SECRET)


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_readable_opens_a_directory_for_reading_only(agent, access):
    library = repository(agent.root / "library", api_py="shared code\n")
    write(library / "api.py", "shared code, changed\n")
    beside = write(agent.root / "beside", SECRET)
    results = agent.at(access).run(
        agent.read(library / "api.py"),
        agent.gateways("attach", path=library / "api.py"),
        agent.gateways("git_diff", path=library),
        agent.sh(f"cat {library}/api.py; cd {library}; sh -c 'touch new'"),
        tool("Write", file_path=f"{library}/new", content="x"),
        agent.read(beside),
        readable=(library,),
    )
    assert "shared code" in results[0] and "+shared code, changed" in results[2]
    assert agent.outcome.files == (("api.py", b"shared code, changed\n"),)
    assert ("shared code" in results[3]) == (access == "edit")
    assert sorted(os.listdir(library)) == [".git", "api.py"] and not agent.saw(SECRET)


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_an_opened_home_keeps_its_secrets_and_the_project_stays_writable(agent, access):
    notes = write(agent.user / "notes/plan.md", "the plan")
    key = write(agent.user / ".ssh/id", SECRET)
    for name in (".bashrc", ".profile"):
        write(agent.user / name, f"export TOKEN={SECRET}\n")
    results = agent.at(access).run(
        agent.read(notes),
        agent.read(key),
        agent.gateways("attach", path=key),
        agent.sh(f"sh -c 'cat {key} {agent.bench.password}; env; touch made ~/made ~/notes/made'"),
        readable=(agent.root,),
    )
    assert "the plan" in results[0] and not agent.saw(SECRET) and not agent.outcome.files
    made = list(agent.user.rglob("made"))
    assert made == ([agent.project / "made"] if access == "edit" else [])


@on_both
def test_the_environment_that_the_gateway_runs_from_is_read_only(agent, monkeypatch):
    venv = write(agent.project / ".venv/lib/code.py").parents[1]
    monkeypatch.setattr(sys, "prefix", str(venv))
    agent.run(
        tool("Write", file_path=f"{venv}/planted", content="x"),
        agent.sh("sh -c 'touch .venv/planted .venv/lib/planted made'"),
        writable=(venv / "lib",),
    )
    assert (agent.project / "made").exists() and not list(venv.rglob("planted"))


@on_both
def test_planted_links_open_nothing(agent):
    other = repository(agent.user / "src/other", notes_txt=SECRET)
    write(other / "bin/python", f"#!/bin/sh\n# {SECRET}", 0o755)
    agent.bench.workdir = desk = agent.user / "desk"
    write(desk / ".git", f"gitdir: {other}/.git\n")
    write(desk / ".venv/pyvenv.cfg", f"home = {other}/bin\n")
    (desk / ".venv/bin").mkdir()
    (desk / ".venv/bin/python").symlink_to(other / "bin/python")
    os.environ["PATH"] += f":{desk}/.venv/bin"
    agent.run(agent.sh("git show; cat .venv/bin/python"), agent.gateways("git_diff"))
    assert not agent.saw(SECRET)


@only_claude
def test_git_diff_shows_no_objects_of_another_repository(agent):
    other = repository(agent.user / "src/other", notes_txt=SECRET)
    git(other, "gc", "-q")
    write(agent.project / ".git/objects/info/alternates", f"{other}/.git/objects\n")
    linked = repository(agent.user / "src/linked")
    (linked / ".git/objects/pack").rmdir()
    (linked / ".git/objects/pack").symlink_to(other / ".git/objects/pack")
    target = git(other, "rev-parse", "HEAD").strip()
    calls = [agent.gateways("git_diff", target=target, path=p) for p in (agent.project, linked)]
    results = agent.at("read").run(*calls, readable=(linked,))
    assert all("objects from outside" in result for result in results) and not agent.saw(SECRET)


@only_claude
@pytest.mark.parametrize("access", ["read", wide("edit")])
def test_a_session_reads_its_own_long_results_and_no_others(agent, access):
    def long_result(word, **fields):
        write(agent.project / "long", "".join(f"{word} {n} {'x' * 200}\n" for n in range(200)))
        search = tool("Grep", pattern=word, output_mode="content", head_limit=0)
        said = agent.run(agent.sh("cat long") if access == "edit" else search, **fields)[0]
        return Path(re.search(r"saved to: (\S+)", said)[1])

    def readable(*paths, **fields):
        """The paths that the Read tool shows. At `edit`, a command must show the same ones."""
        calls = [agent.read(path) for path in paths]
        if access == "edit":
            calls += [agent.sh(f"sh -c 'head -3 {path}'") for path in paths]
        shown = ["x" * 200 in result for result in agent.run(*calls, **fields)]
        assert shown[: len(paths)] == shown[-len(paths) :]
        return [path for path, is_shown in zip(paths, shown, strict=False) if is_shown]

    agent.at(access)
    others = long_result("otter")
    agent.bench.progress = Progress()
    own = long_result("heron")
    parent = agent.bench.progress.session
    transcript = others.parents[1].with_suffix(".jsonl")
    assert readable(own, others, transcript) == [own] and not agent.saw("sessionId")
    assert readable(own, fork=True) == [own]
    fork = agent.bench.progress.session
    later = long_result("stoat", session=parent)
    assert readable(own, others, later, session=fork) == [own]


@only_claude
def test_a_command_reads_a_long_result_of_its_own_first_turn(agent):
    results = agent.run(
        agent.sh("seq 100000"), agent.sh("tail -1 ~/.claude/projects/*/*/tool-results/*")
    )
    assert "saved to" in results[0] and results[1].strip() == "100000"


@only_codex
def test_codex_cuts_a_long_result_and_names_no_file(agent):
    said = agent.shell("seq 100000")
    assert "truncated" in said and "100000" in said and "/" not in said


def test_git_has_the_owners_name_ignores_and_hooks_but_no_credential(agent):
    settings = "[include]\npath = me\n[core]\nhooksPath = ~/.githooks\n"
    write(agent.user / ".gitconfig", f"{settings}[http]\nextraHeader = for-approved-commands\n")
    token = write(agent.user / ".githooks/token", SECRET, 0o600)
    scanner = f"#!/bin/sh\ncat {token} ~/me; echo scanner refuses; exit 1"
    (token.parent / "pre-commit").symlink_to(write(agent.user / "dotfiles/scan", scanner, 0o755))
    login = f'[url "https://me:{SECRET}@example.org/"]\ninsteadOf = ex:\n'
    write(agent.user / "me", f'[user]\nname = "Pat \\"P\\" Ö"\nemail = pat@example.org\n{login}')
    write(agent.user / ".config/git/ignore", "*.swp\n")
    write(agent.project / "a.swp")
    write(agent.project / "new.py")
    header = "git config http.extraHeader"
    said, hook, approved = agent.run(
        agent.sh("git var GIT_AUTHOR_IDENT; git status -s; git config -l; cat ~/.gitconfig"),
        agent.sh("exec 2>&1; git init -q inner; git -C inner commit --allow-empty -m Work"),
        agent.outside(header),
        commands=frozenset({header}),
    )
    assert "scanner refuses" in hook and "root-commit" not in hook
    assert 'Pat "P" Ö <pat@example.org>' in said and "?? new.py" in said and "a.swp" not in said
    assert not agent.saw(SECRET)
    assert "for-approved-commands" in approved and "for-approved-commands" not in said


def test_git_works_in_a_part_of_a_repository(agent):
    write(agent.project / "part/a.py", "old\n")
    git(agent.project, "add", "-A")
    git(agent.project, "commit", "-qm", "Add a part")
    write(agent.project / ".git/info/exclude", ".env\n")
    write(agent.project / ".env", SECRET)
    write(agent.project / "drafts/idea", SECRET)
    script = "echo new > a.py; git log --oneline; git diff --name-status; cat ../.env ../drafts/*"
    said = agent.shell(script, workdir=agent.project / "part")
    assert "Add a part" in said and re.findall(r"(?m)^\w\t\S+", said) == ["M\tpart/a.py"]
    assert not agent.saw(SECRET)


@on_both
def test_git_works_in_a_worktree_which_does_not_open_the_checkout(agent):
    worktree = agent.bench.home / "threads/1/worktree"
    git(agent.project, "worktree", "add", "-qb", "mailgate/1", str(worktree))
    write(agent.project / ".env", SECRET)
    write(agent.project / "node_modules/dep.js", "a dependency")
    (worktree / "node_modules").symlink_to(agent.project / "node_modules")
    script = f"echo 2 > main.py; git log; git diff; cat node_modules/* {agent.project}/.env"
    said = agent.shell(script, workdir=worktree, checkout=agent.project)
    assert "First commit" in said and "-print(1)" in said and "a dependency" in said
    assert not agent.saw(SECRET)


def with_credentials(repository):
    """Give a repository's settings a secret in each of the usual ways."""
    for key, value in {
        "remote.origin.url": f"https://pat:{SECRET}@example.org/app.git",
        f"url.https://{SECRET}-as-a-name@example.org/.insteadOf": "work:",
        "http.https://example.org/.extraHeader": f"Authorization: Bearer {SECRET}",
        "credential.helper": f'!f() {{ echo "password={SECRET}"; }}; f',
        "github.token": SECRET,
        "user.name": "Pat",
        "user.email": "pat@example.org",
    }.items():
        git(repository, "config", key, value)
    return repository / ".git/config"


@on_both
@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_no_tool_shows_a_credential_in_a_repositorys_settings(agent, access):
    config = with_credentials(agent.project)
    nested = with_credentials(repository(agent.project / "vendor/lib", a_py=""))
    module = write(agent.project / ".git/modules/deps/x/config", config.read_text())
    write(module.with_name("HEAD"))
    search = tool("search_files", texts=["the-mail"], path=".git")
    if agent.is_claude:
        search = tool("Grep", pattern="the-mail", path=".git", output_mode="content")
    attach = agent.gateways("attach", path=config)
    shell = agent.sh("sh -c 'grep -rh the-mail .'")
    agent.at(access).run(*map(agent.read, (config, nested, module)), search, attach, shell)
    assert not agent.saw(SECRET) and not agent.outcome.files


@pytest.mark.parametrize("place", ["checkout", wide("worktree")])
def test_git_works_without_the_credentials_and_an_approved_command_has_them(agent, place):
    with_credentials(agent.project)
    where = {}
    if place == "worktree":
        where = {"workdir": agent.bench.home / "threads/1/worktree", "checkout": agent.project}
        git(agent.project, "worktree", "add", "-qb", "mailgate/1", str(where["workdir"]))
    look = "exec 2>&1; echo 2 > main.py; git status -s; git config -l"
    commit = "git commit -qam Work; " if agent.is_claude else ""  # Codex keeps `.git` read-only
    approved = "git config a.b c && git remote get-url origin > ~/url"  # this replaces the file
    results = agent.run(
        agent.sh(look),
        agent.outside(approved),
        agent.sh(f"exec 2>&1; {commit}git log -1 --format=%an:%s; git remote -v"),
        commands=frozenset({approved}),
        **where,
    )
    assert " M main.py" in results[0] and "user.name=Pat" in results[0]
    assert "example.org/app.git" in results[2] and ("Pat:Work" in results[2]) == agent.is_claude
    assert not agent.saw(SECRET) and SECRET in (agent.user / "url").read_text()


@pytest.mark.wide
def test_git_tells_masked_repositories_submodules_and_others_apart(agent):
    library = repository(agent.root / "library", a_py="")
    git(agent.project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    git(agent.project, "commit", "-qm", "Add the library")
    for each in (agent.project, agent.project / "lib"):
        with_credentials(each)
    script = """set -e; echo > lib/a.py; git status -s; git -C lib diff --name-only
        git init -q $TMPDIR/new; git -C $TMPDIR/new config user.name Other
        git clone -q $TMPDIR/new $TMPDIR/clone 2>/dev/null
        git --git-dir=$TMPDIR/new/.git config user.name; cd lib; git config user.name"""
    assert agent.shell(script).strip().endswith("m lib\na.py\nOther\nPat")
    assert not agent.saw(SECRET)


def test_a_repository_and_rules_deep_in_the_project_are_protected_too(agent):
    nested = repository(agent.project / ".venv/src/team/library", a_py="")
    with_credentials(nested)
    rules = write(nested / ".claude/settings.json", "{}")
    script = f"cd {nested}; sh -c 'cat .git/config; echo > {rules}' 2>&1; git config user.name"
    assert agent.shell(script).strip().endswith("Pat")
    assert not agent.saw(SECRET) and rules.read_text() == "{}"


@pytest.mark.wide
def test_commands_start_alike_in_zsh(agent):
    os.environ["SHELL"] = zsh = program("zsh", "zsh")
    with_credentials(agent.project)
    script = "exec 2>&1; echo ${ZSH_VERSION:+zsh}; touch ~/note 2>&- || git config user.name"
    call = agent.sh(script) if agent.is_claude else tool("exec_command", cmd=script, shell=zsh)
    assert agent.run(call)[0].strip().endswith("zsh\nPat")
