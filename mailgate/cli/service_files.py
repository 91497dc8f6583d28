"""The files with which systemd and launchd keep the gateway running. They hold no secret."""

import plistlib
import re
from collections.abc import Mapping, Sequence

UNIT = "mailgate.service"
LABEL = "local.mailgate"
STOP_SECONDS = 20  # a clean shutdown takes up to 12
RESTART_SECONDS = 10


def _quoted(word: str) -> str:
    """Quote a word for a unit file (systemd.syntax(7)), and escape its `%` signs."""
    word = re.sub(r'[\\"]', r"\\\g<0>", word).replace("%", "%%")
    return '"' + re.sub(r"[\x00-\x1f]", lambda c: f"\\x{ord(c[0]):02x}", word) + '"'


def systemd_unit(command: Sequence[str], env: Mapping[str, str]) -> str:
    if any("$" in word for word in command):  # this prefix stops systemd expanding variables
        command = [f":{command[0]}", *command[1:]]
    variables = "\n".join(f"Environment={_quoted(f'{name}={env[name]}')}" for name in env)
    return f"""\
# A systemd user unit, as `mailgate service install` writes it.
[Unit]
Description=mailgate: write to coding agents from any mail client
# Never give up: a keychain, a disk or an address may only be late.
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(map(_quoted, command))}
{variables}
Restart=on-failure
RestartSec={RESTART_SECONDS}
# The gateway ends its agents itself, and tells their senders.
KillMode=mixed
TimeoutStopSec={STOP_SECONDS}
# A command that runs out of memory takes only itself down.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def launchd_plist(command: Sequence[str], env: Mapping[str, str]) -> str:
    log = f"{env['MAILGATE_HOME']}/service.log"
    job = {
        "Label": LABEL,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(env),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": RESTART_SECONDS,
        "ExitTimeOut": STOP_SECONDS,
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    return plistlib.dumps(job, sort_keys=False).decode()
