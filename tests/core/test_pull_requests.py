"""`/pr`, against a real bare repository and the real `gh`."""

import shutil

import pytest

from mailgate.gateway.api.threads import listed
from mailgate.gateway.work.actions import merge
from mailgate.workspace import remote
from tests.core.repositories import LINES, call, checkout_state, workspace
from tests.rig.forge import TOKEN
from tests.rig.gateway import git, kind, text
from tests.rig.length import wide

BRANCH = "mailgate/work"


def proposed(forge, branch=BRANCH):
    return forge.git("diff", "--name-only", f"main...{branch}").split()


@pytest.mark.parametrize("project", ["trees", wide("app")])
def test_pr_opens_a_pull_request_and_a_second_one_updates_it(world, app, forge, project):
    assert "nothing to propose" in text(world.ask(world.ask(f"coder.{project}", "Hello"), "/pr"))
    main = forge.git("rev-parse", "main")
    answer = world.ask(f"coder.{project}", "$ echo 1 > c; echo KEY > .env", subject="Add c")
    assert "/pr" in text(answer)
    before = checkout_state(app)
    opened = world.ask(answer, "/pr")
    (request,) = forge.pulls
    assert request["html_url"] in text(opened) and checkout_state(app) == before
    assert (request["title"], request["base"]["ref"]) == ("Add c", "main")
    assert proposed(forge, "mailgate/add-c") == ["c"]
    request["title"] = "Edited on the website"
    assert "up to date" in text(world.ask(answer, "/pr")) and "website" in request["title"]

    world.ask(answer, "$ echo 2 > c; rm b.txt")
    call(world, "set_title", title="Add c,\nand drop b")
    assert "Updated" in text(world.ask(answer, "/pr"))
    assert forge.pulls == [request] and request["title"] == "Add c, and drop b"
    log = forge.git("log", "--format=%an: %s", "main..mailgate/add-c")
    assert log == "Owner: Add c, and drop b\nOwner: Add c\n"
    assert forge.git("rev-parse", "main") == main
    assert next(listed(world.client, 1)).state == f"pull request {request['html_url']}"


@pytest.mark.skipif(not shutil.which("glab"), reason="glab is not installed; Debian 12 has none")
def test_pr_opens_and_updates_a_merge_request_with_glab(world, app, forge):
    forge.become_gitlab(app.with_name("user"))
    answer = world.ask("coder.trees", "$ echo > c")
    assert "Opened" in text(world.ask(answer, "/pr"))
    call(world, "set_title", title="Add c")
    assert "Updated" in text(world.ask(answer, "/pr"))
    assert [(each["head"]["ref"], each["title"]) for each in forge.pulls] == [(BRANCH, "Add c")]


def test_pr_from_the_checkout_holds_nothing_of_the_owners(world, app, forge):
    (app / "unpushed").write_text("mine\n")
    git(app, "add", "-A")
    git(app, "commit", "-qm", "Unpushed")
    (app / "a.txt").write_text(LINES.replace("line 1\n", "mine\n"))
    (app / "draft").write_text("mine\n")
    world.ask("coder.app", "$ echo > of-another-thread")
    answer = world.ask("coder.app", "$ sed -i 's/line 20/fixed/' a.txt; echo KEY > id_rsa")
    assert "Left out, as no diff has shown it: id_rsa" in text(world.ask(answer, "/pr"))
    assert proposed(forge) == ["a.txt"]
    assert forge.git("show", f"{BRANCH}:a.txt") == LINES.replace("line 20", "fixed")

    refused = world.ask(world.ask(answer, "$ echo more >> draft"), "/pr")
    assert "not pushed, in: draft" in text(refused) and proposed(forge) == ["a.txt"]


def test_pr_pushes_to_the_open_pull_request_of_its_target_but_never_to_main(world, app, forge):
    for branch in ("login", "release"):
        forge.push_as_teammate(branch, **{branch: "1\n"})
    shared, _ = forge.open("login"), forge.open("main", "release")
    main = forge.git("rev-parse", "main", "release")
    for target in ("login", "release", "main"):
        mail = world.send("coder.trees", f"/branch {target}\n$ echo {target} > c")
        _, answer = world.replies(mail)
        forge.push_as_teammate("login", login=f"{target}\n")
        reply = world.ask(answer, "/pr")
        assert (shared["html_url"] in text(reply)) == (target == "login")
    assert proposed(forge, "login") == ["c", "login"]
    assert [each["base"]["ref"] for each in forge.pulls[2:]] == ["release", "main"]
    assert forge.git("rev-parse", "main", "release") == main


