"""What `serve` tells a newcomer, and moving the agents to another directory."""

import shlex
import tomllib

import pytest

from mailgate.cli import directions
from mailgate.config.base import ConfigError
from mailgate.config.defaults import DEFAULT_AGENTS, first_config
from mailgate.config.file import parse
from mailgate.config.home import Home
from mailgate.config.secrets import read_secret
from tests.rig.gateway import repository
from tests.rig.parts import ROOT


def workdirs(gateway):
    agents = tomllib.loads((gateway.home / "config.toml").read_text())["agents"]
    return {name: agent.get("workdir") for name, agent in agents.items()}


def test_one_command_moves_the_default_agents(gateway, tmp_path):
    old, new = repository(tmp_path / "old"), repository(tmp_path / "new")
    (gateway.home / "config.toml").write_text(first_config(old) + "\n[agents.mine]\n")
    assert "Not moved: mine" in gateway.run("agents", "move", str(new)).stdout
    moved = dict.fromkeys(DEFAULT_AGENTS, str(new)) | {"mine": None}
    assert workdirs(gateway) == moved
    assert "not a directory" in gateway.run("agents", "move", str(tmp_path / "none")).stderr
    assert "would get all of" in gateway.run("agents", "move", cwd=gateway.user).stderr
    gateway.run("agents", "move", "--agent", "Mine", cwd=old)
    assert workdirs(gateway) == moved | {"mine": str(old)}
    gateway.run("agents", "move", str(ROOT))
    assert (workdirs(gateway)["opus"], workdirs(gateway)["coder"]) == (str(ROOT), str(new))


def test_serve_in_another_repository_says_how_to_add_it(gateway, tmp_path):
    old, new = repository(tmp_path / "old"), repository(tmp_path / "My App.js")
    gateway.configure(agents={"opus": {"workdir": str(old)}}).start(cwd=new)
    for said in (gateway.log, gateway.run("serve", cwd=new).stdout):
        assert f"Working in {old}: opus" in said and f"agents move '{new}'" in said
    advice = next(line for line in said.splitlines() if "To add it" in line)
    assert gateway.run(*shlex.split(advice)[-4:]).returncode == 0
    assert "No agent works" not in gateway.run("serve", cwd=new).stdout


def test_serve_says_that_claude_is_logged_out(gateway):
    del gateway.env["ANTHROPIC_API_KEY"]
    said = gateway.start().log
    assert "opus cannot answer" in said and "claude auth login" in said
    assert "mailgate is ready." not in said


def test_the_address_shows_that_it_needs_a_secret(tmp_path):
    text = """[mailbox]
    address = "bot@gmail.com"
    provider = "gmail"
    password_env = "PASSWORD"
    senders = [{address = "me@example.com", secret_env = "SECRET"}]"""
    said = "\n".join(directions.accounts(Home(tmp_path), parse(text, tmp_path / "config.toml")))
    assert "bot+NAME--SECRET@gmail.com" in said and "agents --vcard" in said


def test_spaces_around_a_password_in_a_file_are_dropped(tmp_path):
    (file := tmp_path / "password").write_text("two words \r\n")
    assert read_secret("mailbox.password", file=file) == "two words"
    file.write_text(" \n")
    with pytest.raises(ConfigError, match="is empty"):
        read_secret("mailbox.password", file=file)
