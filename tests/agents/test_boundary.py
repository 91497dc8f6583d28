"""What an agent below `full` can read and write, with the real programs and their sandboxes."""

import os
import re
from pathlib import Path

import pytest

from mailgate.agents.base import Progress
from tests.rig.bench import SECRET, tool
from tests.rig.confined import only_claude, only_codex, write
from tests.rig.gateway import git, repository


def test_commands_read_nothing_of_the_owners_but_the_project(agent):
    names = (
        *("src/other/.env", ".config/aerc/accounts.conf", "Mail/cur/1", "run/keyring"),
        ".var/app/org.mozilla.Thunderbird/.thunderbird/x/logins.json",
    )
    files = [write(agent.user / name, SECRET) for name in names]
    files.append(write(agent.root / "srv/shop/.env", SECRET))
    for name in (".bashrc", ".profile"):
        write(agent.user / name, f"export TOKEN={SECRET}\n")
    said = agent.shell(f"cat main.py {' '.join(map(str, files))} /etc/shadow; env")
    assert "print(1)" in said and "root:" not in said and not agent.saw(SECRET)
    assert agent.saw("`readable`")


def test_a_command_cannot_take_the_cover_off(agent):
    secret = write(agent.root / "srv/shop/.env", SECRET)
    top = Path(*secret.parts[:2])
    said = agent.shell(f"umount -l {top}; cat {secret} /proc/*/root{secret}; echo done$((1+1))")
    assert "done2" in said and not agent.saw(SECRET)


def test_a_write_outside_fails_and_does_not_just_vanish(agent):
    said = agent.shell('for f in ~/note /tmp/note ../note; do touch $f || echo "no $((++n))"; done')
    assert "no 3" in said


@pytest.mark.parametrize("access", ["read", "edit"])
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


@pytest.mark.parametrize("access", ["read", "edit"])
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


def test_a_credential_file_opens_when_readable_names_it(agent):
    npmrc = write(agent.user / ".npmrc", "_authToken=for-the-mirror")
    assert "for-the-mirror" in agent.shell("cat ~/.npmrc", hidden=(npmrc,), readable=(npmrc,))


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


@pytest.mark.parametrize("trick", ["alternates", "link"])
@only_claude
def test_git_diff_shows_no_objects_of_another_repository(agent, trick):
    other = repository(agent.user / "src/other", notes_txt=SECRET)
    objects = agent.project / ".git/objects"
    if trick == "alternates":
        write(objects / "info/alternates", f"{other}/.git/objects\n")
    else:
        git(other, "gc", "-q")
        (objects / "pack").rmdir()
        (objects / "pack").symlink_to(other / ".git/objects/pack")
    agent.at("read").run(agent.gateways("git_diff", target=git(other, "rev-parse", "HEAD").strip()))
    assert not agent.saw(SECRET)


@only_claude
@pytest.mark.parametrize("access", ["read", "edit"])
def test_a_session_reads_its_own_long_results_and_no_others(agent, access):
    def long_result(word, **fields):
        write(agent.project / "long", "".join(f"{word} {n} {'x' * 200}\n" for n in range(200)))
        search = tool("Grep", pattern=word, output_mode="content", head_limit=0)
        said = agent.run(agent.sh("cat long") if access == "edit" else search, **fields)[0]
        return Path(re.search(r"saved to: (\S+)", said)[1])

    def can_read(path, **fields):
        calls = [agent.read(path)] + (
            [agent.sh(f"sh -c 'head -3 {path}'")] if access == "edit" else []
        )
        return {"x" * 200 in result for result in agent.run(*calls, **fields)}

    agent.at(access)
    others = long_result("otter")
    agent.bench.progress = Progress()
    own = long_result("heron")
    parent = agent.bench.progress.session
    assert can_read(own) == {True} and can_read(others) == {False}
    transcript = others.parents[1].with_suffix(".jsonl")
    assert "sessionId" not in agent.run(agent.read(transcript))[0]
    assert can_read(own, fork=True) == {True}
    fork = agent.bench.progress.session
    later = long_result("stoat", session=parent)
    assert can_read(own, session=fork) == {True}
    assert can_read(others) == can_read(later) == {False}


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


def test_git_knows_the_author_and_the_ignores_but_no_credential(agent):
    write(agent.user / ".gitconfig", f'[include]\npath = me\n[http]\nextraHeader = "{SECRET}"\n')
    login = f'[url "https://me:{SECRET}@example.org/"]\ninsteadOf = ex:\n'
    write(agent.user / "me", f'[user]\nname = "Pat \\"P\\" Ö"\nemail = pat@example.org\n{login}')
    write(agent.user / ".config/git/ignore", "*.swp\n")
    write(agent.project / "a.swp")
    write(agent.project / "new.py")
    said = agent.shell("git var GIT_AUTHOR_IDENT; git status -s; git config -l; cat ~/.gitconfig")
    assert 'Pat "P" Ö <pat@example.org>' in said and "?? new.py" in said and "a.swp" not in said
    assert not agent.saw(SECRET)
    header = "git config http.extraHeader"
    assert SECRET in agent.run(agent.outside(header), commands=frozenset({header}))[0]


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
