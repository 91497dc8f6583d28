"""What `serve`, `init` and `service install` tell a newcomer."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from mailgate.config.defaults import repository
from mailgate.config.home import Home
from mailgate.config.settings import Settings
from mailgate.transports.mailbox.addresses import addressing


def program() -> str:
    """What to type for `mailgate`, which scripts/start.py does not put on the PATH."""
    if shutil.which("mailgate"):
        return "mailgate"
    script = shutil.which("mailgate", path=os.path.dirname(sys.executable))
    return shlex.join([script] if script else [sys.executable, "-m", "mailgate"])


def names(settings: Settings) -> list[str]:
    return [*settings.agents, *settings.groups, "help"]


def accounts(home: Home, settings: Settings) -> list[str]:
    """How to reach the agents from a mail client."""
    lines = []
    if local := settings.local:
        # The password is shown only at a terminal, to keep it out of logs and files.
        password = f"run: cat {shlex.quote(str(home.password))}"
        if local.password_env or local.password_file or local.password_command:
            password = "the one that your config names"
        elif sys.stdout.isatty():
            password = local.login_password(home)
        security = "SSL/TLS" if local.tls_cert else "no encryption (this machine only)"
        lines += [
            "Add this account to your mail client:",
            f"  Address, login  {local.owner}",
            f"  Password        {password}",
            f"  IMAP            {local.host}, port {local.imap_port}, {security}",
            f"  SMTP            {local.host}, port {local.smtp_port}, {security}",
            f"  Write to        {', '.join(f'{name}@{local.domain}' for name in names(settings))}",
            f"For Thunderbird, quit it and run: {program()} thunderbird",
            "",
        ]
    if mailbox := settings.mailbox:
        user, _, domain = mailbox.address.partition("@")
        with_secret = any(each.secret_env or each.secret_file for each in mailbox.senders)
        alias = "NAME--SECRET" if with_secret else "NAME"
        shape = f"{alias}@{domain}" if mailbox.aliases == "domain" else f"{user}+{alias}@{domain}"
        how = f"Write to {shape}"
        if addressing(mailbox, secrets=False).replies_only:
            how = "Reply to the welcome mail, starting with @NAME"
        elif mailbox.aliases == "none":
            how = "Write to it, starting with @NAME"
        lines += [f"Watching {mailbox.address}. {how}: {', '.join(names(settings))}"]
        if with_secret:
            lines.append(f"For the addresses with your secret: {program()} agents --vcard")
        lines.append("")
    return lines


def places(settings: Settings) -> list[str]:
    """Where each agent works, and which may change things there."""
    found: dict[str, list[str]] = {}
    for name, agent in settings.agents.items():
        label = f"{name} ({agent.access} access)" if agent.writes else name
        found.setdefault(str(agent.workdir or "an empty directory"), []).append(label)
    lines = [f"Working in {place}: {', '.join(agents)}" for place, agents in found.items()]
    here = repository(Path.cwd())
    used = [agent.workdir for agent in settings.agents.values() if agent.workdir]
    used += [project.path for project in settings.projects.values()]
    if here is None or here in map(Path.resolve, used):
        return [*lines, f"For another directory: {program()} projects add NAME PATH"]
    name = "-".join(re.findall("[a-z0-9]+", here.name.lower()))
    if not name or name in settings.projects:
        name = "NAME"
    path = shlex.quote(str(here))
    return [
        *lines,
        f"No agent works in this repository, {here}.",
        f"  To add it, as AGENT.{name}@:  {program()} projects add {name} {path}",
        f"  To move the default agents here:  {program()} agents move {path}",
    ]


def missing_programs(settings: Settings) -> list[str]:
    """A warning for each missing agent program. Relative paths vary by turn and are skipped."""
    users: dict[tuple[str, str | None], list[str]] = {}
    for name, agent in settings.agents.items():
        wanted = os.path.expanduser((agent.command or (agent.backend,))[0])
        if os.path.isabs(wanted) or "/" not in wanted:
            users.setdefault((wanted, agent.env.get("PATH")), []).append(name)
    return [
        f"Warning: the program {wanted} was not found, so {', '.join(agents)} cannot answer. "
        "Install it, or set `command` to its full path."
        for (wanted, path), agents in users.items()
        if not shutil.which(wanted, path=path)
    ]
