"""The requests that read the same on every back end."""

import json
import re
from collections.abc import Iterable
from typing import Any

from mailgate.agents.base import Request, RequestKind, TurnSpec

# One name, with no wildcard: a command chooses this text, and an approval makes it a rule.
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63}){0,20}")
MAX_HOSTS = 10  # in one request


def for_tool(name: str, arguments: dict[str, Any]) -> Request:
    shown = f"{name}\n{json.dumps(arguments, ensure_ascii=False, indent=2, sort_keys=True)}"
    return Request(RequestKind.TOOL, shown, name, call={"tool": name, "input": arguments})


def may_ask_for(host: str, spec: TurnSpec) -> bool:
    return bool(_HOST.fullmatch(host)) and host not in (*spec.declined_hosts, *spec.network)


def for_hosts(hosts: Iterable[str], command: str) -> Request:
    listed = "\n".join(list(dict.fromkeys(hosts))[:MAX_HOSTS])
    return Request(RequestKind.HOST, listed, listed, command)
