"""The manual's config examples are valid, its links lead somewhere, and nothing is left out."""

import re
import tomllib

import pytest
import tomli_w
from typer.main import get_command

from mailgate.cli.main import app
from mailgate.config.local import Local
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.settings import Agent, Budget, Live, Project, Settings
from mailgate.config.triggers import Trigger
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


def test_every_page_key_and_command_is_in_the_manual():
    assert [name for name in PAGES if f"docs/{name}" not in TEXTS["README.md"]] == ["README.md"]
    manual = "".join(TEXTS.values())
    tables = (Settings, Budget, Live, Agent, Project, Local, Mailbox, Sender, Trigger)
    keys = [field.alias or key for table in tables for key, field in table.model_fields.items()]
    assert [key for key in keys if not re.search(rf"[`.\[\n]{key}[`.\] ]", manual)] == []
    commands = get_command(app).commands
    assert [name for name in commands if f"mailgate {name}" not in TEXTS["commands.md"]] == []
