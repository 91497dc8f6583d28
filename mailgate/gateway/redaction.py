"""Taking secrets out of a tool's input and output, before they are stored or mailed.

An agent may print any file or variable that it can read, so the gateway's own secrets are not
enough. Others are known by the name beside them, or by the form that their issuer gives them.
"""

import os
import re
from contextlib import suppress
from functools import cached_property

from mailgate.gateway.settings import Config

MARK = "[secret]"
SHORTEST = 6  # characters; replacing a shorter value would garble ordinary words

_NAME = r"secret|token|passw(?:or)?d|passphrase|credentials?|api[_-]?key|(?:access|private)[_-]?key"
_SECRET_VARIABLE = re.compile(f"(?:{_NAME}|_key|_auth)(?:_|$)", re.IGNORECASE)
# Each pattern's group is the secret.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(.*?(?:-----END [A-Z ]*-----|\Z))",
        r"\b((?:sk-|[rs]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_)[\w-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,4000}\.[\w-]{8,}\.[\w-]*)",
        r"://[^\s/:@]{0,200}:([^\s/@]{1,500})@",
        r"(?i)\bauthorization[\"']?: *[\"']?\w+ +([^\s\"']+)",
        # A quoted value in code or JSON, and a bare one in a shell, a .env or a YAML file.
        rf"(?i)(?:{_NAME}|_key)[\"']? *[:=] *[\"']([^\"'\n]{{4,500}})[\"']",
        rf"(?i)(?:{_NAME}|_key)=(?!None|True|False)([^\s\"'$=&][^\s&]{{3,}})",
        rf"(?im)(?:{_NAME}|_key)(?::| =) +([^\s()\[\]{{}},]{{8,500}})\r?$",
        # A variable that has the telling word anywhere in its name, and an option's value.
        r"(?:(?:SECRET|TOKEN|PASSWORD|API_KEY)_\w{1,40}|_PASS)(?:=|: +)[\"']?([^\s\"'$]{6,})",
        r"--(?:password|token|api-key|secret) +[\"']?([^\s\"'$-][^\s\"']{5,})",
    )
]


class Redactor:
    def __init__(self, config: Config) -> None:
        self._config = config

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MARK)
        for pattern in _PATTERNS:
            text = pattern.sub(_without_group, text)
        return self._config.redact(text)

    @cached_property
    def _values(self) -> list[str]:
        """The gateway's passwords and the agents' keys, the longest first."""
        settings, values = self._config.settings, set()
        for env in (os.environ, *(agent.env for agent in settings.agents.values())):
            names = {*filter(_SECRET_VARIABLE.search, env), *settings.secret_variables()}
            values |= {env[name] for name in names if name in env}
        for file in (self._config.home.password, *settings.secret_files()):
            with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as lines:
                values.add(lines.readline(1000).strip())
        return sorted((each for each in values if len(each) >= SHORTEST), key=len, reverse=True)


def _without_group(found: re.Match[str]) -> str:
    text = found.string
    return text[found.start() : found.start(1)] + MARK + text[found.end(1) : found.end()]
