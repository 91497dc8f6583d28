"""`mailgate service`: the gateway as a service of this user's, under systemd or launchd."""

import fnmatch
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from mailgate.agents.registry import BACKENDS, backend
from mailgate.cli import directions
from mailgate.cli.common import fail, note
from mailgate.cli.dialogue import agrees, busy, is_interactive, say
from mailgate.config.disk import write_private
from mailgate.config.file import load
from mailgate.config.home import Home
from mailgate.config.settings import Settings

service = typer.Typer(no_args_is_help=True, help="Start the gateway at login, and keep it running.")

STARTING_SECONDS = 10
STEADY_SECONDS = 1  # a port in use or a missing password ends a start within this

# These say where files are. Only they and the back ends' own go into the service file.
_PATH_VARIABLES = (
    *("LANG", "GNUPGHOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "PASSWORD_STORE_DIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("HTTPS_PROXY", "https_proxy")

Which = Annotated[
    Literal["systemd", "launchd"] | None,
    typer.Option("--manager", case_sensitive=False, help="Default: this system's."),
]


@dataclass(frozen=True)
class _Manager:
    file: Path
    render: Callable[[Sequence[str], Mapping[str, str]], str]
    stop: list[str]
    start: list[list[str]]
    after_removal: list[list[str]]
    log: str
    hint: str = ""


def _manager(which: str | None, home: Home) -> _Manager:
    from mailgate.cli.service_files import LABEL, UNIT, launchd_plist, systemd_unit

    if which == "launchd" or (which is None and sys.platform == "darwin"):
        file, session = Path.home() / f"Library/LaunchAgents/{LABEL}.plist", f"gui/{os.getuid()}"
        return _Manager(
            file,
            launchd_plist,
            stop=["launchctl", "bootout", f"{session}/{LABEL}"],
            start=[["launchctl", "bootstrap", session, str(file)]],
            after_removal=[],
            log=str(home.path / "service.log"),
        )
    systemctl = ["systemctl", "--user"]
    return _Manager(
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", UNIT),
        systemd_unit,
        stop=[*systemctl, "disable", "--now", UNIT],
        start=[[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", UNIT]],
        after_removal=[[*systemctl, "daemon-reload"]],
        log=f"`journalctl --user -u {UNIT}`",
        hint="It stops when you log out, unless you run `loginctl enable-linger` once.",
    )


def _file_text(manager: _Manager, home: Home) -> str:
    # This shell's PATH, so that agents find the programs that you do.
    path = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
    env = {"MAILGATE_HOME": str(home.path), "PATH": os.pathsep.join(path)}
    kept = [*_PATH_VARIABLES, *(name for each in BACKENDS for name in backend(each).path_variables)]
    env |= {name: os.environ[name] for name in kept if os.environ.get(name)}
    return manager.render([sys.executable, "-P", "-m", "mailgate", "serve"], env)


def _lost_secrets(settings: Settings) -> str:
    """A warning if the config reads secrets from the environment, or else an empty string."""
    if not (names := ", ".join(sorted(settings.secret_variables()))):
        return ""
    return (
        f"the config reads {names} from the environment, which the service will not have. "
        "Use password_file, password_command or secret_file in its place."
    )


def _warn_of_lost_logins(settings: Settings) -> None:
    lost: set[str] = set()
    for agent in settings.agents.values():
        for pattern in (*backend(agent.backend).login_variables, *_PROXIES):
            lost.update(fnmatch.filter(os.environ.keys() - agent.env.keys(), pattern))
    if lost:
        note(
            f"The service will not have this shell's {', '.join(sorted(lost))}. If agents need "
            "that to reach a model, log in with the program itself (`claude auth login`), or set "
            "it in each agent's `env` in the config."
        )


@service.command()
def show(which: Which = None) -> None:
    """Print the service file, and install nothing."""
    home = Home.find()
    print(_file_text(_manager(which, home), home), end="")
    if home.config.exists():
        if lost := _lost_secrets(settings := load(home.config)):
            note(f"Note: {lost}")
        _warn_of_lost_logins(settings)


@service.command()
def install(
    which: Which = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if the config reads secrets from variables.")
    ] = False,
) -> None:
    """Install the service and start it. Run it again to restart, or after moving a program."""
    from mailgate.cli.serve import prepared_home
    from mailgate.gateway.settings import load_settings

    manager = _manager(which, Home.find())
    if not shutil.which(manager.stop[0]):
        fail(f"there is no {manager.stop[0]} here. Have your own supervisor run `mailgate serve`.")
    home = prepared_home()
    settings = load_settings(home.config)
    if (lost := _lost_secrets(settings)) and not force:
        fail(f"{lost} If your service manager sets it, give --force.")
    _warn_of_lost_logins(settings)
    earlier = manager.file.read_text() if manager.file.exists() else None
    if earlier is not None:
        _stop(manager)
    manager.file.parent.mkdir(parents=True, exist_ok=True)
    write_private(manager.file, _file_text(manager, home))
    try:
        outcome = _start(manager, home)
    except BaseException:  # also an exit, or Ctrl-C
        _roll_back(manager, earlier)
        raise
    say(f"Wrote {manager.file}\n{outcome}")
    say(f"Its log: {manager.log}\n{manager.hint}".strip())
    if earlier is None:  # the gateway says this too, but into its log
        print("", *directions.accounts(home, settings), *directions.places(settings), sep="\n")
    for warning in directions.missing_programs(settings):
        note(warning)


def offer() -> None:
    """At a terminal, offer to install the service, if no gateway runs and one could."""
    home = Home.find()
    if not is_interactive() or home.serving():
        return
    manager = _manager(None, home)
    if not shutil.which(manager.stop[0]) or _lost_secrets(load(home.config)):
        return
    question, replaces = "\nStart mailgate now, and at each login?", manager.file.exists()
    if replaces:  # it may serve another home
        question += f" That replaces {manager.file}."
    try:
        if agrees(question, default=not replaces):
            install()
    except SystemExit:  # the cause has been printed, and the set-up itself has succeeded
        say("The mailbox is set up. `mailgate serve` runs the gateway in this terminal.")


def _start(manager: _Manager, home: Home) -> str:
    """Start the service, and say how it stands. Exits if it does not run."""
    other = home.serving()
    for command in manager.start:
        _call(command)
    if other:
        return f"A gateway already runs as process {other}. Stop it, and the service takes over."
    if not (process := _started(home)):
        fail(f"the service did not stay up. See {manager.log}, or run `mailgate doctor`.")
    return f"The gateway runs as process {process}, and starts at each login."


def _roll_back(manager: _Manager, earlier: str | None) -> None:
    """Undo a failed installation, or it would start at the next login."""
    _stop(manager)
    if earlier is None:
        manager.file.unlink()
    else:
        write_private(manager.file, earlier)
    for command in manager.after_removal if earlier is None else manager.start:
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    note("No service was installed." if earlier is None else "The earlier service file is back.")


@service.command()
def uninstall(which: Which = None) -> None:
    """Stop the service and remove its file. Mail and settings stay."""
    manager = _manager(which, Home.find())
    if not manager.file.exists():
        say("No service is installed.")
        return
    _stop(manager)
    manager.file.unlink()
    say(f"Removed {manager.file}")
    for command in manager.after_removal:
        _call(command)


def _stop(manager: _Manager) -> None:
    """Stop the service. A failure is ignored: it means that the service was not loaded."""
    from mailgate.cli.service_files import STOP_SECONDS

    home = Home.find()
    with busy("Stopping the service"):
        done = subprocess.run(manager.stop, stdin=subprocess.DEVNULL, capture_output=True)
        if manager.stop[0] == "launchctl" and not done.returncode:  # it does not wait
            _wait_until(STOP_SECONDS, lambda: not home.serving())


def _call(command: list[str]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        fail(
            f"`{' '.join(command)}` failed: {done.stderr.strip() or done.returncode}\n"
            "It needs a login session of this user's own, not one from su or sudo."
        )


def _started(home: Home) -> str | None:
    with busy("Starting the service"):
        if _wait_until(STARTING_SECONDS, home.serving):
            _wait_until(STEADY_SECONDS, lambda: not home.serving())
    return home.serving()


def _wait_until(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(found)
