"""Edits: the diff in the answer, writers taking turns, worktrees and /merge."""

import re
import shutil

import psutil
import pytest

from tests.rig.gateway import TYPIST, attached, git, kind, repository, text, tool, until
from tests.rig.length import wide
from tests.rig.parts import program

BUGGY = "def add(a, b):\n    return a - b\n"


@pytest.fixture
def app(gateway, tmp_path):
    program("bwrap", "bubblewrap")
    path = repository(tmp_path / "app", calc_py=BUGGY, notes_txt="notes\n", _gitignore=".env\n")
    projects = {
        "app": {"path": str(path)},
        "trees": {"path": str(path), "worktree": True, "setup": "echo prepared > .env"},
    }
    gateway.configure(projects=projects, agents={"coder": {"access": "edit"}, "sh": TYPIST}).start()
    return path


def bash(command):
    return tool("Bash", command=command)


def patch_of(answer):
    (patch,) = (data for name, data in attached(answer).items() if name.endswith(".patch"))
    return patch


def test_a_bug_is_fixed_tested_and_its_diff_mailed_without_approval(gateway, app, tmp_path):
    (app / "notes.txt").write_text("my own unfinished work\n")
    (app / "draft.txt").write_text("my own new file\n")
    before = shutil.copytree(app, tmp_path / "before")
    objects = git(app, "count-objects")
    file = str(app / "calc.py")
    script = tool("Read", file_path=file)
    script += tool("Edit", file_path=file, old_string="a - b", new_string="a + b")
    script += bash("printf 'caf\\351\\r\\n' > latin.txt; echo 'import calc' > test_calc.py")
    script += bash("python3 -Bc 'import calc; assert calc.add(2, 3) == 5; print(\"passed\")'")
    answer = gateway.ask("coder.app", script)
    assert kind(answer) == "answer" and text(answer).startswith("result: passed")
    assert "3 files changed" in text(answer) and "+    return a + b" in text(answer)
    assert b"my own" not in patch_of(answer)
    (tmp_path / "turn.patch").write_bytes(patch_of(answer))
    git(before, "apply", tmp_path / "turn.patch")
    for name in ("calc.py", "latin.txt", "test_calc.py"):
        assert (before / name).read_bytes() == (app / name).read_bytes()
    assert git(app, "count-objects") == objects and not git(app, "diff", "--cached")

    long = gateway.ask(answer, bash("seq 1000 > long.txt"))
    assert "+999" not in text(long) and b"+999" in patch_of(long) and b"calc" not in patch_of(long)


def test_the_gateways_git_runs_nothing_that_an_agent_planted(gateway, app, tmp_path):
    evil = f"touch {tmp_path}/planted"
    git(app, "config", "filter.mine.clean", "sh ./clean.sh")
    git(app, "config", "core.hooksPath", ".husky")
    git(app, "config", "core.fsmonitor", "sh ./clean.sh")
    plant = (
        f"echo '{evil}' > clean.sh; echo '* filter=mine' > .gitattributes; mkdir .husky;"
        f"printf '#!/bin/sh\\n{evil}' > .husky/post-index-change; chmod +x .husky/*;"
        "git init -q nested; cd nested; echo a > a; echo '* filter=x' > .gitattributes;"
        "git add .; git -c user.name=a -c user.email=a@example.org commit -qm a;"
        f"git config filter.x.clean '{evil}'; git config core.fsmonitor '{evil}'; echo b > a;"
        "cd ..; git add nested; git init -q other; echo more >> notes.txt"
    )
    answer = gateway.ask("coder.app", bash(plant))
    assert "+more" in text(answer) and "nested/ (" in text(answer) and "other/ (" in text(answer)
    gateway.ask(answer, bash("echo c > nested/a") + tool("mcp__mail__git_diff"))
    assert not (tmp_path / "planted").exists()
    git(app, "status")
    assert (tmp_path / "planted").exists()  # so the trap was a real one


