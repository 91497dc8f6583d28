"""`mailgate agents` and `mailgate projects`, and editing the config under them."""

import random
import re
import tomllib
from pathlib import Path

import pytest

from mailgate.config.edit import rewritten
from tests.rig.gateway import MAILGATE, text
from tests.rig.parts import ROOT
from tests.rig.terminal import Terminal

CONFIG = """\
# Mine.
[local]

[agents.Opus]
model = "opus"  # the best

# About cat.
[agents.cat]
backend = "command"
command = ["cat"]

# About groups.
[groups]
all = [
  "opus",  # first
  "CAT",
]
pets = ["cat"]
"""
CHANGED = """\
# Mine.
[local]

[agents.Opus]
model = "sonnet"  # the best
role = "Say \\"why\\"."

# About cat.

[agents.new]
access = "edit"

# About groups.
[groups]
all = [
  "opus",  # first
]
"""


def test_changes_keep_comments_and_line_ends(gateway):
    mark, end = "\ufeff", "\r\n"
    (file := gateway.home / "config.toml").write_bytes((mark + CONFIG.replace("\n", end)).encode())
    for arguments in (
        ("add", "NEW", "--access", "Edit"),
        ("change", "OPUS", "--model", "sonnet", "--role", 'Say "why".'),
        ("remove", "Cat"),
    ):
        assert gateway.run("agents", *arguments).returncode == 0
    assert file.read_bytes().decode() == mark + CHANGED.replace("\n", end)


def test_what_would_not_work_is_refused_and_changes_nothing(gateway):
    (file := gateway.home / "config.toml").write_text(CONFIG)
    gateway.run("next", "--as", "desk")
    for line, status, words in (
        ("agents add oPus", 1, "exists"),
        ("agents add ALL", 1, "a group"),
        ("agents add Desk", 1, "live session"),
        ("agents add a.b", 2, "cannot hold a dot"),
        ("agents add cursor --backend acp --command agent", 1, "cannot enforce"),
        ("agents add new --backend clod", 1, "config.toml: agents.new.backend: there is no back"),
        ("agents remove nobody", 1, "Known: Opus, cat"),
        ("projects add app nowhere", 2, "not a directory"),
        ("projects add app", 2, "all of"),
    ):
        done = gateway.run(*line.split())
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert file.read_text() == CONFIG


def test_what_a_schedule_names_is_not_removed(gateway):
    schedule = {"cron": "0 9 * * *", "agent": "Opus.App", "prompt": "News?"}
    gateway.configure(projects={"app": {"path": str(gateway.user)}}, schedules={"news": schedule})
    for line in ("agents remove opus", "projects remove app"):
        done = gateway.run(*line.split())
        assert done.returncode == 1 and "[schedules.news] uses" in done.stderr


def test_a_level_that_cannot_be_enforced_is_never_passed_in_silence(gateway):
    agent = {"backend": "acp", "command": ["agent"], "access": "full"}
    done = gateway.configure(agents={"cursor": agent}).run(
        "agents", "change", "cursor", "--access", "edit"
    )
    assert done.returncode == 1 and "cannot enforce" in done.stderr
    done = gateway.configure(agents={"cursor": agent | {"access": "edit"}}).run("agents")
    assert done.returncode == 1 and "cursor@" in done.stdout and "cannot enforce" in done.stderr


def test_a_running_gateway_follows(gateway, tmp_path):
    (app := tmp_path / "src" / "my app").mkdir(parents=True)
    gateway.start()
    both = [
        gateway.spawn("agents", "add", "where", "--backend", "command", "--command", "pwd"),
        gateway.spawn("projects", "add", "App", cwd=app),
    ]
    assert [process.wait(60) for process in both] == [0, 0]
    assert text(gateway.ask("where.app", "?")).startswith(str(app))
    assert gateway.run("projects").stdout == f"app  {app}\n"
    assert re.search(r"^where@mailgate.internal +command$", gateway.run("agents").stdout, re.M)
    assert gateway.run("agents", "--vcard").stdout.count("BEGIN:VCARD") == 3
    assert gateway.run("projects", "remove", "app").returncode == 0
    with gateway.smtp() as smtp:
        smtp.mail(gateway.owner)
        assert smtp.rcpt(gateway.address("where.app"))[0] == 550


LAYOUTS = (
    CONFIG,
    (ROOT / "config/local.example.toml").read_text(),
    '# a\nagents = { a = { model = "x" }, b = {} }  # b\n[local]',
    '[agents]\n# a\na.model = "x"\na.role = "y"\nb = { model = "y" }\n# b\n[local]\n',
    '[agents.a]\nrole = """\n# t\n[x]\n"""\n# a\n[local]\n# b\n[agents.b]\n# c\n[agents.b.env]\n',
)


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
def test_any_run_of_changes_gives_the_data_asked_for(layout):
    chance = random.Random(4)
    for _ in range(15):
        written = layout
        for number in range(6):
            agents = (data := tomllib.loads(written)).setdefault("agents", {})
            name, action = chance.choice([*agents, f"n{number}"]), chance.random()
            if name in agents and action < 0.3:
                del agents[name]
            else:
                key, value = chance.choice(
                    [("role", '# é\n"[x]"\\'), ("env", {"A.B": "1"}), ("command", ["a", "b"])]
                )
                agents.setdefault(name, {})[key] = value
            written = rewritten(written, data, Path("config.toml"))
            assert tomllib.loads(written).get("agents", {}) == agents
        above_headings = re.findall(r"^# .{,60}\n(?=\[(?:groups|local)\])", layout, re.M)
        assert all(comment in written for comment in above_headings), written


def test_a_new_project_is_offered_its_registries_and_gets_them_only_by_a_yes(gateway, tmp_path):
    (file := gateway.home / "config.toml").write_text(CONFIG)
    for name in ("pyproject.toml", "web/package.json", ".cache/go.mod"):
        (tmp_path / "app" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "app" / name).touch()
    hosts = ["pypi.org", "files.pythonhosted.org", "registry.npmjs.org"]

    def network(name):
        return tomllib.loads(file.read_text())["projects"][name].get("network")

    said = gateway.run("projects", "add", "one", tmp_path / "app").stdout
    assert network("one") is None
    gateway.run(*said.rpartition(": mailgate ")[2].split())
    assert network("one") == hosts

    command = [*MAILGATE, "projects", "add", "two", tmp_path / "app"]
    with Terminal(command, gateway.env, tmp_path) as terminal:
        terminal.expect("Allow these hosts?")
        terminal.press("yes\n")
        assert terminal.process.wait(60) == 0
    assert network("two") == hosts