def test_pr_never_forces(world, app, forge):
    forge.git("config", "receive.denyNonFastForwards", "true")
    answer = world.ask("coder.trees", "$ echo 1 > c; git add c; git commit -qm One")
    forge.push_as_teammate(BRANCH, taken="meanwhile\n")
    world.ask(answer, "/pr")
    branch = f"{BRANCH}-2"
    assert proposed(forge) == ["taken"] and proposed(forge, branch) == ["c"]

    forge.push_as_teammate(branch, d="theirs\n")
    world.ask(answer, "$ echo 2 > c; git commit -qam Two --amend")
    assert "others have pushed" in text(world.ask(answer, "/pr"))
    world.ask(answer, "/undo")
    assert "Updated" in text(world.ask(answer, "/pr")) and proposed(forge, branch) == ["d"]

    world.ask(answer, "$ echo ours > d")
    assert "conflict with this work in: d" in text(world.ask(answer, "/pr"))
    world.ask(answer, f"$ git add d; git commit -qm D; git merge -q -X ours origin/{branch}")
    assert "Updated" in text(world.ask(answer, "/pr"))
    assert forge.git("show", f"{branch}:d") == "ours\n" and len(forge.pulls) == 1


@pytest.mark.parametrize("project", ["trees", wide("app")])
def test_nothing_that_an_agent_wrote_decides_what_runs_or_where(world, app, forge, project):
    other, ran = app.with_name("other.git"), app.with_name("ran")
    git(app, "clone", "-q", "--bare", ".", other)
    git(app, "config", "include.path", "../shared.config")
    hook = f"{app}/.git/hooks/pre-push"
    plant = [
        f"git config remote.origin.pushurl {other}",
        "git config remote.origin.push +HEAD:refs/heads/main",
        f"git config -f {app}/shared.config credential.helper '!touch {ran}'",
        f"git config url.{other}.insteadOf http://github.localhost/team/app.git",
        f"printf '#!/bin/sh\\ntouch {ran}' > {hook}; chmod +x {hook}",
        f"cp {hook} {app}/.git/hooks/reference-transaction",
    ]
    answer = world.ask(f"coder.{project}", "$ echo > c; " + "; ".join(plant))
    world.ask(answer, f"$ git remote set-url origin {other}")
    call(world, "git_fetch")
    reply = world.ask(answer, "/pr")
    assert "c" in proposed(forge) and len(forge.pulls) == 1 and not ran.exists()
    assert "remote.origin.pushurl" in text(reply) and BRANCH not in git(other, "branch")
    git(app, "push", "-q", "origin", "HEAD:refs/heads/mine")
    assert ran.exists() and "mine" in git(other, "branch")  # so the traps were real ones


def test_the_owner_can_change_the_remote_between_turns(world, app, forge):
    git(app, "remote", "remove", "origin")
    answer = world.ask("coder.trees", "$ echo > c")
    assert "/pr" not in text(answer) and "has no remote" in text(world.ask(answer, "/pr"))
    git(app, "remote", "add", "origin", "../forge/team/app.git")
    assert "on your remote's website" in text(world.ask(answer, "/pr"))
    assert proposed(forge) == ["c"] and not forge.pulls


def test_a_shallow_clone_is_pushed_with_its_own_ssh_command(world, app, forge):
    forge.push_as_teammate("main", new_txt="1\n")
    clone, ssh = app.with_name("clone"), app.with_name("ssh")
    git(app, "clone", "-q", "--depth=1", f"file://{forge.bare}", clone)
    ssh.write_text('#!/bin/sh\nfor command; do :; done; exec sh -c "$command"\n')
    ssh.chmod(0o755)
    git(clone, "config", "core.sshCommand", ssh)
    git(clone, "remote", "set-url", "origin", f"git@localhost:{forge.bare}")
    world.configure(projects={"trees": {"path": str(clone), "worktree": True}})
    forge.push_as_teammate("main", new_txt="2\n")
    world.ask(world.ask("coder.trees", "$ grep 2 new.txt > c"), "/pr")
    assert proposed(forge) == ["c"]
    git(clone, "fsck")


def test_a_failure_gives_its_cause_and_a_later_pr_goes_through(world, app, forge, monkeypatch):
    answer = world.ask("coder.trees", "$ echo > c")

    def fails(cause):
        reply = world.ask(answer, "/pr")
        assert kind(reply) == "failure" and cause in text(reply) and TOKEN not in text(reply)
        assert (workspace(world).place / "c").exists()

    login = app.with_name("user") / ".git-credentials"
    right = login.read_text()
    login.write_text(right.replace(TOKEN, "expired"))
    fails("Authentication failed")
    login.write_text(right)
    hook = forge.bare / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho Commits must be signed; exit 1\n")
    hook.chmod(0o755)
    fails("Commits must be signed")
    hook.unlink()
    forge.refusal = 403
    fails("Resource not accessible")
    forge.refusal = None
    assert "Opened" in text(world.ask(answer, "/pr"))
    assert forge.git("rev-list", "--count", f"main..{BRANCH}") == "1\n"
    forge.go_offline()
    fails("onnect")