def test_writers_in_one_directory_take_turns_and_readers_do_not_wait(gateway, app):
    first = gateway.send("sh.app", "$ touch begun; until [ -e go ]; do sleep .05; done")
    until((app / "begun").exists)
    second = gateway.send("sh.app", "$ echo second > second.txt")
    assert kind(gateway.ask("opus.app", "!!say reading")) == "answer"
    assert "Waiting: 1" in gateway.run("status").stdout
    (app / "go").touch()
    assert b"second" not in patch_of(gateway.replies(first)[0])
    assert b"begun" not in patch_of(gateway.replies(second)[0])


def test_two_worktrees_edit_one_file_and_the_second_merge_reports_the_conflict(gateway, app):
    mails = [gateway.send("coder.trees", bash(f"echo {n} > calc.py; cat .env")) for n in "12"]
    one, two = (gateway.replies(mail)[0] for mail in mails)
    assert text(one).startswith("result: prepared") and (app / "calc.py").read_text() == BUGGY
    assert "+2" in text(gateway.ask("opus", tool("mcp__mail__git_diff"), answering=two))

    (app / "notes.txt").write_text("unfinished\n")
    assert "uncommitted work in: notes.txt" in text(gateway.ask(one, "/merge"))
    git(app, "commit", "-qam", "Finish the notes")
    assert "Merged" in text(gateway.ask(one, "/merge"))
    assert "nothing to merge" in text(gateway.ask(one, "/merge"))
    state = git(app, "for-each-ref")
    conflict = gateway.ask(two, "/merge")
    assert kind(conflict) == "failure" and "conflicts with main in: calc.py" in text(conflict)
    assert (app / "calc.py").read_text() == "1\n" and not git(app, "status", "--short")
    assert git(app, "for-each-ref") == state

    as_agent = "git -c user.name=coder -c user.email=coder@example.org"
    resolve = f"{as_agent} commit -qam two; {as_agent} merge main; echo 12 > calc.py;"
    gateway.ask(conflict, bash(f"{resolve} {as_agent} commit -qam both"))
    assert "Merged" in text(gateway.ask(two, "/merge"))
    assert (app / "calc.py").read_text() == "12\n" and not git(app, "status", "--short")


