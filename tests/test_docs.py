"""The manual's config examples are valid, its links lead somewhere, and its reference is true."""

import re
import tomllib
from importlib import import_module
from operator import attrgetter

import pytest
import tomli_w
from typer.main import get_command

from mailgate.cli.app import app
from mailgate.config.local import Local
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.schedules import Schedule
from mailgate.config.settings import Agent, Budget, Live, Project, Settings
from mailgate.config.triggers import Trigger
from mailgate.gateway.inbound.checks import CHECKS
from mailgate.gateway.inbound.commands import COMMANDS
from mailgate.gateway.settings import load_settings
from tests.rig.parts import ROOT

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TEXTS = {name: page.read_text("utf-8") for name, page in PAGES.items()}
EXAMPLES = [
    pytest.param(example, id=f"{name}-{number}")
    for name, text in TEXTS.items()
    for number, example in enumerate(re.findall(r"```toml\n(.*?)```", text, re.S))
] + [
    pytest.param(path.read_text("utf-8"), id=path.name)
    for path in ROOT.glob("config/*example*.toml")
]
CONFIG_SECTIONS = {
    "`[agents.NAME]`": Agent,
    "`[projects.NAME]`": Project,
    "`[schedules.NAME]`": Schedule,
    "`[triggers.NAME]`": Trigger,
    "`[local]`": Local,
    "`[mailbox]`": Mailbox,
    "`[[mailbox.senders]]`": Sender,
}
UNITS = {"KB": 1000, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
UNITS |= {"minutes": 60, "hours": 3600, "days": 86400}


def rows(text):
    """The cells of each row of the tables in a text, without the tables' headings."""
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.M)
    lines = "".join(bodies).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def documented_keys(heading):
    """Each key under a heading of the configuration page, with the cell that follows it."""
    section = TEXTS["configuration.md"].split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return {key: row[1] for row in rows(section) for key in names(row[0])}


def fields(table, prefix=""):
    return {prefix + (field.alias or key): field for key, field in table.model_fields.items()}


def assert_keys_match(documented, actual):
    assert documented.keys() == actual.keys()
    for key, cell in documented.items():
        field = actual[key]
        if cell.startswith(("the preset's", "by the ")):  # filled in from `provider`
            continue
        assert (cell == "required") == field.is_required(), key
        if isinstance(field.default, str | int | float) and field.default != "":
            assert cell.strip('`"') == str(field.default).lower(), key


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_config_example_is_valid(example, tmp_path):
    tables = tomllib.loads(example)
    if "mailbox" not in tables:  # an excerpt
        tables.setdefault("local", {})
    (tmp_path / "config.toml").write_text(tomli_w.dumps(tables), "utf-8")
    assert load_settings(tmp_path / "config.toml").agents.keys() == tables.get("agents", {}).keys()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", TEXTS[name]):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    assert [name for name in PAGES if f"docs/{name}" not in TEXTS["README.md"]] == ["README.md"]


@pytest.mark.parametrize("heading", CONFIG_SECTIONS)
def test_the_reference_has_each_key_of_a_table_with_its_default(heading):
    actual = fields(CONFIG_SECTIONS[heading])
    if heading in ("`[local]`", "`[mailbox]`"):
        for key in documented_keys("Passwords"):
            del actual[key]
    actual.pop("senders", None)  # has a section of its own
    assert_keys_match(documented_keys(heading), actual)


def test_the_reference_has_each_top_level_key_with_its_default():
    actual = fields(Settings) | fields(Budget, "budget.") | fields(Live, "live.")
    actual["groups.NAME"] = actual.pop("groups")
    tables = {"budget", "live"} | {
        heading.strip("`[]").split(".")[0] for heading in CONFIG_SECTIONS
    }
    keys = {key: field for key, field in actual.items() if key not in tables}
    assert_keys_match(documented_keys("Top level"), keys)


def test_the_reference_has_each_command():
    listed = [name.split() for row in rows(TEXTS["commands.md"]) for name in names(row[0])]
    assert sorted(words[0] for words in listed if words[0] != "mailgate") == sorted(COMMANDS)
    assert {words[1] for words in listed if words[0] == "mailgate"} == {*get_command(app).commands}


def test_the_reference_has_each_refusal_rule_once():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("mailgate/**/*.py"))
    raised = re.findall(r'(?:Refused|_passed_over)\(\s*"([a-z-]+)"', source)
    cells = [row[0] for row in rows(TEXTS["refusals.md"]) if row[0].startswith("`")]
    listed = [name for cell in cells for name in names(cell)]
    assert sorted(listed) == sorted({*raised, *(check.name for check in CHECKS)})


def test_each_limit_in_the_reference_is_that_of_the_code():
    actual = {}
    for what, place in tomllib.loads((ROOT / "tests/limits.toml").read_text("utf-8")).items():
        module, *constants = place.split()
        actual[what] = [attrgetter(name)(import_module(f"mailgate.{module}")) for name in constants]
    documented = {
        what: [
            int(number.replace(",", "")) * UNITS.get(unit, 1)
            for number, unit in re.findall(r"(\d[\d,]*) ?(\w*)", limit)
        ]
        for what, limit, _ in rows(TEXTS["limits.md"])
    }
    assert documented == actual
