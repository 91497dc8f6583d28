"""What any command-line program owes, and that the files in config/ are true."""

import plistlib
import re
import shlex
import signal
import subprocess
import tomllib

import pytest
import typer.main

from mailgate.cli.app import app
from mailgate.cli.service_files import launchd_plist, systemd_unit
from mailgate.config.file import parse
from mailgate.config.home import Home
from mailgate.gateway import settings
from tests.rig.parts import ROOT


def test_every_command_and_option_has_help():
    waiting = [typer.main.get_command(app)]
    for command in waiting:
        assert command.help and all(each.help for each in command.params), command.name
        waiting += getattr(command, "commands", {}).values()
    assert len(waiting) > 25


def test_version_usage_and_completion(gateway):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert gateway.run("--version").stdout == f"mailgate {version}\n"
    wrong = gateway.run("docter")
    assert wrong.returncode == 2 and "doctor" in wrong.stderr and not wrong.stdout
    asked = {"_MAILGATE_COMPLETE": "complete_bash", "COMP_WORDS": "mailgate agents re"}
    assert gateway.run(env=asked | {"COMP_CWORD": "2"}).stdout == "remove\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("init --provider f", "fastmail"),
        ("agents change c", "cat"),
        ("agents add c", ""),
        ("projects remove a", "app"),
    ],
)
def test_completion_offers_names(gateway, tmp_path, typed, offered):
    gateway.configure(projects={"app": {"path": str(tmp_path)}})
    asked = {"_MAILGATE_COMPLETE": "complete_bash", "COMP_WORDS": f"mailgate {typed}"}
    done = gateway.run(env=asked | {"COMP_CWORD": "3"})
    assert (done.stdout.strip(), done.stderr) == (offered, "")


@pytest.mark.parametrize("command", ["", "init", "agents", "service install"])
def test_help_shows_no_value_after_a_flag(gateway, command):
    said = gateway.run(*command.split(), "--help").stdout
    assert "--help" in said and "bool" not in said.lower()


@pytest.mark.fresh
def test_the_banner_warns_of_a_missing_program_and_its_command_works(gateway):
    gateway.settings["agents"] = {"cat": gateway.settings["agents"]["cat"]}
    gateway.configure(agents={"gone": {"command": ["no-such-agent"]}}).start()
    (warning,) = re.findall("Warning: .*", gateway.log)
    assert "no-such-agent was not found, so gone cannot" in warning
    command = shlex.split(re.search("Without a mail client: (.*)", gateway.log)[1])
    assert b"Hello" in subprocess.run(command, env=gateway.env, capture_output=True).stdout
    assert gateway.stop(signal.SIGINT) == 0


def test_a_start_parses_the_config_once(gateway, monkeypatch):
    config_file = settings.ConfigFile(Home(gateway.home))
    monkeypatch.delattr(settings, "load_settings")
    assert config_file.current().settings is config_file.current().settings


def test_help_imports_nothing_heavy(gateway):
    done = gateway.run("-h", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.M))
    assert done.returncode == 0 and "doctor" in done.stdout and "typer" in imported
    heavy = {"tomlkit", "requests", "msal", "segno", "dkim", "cryptography", "aioimaplib", "pymap"}
    assert not imported & heavy


def test_serve_imports_no_other_command(gateway):
    gateway.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", gateway.log, re.M))
    assert "mailgate.gateway.daemon" in imported
    assert not imported & {"typer", "mailgate.cli.app", "aiohttp", "lxml"}


@pytest.mark.parametrize("name", ["local", "mailbox"])
def test_an_example_is_valid_also_with_its_keys_uncommented(name):
    text = (path := ROOT / f"config/{name}.example.toml").read_text()
    assert parse(text, path) != parse(re.sub(r"(?m)^# (?=\w+ = )", "", text), path)


def test_the_service_examples_are_what_install_writes():
    plist = (ROOT / "config/local.mailgate.plist").read_text()
    job = plistlib.loads(plist.encode())
    assert plist == launchd_plist(job["ProgramArguments"], job["EnvironmentVariables"])
    unit = (ROOT / "config/mailgate.service").read_text()
    command = re.findall(r'"(.*?)"', re.search("ExecStart=.*", unit)[0])
    assert unit == systemd_unit(command, dict(re.findall(r'Environment="(\w+)=(.*)"', unit)))