def test_a_server_that_never_answers_is_given_up():
    with pytest.raises(remote.GitError, match="no answer within"):
        remote.Login().run(["sh", "-c", "sleep 300 & wait"], seconds=0.1)


def test_without_gh_it_pushes_and_gives_the_address_of_the_form(world, app, forge, monkeypatch):
    config = app.with_name("user") / ".gitconfig"
    config.write_text(
        config.read_text() + f'[url "{forge.bare}"]\ninsteadOf = git@github.com:t/a\n'
    )
    git(app, "remote", "set-url", "origin", "git@github.com:t/a")
    answer = world.ask("coder.trees", "$ echo > c")
    (programs := app.with_name("bin")).mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    assert f"https://github.com/t/a/compare/main...{BRANCH}" in text(world.ask(answer, "/pr"))
    assert proposed(forge) == ["c"]


def test_pr_asks_before_it_publishes_what_no_diff_has_shown(world, app, forge):
    script = "$ echo KEY > id_rsa; git add .; git commit -qm Key; git rm -q id_rsa; echo > c"
    refused = world.ask(world.ask("coder.trees", script), "/pr")
    assert "id_rsa" in text(refused) and BRANCH not in forge.git("branch")
    assert "Opened" in text(world.ask(refused, "/pr anyway"))
    assert "Updated" in text(world.ask(world.ask(refused, "$ echo > d"), "/pr"))


def test_pr_asks_before_it_publishes_the_owners_unpushed_commits(world, app, forge):
    git(app, "commit", "-qm", "Not ready", "--allow-empty")
    refused = world.ask(world.ask("coder.trees", "$ echo > c; echo KEY > id_rsa"), "/pr")
    assert "Not ready" in text(refused) and "id_rsa" in text(refused)
    assert BRANCH not in forge.git("branch")
    assert "Opened" in text(world.ask(refused, "/pr anyway"))
    assert "Updated" in text(world.ask(world.ask(refused, "$ echo > d"), "/pr"))


@pytest.mark.parametrize("most", [merge.FILES_IN_THREAD, 0], ids=["thread", "child"])
def test_merge_asks_before_it_commits_what_no_diff_has_shown(world, app, monkeypatch, most):
    monkeypatch.setattr(merge, "FILES_IN_THREAD", most)
    before = checkout_state(app)
    refused = world.ask(world.ask("coder.trees", "$ echo KEY > prod.env; echo > c"), "/merge")
    assert "prod.env" in text(refused) and checkout_state(app) == before
    assert "Merged" in text(world.ask(refused, "/merge anyway"))
    assert "Merged" in text(world.ask(world.ask(refused, "$ echo > d"), "/merge"))
    assert {"prod.env", "c", "d"} <= set(git(app, "ls-files").split())


def test_the_pull_request_of_a_fork_is_not_called_a_fork(world, forge):
    answer = world.ask("coder.trees", "$ echo fixed > a.txt", subject="Fix the export")
    world.ask(world.ask(answer, "/fork"), "/pr")
    (request,) = forge.pulls
    assert request["title"] == "Fix the export"
    assert request["head"]["ref"] == "mailgate/fix-the-export-2"


@pytest.mark.parametrize(("old", "new"), [("fix", "fix/login"), wide("fix/login", "fix")])
def test_a_deleted_branch_does_not_stand_in_the_way_of_a_fetch(world, app, forge, old, new):
    world.ask("coder.trees", "Hello")
    forge.push_as_teammate(old, c_txt="c")
    call(world, "git_fetch")
    forge.git("branch", "-D", old)
    forge.push_as_teammate(new, d_txt="d")
    call(world, "git_fetch")
    assert git(app, "show", f"origin/{new}:d.txt") == "d"


def test_a_fork_in_the_checkout_has_the_work_up_to_its_answer(world, app):
    answer = world.ask("coder.app", "$ echo fixed > a.txt")
    world.ask(answer, "$ echo later > b.txt")
    own = world.ask(world.ask(answer, "/fork"), "$ echo forked > c.txt")
    shown = text(world.ask(own, "/diff"))
    assert "fixed" in shown and "forked" in shown and "later" not in shown
    world.ask(own, "/undo")
    assert (app / "a.txt").read_text() == "fixed\n" and not (app / "c.txt").exists()
