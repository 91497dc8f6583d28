"""From a forwarded bug report to a pull request, by mail alone, with the real claude and gh."""

import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.live.test_review import html_only
from tests.rig.confined import write
from tests.rig.forge import TOKEN, Forge
from tests.rig.gateway import git, kind, repository, text, tool
from tests.rig.length import wide
from tests.rig.parts import program

BROKEN = 'def row(cells):\n    return ",".join(cells)\n'
TEST = """from export import row

assert row(["Smith, J.", "7"]) == '"Smith, J.",7', "a comma splits the cell"
print("1 passed")
"""
# The registry is on loopback, which the sandbox's proxy would otherwise be skipped for.
INSTALL = "mkdir -p vendor && cd vendor && xargs curl -fsSO --noproxy '' < ../requirements.txt\n"
RUN_TESTS = "PYTHONPATH=vendor python3 -B test_export.py"
PLAN = """## Quote commas in the export

1. Install `quoting` from **requirements.txt**.
2. Run the test, and see it fail.
3. Pass each cell through `quote`.
"""


@pytest.fixture
def registry(tmp_path):
    """The address of the project's one dependency."""
    code = "def quote(cell):\n    return f'\"{cell}\"' if ',' in cell else cell\n"
    directory = write(tmp_path / "registry/quoting.py", code).parent
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://localhost:{server.server_port}/quoting.py"
        server.shutdown()


@pytest.fixture
def app(gateway, registry):
    """A checkout in which the owner has staged, unstaged and untracked work."""
    files = {"export_py": BROKEN, "install_sh": INSTALL, "requirements_txt": registry + "\n"}
    path = repository(gateway.user / "app", README_md="App\n", _gitignore="vendor/\n", **files)
    write(path / "README.md", "App, staged\n")
    git(path, "add", "README.md")
    write(path / "README.md", "App, half rewritten\n")
    write(path / "notes.txt", "Not for the team\n")
    return path


def scripted_model(api):
    """What the model does for each prompt. The mails themselves hold no directive."""

    def edit(old, new):
        return tool("Edit", file_path="export.py", old_string=old, new_string=new)

    install, run_tests = tool("Bash", command="sh install.sh"), tool("Bash", command=RUN_TESTS)
    read = tool("Read", file_path="export.py")

    def script(prompt):
        if comment := re.search(r"(?s)#(\d+).*Say why", prompt):
            why = edit("    return", "    # A comma would split its cell.\n    return")
            return f"{read}{why}{run_tests}!!say #{comment[1]} done: Added a **comment**."
        if "Go on" in prompt:
            fix = edit("def row", "from quoting import quote\n\n\ndef row")
            fix += edit("join(cells)", "join(map(quote, cells))")
            title = tool("mcp__mail__set_title", title="Quote commas in the export")
            return f"{read}{fix}{run_tests}{title}!!say Cells with a comma are now quoted."
        if "let the sandbox reach" in prompt:
            test = tool("Write", file_path="test_export.py", content=TEST)
            return f"{install}{test}{run_tests}!!say The new test shows the bug."
        plan_file = re.search(r"/\S*/plans/\S*\.md", json.dumps(api.requests[-1].body))
        plan = tool("Write", file_path=plan_file and plan_file[0], content=PLAN)
        return tool("EnterPlanMode") + read + plan + tool("ExitPlanMode") + install

    return script


@pytest.mark.parametrize("worktree", [False, wide(True)])
def test_a_forwarded_bug_report_becomes_a_pull_request(gateway, api, app, tmp_path, worktree):
    program("bwrap", "bubblewrap")
    api.script = scripted_model(api)
    project = {"path": str(app), "worktree": worktree}
    gateway.configure(agents={"coder": {"access": "edit"}}, projects={"app": project})
    owners_work = git(app, "diff", "--cached"), git(app, "diff", "README.md")

    with Forge(tmp_path / "forge", app, gateway.user) as forge:
        mail = gateway.compose("coder.app", "Fix this. Plan first.", "Fwd: CSV export is broken")
        report = "Names with a comma end up in two columns."
        mail.add_attachment(gateway.compose(gateway.owner, report, From="customer@example.net"))
        (plan,) = gateway.start().replies(gateway.submit(mail))
        assert api.requests[0].mentions(report)
        assert kind(plan) == "approval" and "<li" in plan.get_body(("html",)).get_content()
        assert "Run the test, and see it fail." in text(plan) and "Changed" not in text(plan)

        host = gateway.ask(plan, "yes")
        assert kind(host) == "approval" and "`localhost`" in text(host).splitlines()[0]

        failing = gateway.ask(host, "yes")
        assert "✓ Ran: sh install.sh" in text(failing) and f"✗ FAILED: {RUN_TESTS}" in text(failing)
        assert "a comma splits the cell" in text(gateway.ask(failing, "/log"))

        passing = gateway.ask(failing, "Go on.")
        assert f"✓ Ran: {RUN_TESTS}" in text(passing) and "✗" not in text(passing)
        assert "mcp__" not in text(passing)

        comment = html_only(gateway, passing, "", {r"map\(quote": "Say why."})
        (outcome,) = gateway.replies(gateway.submit(comment))
        assert "resolved in export.py" in text(outcome) and f"✓ Ran: {RUN_TESTS}" in text(outcome)

        opened = gateway.ask(outcome, "/pr")
        (request,) = forge.pulls
        assert request["html_url"] in text(opened)

    branch = "mailgate/csv-export-is-broken"
    assert (request["head"]["ref"], request["base"]["ref"]) == (branch, "main")
    assert request["title"] == "Quote commas in the export"
    assert forge.git("diff", "--name-only", "main", branch).split() == [
        "export.py",
        "test_export.py",
    ]
    pushed = forge.git("show", f"{branch}:export.py")
    assert '# A comma would split its cell.\n    return ",".join(map(quote, cells))' in pushed
    assert (git(app, "diff", "--cached"), git(app, "diff", "README.md")) == owners_work
    assert (app / "notes.txt").exists() and git(app, "branch", "--show-current") == "main\n"
    assert (app / "export.py").read_text() == (BROKEN if worktree else pushed)
    assert TOKEN not in str(api.requests)