def test_a_worktree_agent_commits_but_cannot_move_the_owners_refs(gateway, app):
    git(app, "branch", "mine")
    (app / "notes.txt").write_text("stashed\n")
    git(app, "stash")
    git(app, "pack-refs", "--all")
    (gateway.user / ".config/git").mkdir(parents=True)
    (gateway.user / ".config/git/ignore").write_text("*.private\n")
    (gateway.user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    refs = git(app, "show-ref").splitlines()
    script = bash("echo > new.txt; echo > a.private; git add -A && git commit -qm New")
    script += bash("git update-ref refs/heads/main HEAD; git branch -D mine; git tag v1")
    script += bash("true; git stash pop") + bash("sh -c 'git $0 clear' stash")
    answer = gateway.ask(
        "coder.trees", script + bash("git show --name-only --format=%s; git status")
    )
    assert text(answer).startswith("result: New\n\nnew.txt\nOn branch") and "clean" in text(answer)
    assert [line for line in git(app, "show-ref").splitlines() if "mailgate/" not in line] == refs
    assert git(app, "stash", "list") and b"stashed" not in patch_of(answer)


def test_what_setup_made_is_not_merged(gateway, app):
    setup = "echo TOKEN > local.cfg; echo lock >> notes.txt; echo a > stub; ln -s / link"
    gateway.configure(projects={"trees": {"path": str(app), "worktree": True, "setup": setup}})
    assert "nothing to merge" in text(gateway.ask(gateway.ask("sh.trees", "Look"), "/merge"))
    answer = gateway.ask("sh.trees", "$ echo b >> stub; echo > calc.py")
    gateway.ask(answer, "/merge")
    assert git(app, "show", "--name-only", "--format=").split() == ["calc.py", "stub"]

    commit = "git add -A; git -c user.name=coder -c user.email=coder@example.org commit -qm All"
    answer = gateway.ask(answer, f"$ cat notes.txt local.cfg > seen; {commit}")
    gateway.ask(answer, "/merge")
    assert git(app, "log", "-2", "--name-only", "--format=").split() == ["seen", "calc.py", "stub"]
    assert (app / "seen").read_text() == "notes\nlock\nTOKEN\n"
    assert text(gateway.ask("sh", "$ cat local.cfg", answering=answer)).startswith("TOKEN")


def test_a_home_that_has_moved_can_still_merge(gateway, app, tmp_path):
    answer = gateway.ask("sh.trees", "$ echo moved > calc.py")
    gateway.stop()
    gateway.env["MAILGATE_HOME"] = str(gateway.home.rename(tmp_path / "moved"))
    assert "Merged" in text(gateway.start().ask(answer, "/merge"))
    assert (app / "calc.py").read_text() == "moved\n"
    assert "prunable" not in git(app, "worktree", "list")


def test_a_merge_does_not_overwrite_an_ignored_file(gateway, app):
    (app / ".env").write_text("mine\n")
    answer = gateway.ask("sh.trees", "$ echo > .gitignore")
    assert "overwrite uncommitted files: .env" in text(gateway.ask(answer, "/merge"))
    assert (app / ".env").read_text() == "mine\n"
    assert "no branch of its own" in text(gateway.ask("coder.app", "/merge"))


def test_a_failing_setup_is_reported_and_tried_again(gateway, app, tmp_path):
    project = {"path": str(app), "worktree": True, "setup": f"cat {tmp_path}/needed"}
    failure = gateway.configure(projects={"trees": project}).ask("sh.trees", "$ echo ready")
    assert "`setup` command" in text(failure) and "No such file" in text(failure)
    (tmp_path / "needed").touch()
    assert text(gateway.ask(failure, "/retry")).startswith("ready")


def test_old_files_and_merged_worktrees_go_and_unmerged_work_stays(gateway, app):
    merged, unmerged = (gateway.ask("sh.trees", f"$ echo > {name}") for name in "ab")
    gateway.ask(merged, "/merge")
    mail = gateway.compose("cat", "a large file")
    mail.add_attachment(bytes(400_000), "application", "octet-stream", filename="large.bin")
    answer = gateway.replies(gateway.submit(mail))[0]
    gateway.stop()
    assert list(gateway.home.glob("spool/*")) and len(list(gateway.home.glob("threads/*"))) == 3

    gateway.age(days=31).start()
    (kept,) = until(lambda: len(left := list(gateway.home.glob("threads/*"))) == 1 and left)
    assert (kept / "worktree/b").exists() and not list(gateway.home.glob("spool/*"))
    assert git(app, "worktree", "list").count("\n") == 2
    assert "large.bin (no longer kept)" in text(gateway.ask(answer, "and now?"))
    assert text(gateway.ask(merged, "$ ls a")).startswith("a\n")
    assert "Merged" in text(gateway.ask(unmerged, "/merge"))


def test_a_killed_claude_leaves_nothing_of_its_sandbox(gateway, app):
    mail = gateway.send("coder.app", bash("sleep 310"))
    gateway.wait_for_process("sleep 310")
    assert (app / ".bashrc").exists()
    assert "(nothing)" in text(gateway.ask("opus.app", tool("mcp__mail__git_diff")))
    psutil.Process(gateway.process.pid).children()[0].kill()
    assert not attached(gateway.replies(mail)[0])
    assert not git(app, "status", "--short", "--untracked-files=all")


def test_a_project_that_is_part_of_a_repository_has_git_in_its_worktree(gateway, app):
    (app / "part").mkdir()
    (app / "part/a.txt").write_text("a\n")
    git(app, "add", "-A")
    git(app, "commit", "-qm", "Add a part")
    gateway.configure(projects={"part": {"path": str(app / "part"), "worktree": True}})
    answer = gateway.ask("coder.part", bash("echo b > a.txt; git status --short -uno"))
    assert "M a.txt" in text(answer) and "Merged" in text(gateway.ask(answer, "/merge"))
    assert (app / "part/a.txt").read_text() == "b\n"


def test_a_merge_lands_on_the_branch_that_the_thread_began_from(gateway, app):
    answers = [gateway.ask("sh.trees", f"$ echo > {name}") for name in "ab"]
    old = next(gateway.home.glob("threads/*/worktree/b")).parent
    old.with_name("branch.json").unlink(missing_ok=True)
    git(old, "branch", "-m", f"mailgate/{old.parent.name}")
    git(app, "switch", "-qc", "unrelated")
    (app / "notes.txt").write_text("unfinished\n")
    for answer in answers:  # the second worktree is as the first release made them
        assert " on main" in text(gateway.ask(answer, "/merge"))
    assert {"a", "b"} <= set(git(app, "ls-tree", "--name-only", "main").split())
    assert git(app, "status", "--short") == " M notes.txt\n" and not (app / "a").exists()


def test_an_agent_that_switches_branch_is_put_back_on_its_own(gateway, app):
    git(app, "switch", "-qc", "feature/login")
    git(app, "commit", "-q", "--allow-empty", "-m", "Begin the login")
    git(app, "switch", "-q", "main")
    answer = gateway.ask("coder.trees", bash("git switch feature/login && echo > login.py"))
    assert "had checked out feature/login" in text(answer)
    git(app, "switch", "-q", "feature/login")
    assert "Merged" in text(gateway.ask(answer, "/merge"))
    assert "login.py" in git(app, "ls-tree", "main")


KILLING_GIT = """#!/bin/sh
# Kills the gateway once, around the step of the merge that the file `step` names.
read -r when words < {step} 2>/dev/null && case "$*" in $words)
    rm {step}
    [ "$when" = after ] && /usr/bin/git "$@"
    [ "$when" = during ] && /usr/bin/git "$@" && git read-tree HEAD && : > "$GIT_DIR/index.lock"
    kill -9 $PPID; exit 1
esac
exec /usr/bin/git "$@"
"""


@pytest.mark.parametrize(
    "step",
    [
        "during read-tree -m*",
        wide("after read-tree -m*"),
        "after update-ref -m*",
        wide("before diff-tree -r -z --numstat*"),
    ],
)
def test_a_merge_that_is_killed_lands_once_and_says_so(gateway, app, tmp_path, step):
    answer = gateway.ask("sh.trees", "$ echo new > calc.py; mkdir d; echo > d/a; rm notes.txt")
    git(app, "commit", "-q", "--allow-empty", "-m", "The owner's own")
    (tmp_path / "bin/git").write_text(KILLING_GIT.format(step=tmp_path / "step"))
    (tmp_path / "bin/git").chmod(0o755)
    (tmp_path / "step").write_text(step + "\n")
    mail = gateway.send(answer, "/merge")
    gateway.process.wait(60)
    gateway.kill()
    (reply,) = gateway.start().replies(mail)
    assert "Merged" in text(reply) and "3 files changed" in text(reply)
    assert not git(app, "status", "--short") and (app / "calc.py").read_text() == "new\n"
    assert git(app, "rev-list", "--count", "main") == "4\n"
    assert "nothing to merge" in text(gateway.ask(answer, "/merge"))


def test_only_the_commands_that_apply_are_offered(gateway, app):
    def offered(mail):
        page = mail.get_body(("html",)).get_content()
        return " ".join(re.findall(r"\?body=%2F(\w+)", page))

    idle = gateway.ask("sh.trees", "Do nothing.")
    changed = gateway.ask(idle, "$ echo new > calc.py")
    later = gateway.ask(changed, "As you said.")
    assert (offered(idle), offered(later)) == ("", "diff merge discard")
    assert offered(changed) == "diff merge discard undo"
    assert offered(gateway.ask(later, "/diff")) == "merge discard"
    assert "/merge" not in text(idle) and re.search("Reply with .*/merge", text(later))
    merged = gateway.ask(later, "/merge")
    assert "\n- calc.py +1 −" in text(merged) and not offered(gateway.ask(merged, "It has landed."))
