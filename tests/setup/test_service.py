"""`mailgate service`, against stand-ins for systemctl and launchctl."""

import plistlib
import subprocess
import sys

import psutil
import pytest

from mailgate.cli.service_files import systemd_unit
from tests.rig.gateway import PASSWORD, until
from tests.rig.parts import API_KEY, program
from tests.setup.test_doctor import stand_in

FILES = {
    "systemd": ".config/systemd/user/mailgate.service",
    "launchd": "Library/LaunchAgents/local.mailgate.plist",
}
# Starts what the file says, with no other variable but HOME, and stops it again.
MANAGER = """
import os, pathlib, plistlib, shlex, signal, subprocess, sys
home, words = pathlib.Path.home(), sys.argv[2:]
file = home / sys.argv[1]
if {"enable", "bootstrap"} & set(words):
    if file.suffix == ".plist":
        job = plistlib.loads(file.read_bytes())
        command, env = job["ProgramArguments"], job["EnvironmentVariables"]
    else:
        lines = [line.partition("=") for line in file.read_text().splitlines()]
        (command,) = [shlex.split(value) for key, _, value in lines if key == "ExecStart"]
        env = dict(shlex.split(v)[0].split("=", 1) for key, _, v in lines if key == "Environment")
    log = open(home / "log", "a")
    child = subprocess.Popen(command, env=env | {"HOME": str(home)}, stdout=log, stderr=log)
    (home / "pid").write_text(str(child.pid))
elif {"disable", "bootout"} & set(words):
    os.kill(int((home / "pid").read_text()), signal.SIGTERM)
"""


@pytest.mark.parametrize("manager", FILES)
def test_install_runs_a_gateway_without_the_shells_secrets(gateway, manager):
    (script := gateway.scratch / "manager.py").write_text(MANAGER)
    for name in ("systemctl", "launchctl"):
        stand_in(gateway, name, f'exec "{sys.executable}" "{script}" {FILES[manager]} "$@"')
    file = gateway.user / FILES[manager]
    refused = gateway.run("service", "install", "--manager", manager)
    assert refused.returncode == 1 and "MAIL_PASSWORD" in refused.stderr and not file.exists()

    del gateway.settings["local"]["password_env"]
    gateway.configure()
    try:
        done = gateway.run("service", "install", "--manager", manager)
        assert done.returncode == 0 and "ANTHROPIC_API_KEY" in done.stderr, done.stderr
        assert ("enable-linger" in done.stdout) == (manager == "systemd")
        assert f"port {gateway.imap_port}" in done.stdout and "run: cat" in done.stdout
        assert API_KEY not in file.read_text() and PASSWORD not in file.read_text()
        assert str(gateway.scratch / "bin") in file.read_text()
        assert gateway.run("send", "cat", "quince", "--wait").returncode == 0
        assert (gateway.home / "password").read_text().strip() not in done.stdout
    finally:
        process = psutil.Process(int((gateway.user / "pid").read_text()))
        removed = gateway.run("service", "uninstall", "--manager", manager)
    assert removed.returncode == 0 and not file.exists()
    until(lambda: not process.is_running() or process.as_dict(["status"])["status"] == "zombie")


def test_a_manager_that_fails_is_reported_and_leaves_no_new_file(gateway):
    stand_in(gateway, "systemctl", "echo Failed to connect to bus >&2; exit 1")
    done = gateway.run("service", "install", "--manager", "systemd", "--force")
    assert done.returncode == 1 and "Failed to connect to bus" in done.stderr
    file = gateway.user / FILES["systemd"]
    assert not file.exists()
    file.write_text("an earlier one")
    assert gateway.run("service", "install", "--manager", "systemd", "--force").returncode == 1
    assert file.read_text() == "an earlier one"


def test_odd_paths_survive(gateway, tmp_path):
    odd = str(tmp_path / 'a b%h$HOME"\\&<é')
    shown = gateway.run("service", "show", "--manager", "launchd", env={"MAILGATE_HOME": odd})
    assert plistlib.loads(shown.stdout.encode())["EnvironmentVariables"]["MAILGATE_HOME"] == odd
    if sys.platform == "linux":
        python = stand_in(gateway, "py thon%h$HOME", "")
        unit = tmp_path / "mailgate.service"
        unit.write_text(systemd_unit([python, "serve"], {"MAILGATE_HOME": odd}))
        verify = [program("systemd-analyze", "systemd"), "verify", unit]
        env = gateway.env | {"SYSTEMD_LOG_LEVEL": "debug"}  # at which it prints the unit as read
        done = subprocess.run(verify, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and f"{unit}:" not in done.stderr
        assert f"Environment: MAILGATE_HOME={odd}\n" in done.stdout
