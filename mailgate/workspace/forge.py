"""Pull requests at GitHub and GitLab, through the owner's `gh` or `glab`. Blocks; raises GitError.

Both run outside any repository, and are told the host and the project. Only their `api` command
is used, whose output is the same in every version.
"""

import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from mailgate.agents.git import GitError
from mailgate.workspace.remote import Login, Remote

# A URL, or ssh's short form `user@host:path`.
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?(scheme)(?::\d+)?/|:/?)"
    r"(?P<path>[\w.-]+(?:/[\w.-]+?)+)(?:\.git)?/?"
)


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str


@dataclass(frozen=True)
class Forge(ABC):
    """One project at one host."""

    program: ClassVar[str]
    host: str
    project: str  # such as "team/app"
    login: Login

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.program) is not None

    @abstractmethod
    def knows_host(self) -> bool:
        """Whether the owner has set the program up for this host."""

    @abstractmethod
    def find(self, branch: str) -> PullRequest | None:
        """The open pull request from this branch of the project itself, not of a fork."""

    @abstractmethod
    def create(self, branch: str, base: str, title: str) -> PullRequest: ...

    @abstractmethod
    def edit(self, request: PullRequest, base: str, title: str) -> None:
        """Change those of the two that are not empty."""

    @abstractmethod
    def form(self, branch: str, base: str) -> str:
        """The address of the page that opens a pull request by hand."""

    def _api(self, method: str, path: str, **fields: str) -> Any:
        command = [self.program, "api", "--hostname", self.host, "--method", method]
        body = b""
        if method == "GET":
            path += f"?{urlencode(fields)}"
        else:
            command += ["--header", "Content-Type: application/json", "--input", "-"]
            body = json.dumps({name: value for name, value in fields.items() if value}).encode()
        printed = self.login.run([*command, path], stdin=body)
        try:
            return json.loads(printed)
        except ValueError:
            raise GitError(f"{self.program} printed no JSON for {self.host}.") from None


class GitHub(Forge):
    program = "gh"

    def knows_host(self) -> bool:
        asking = ("gh", "config", "get", "user", "--host", self.host)
        return os.environ.get("GH_HOST") == self.host or bool(self.login.run(asking).strip())

    def find(self, branch: str) -> PullRequest | None:
        head = f"{self.project.partition('/')[0]}:{branch}"
        found = self._api("GET", f"repos/{self.project}/pulls", state="open", head=head)
        own = (each for each in found if each["head"]["ref"] == branch)
        return next((PullRequest(each["number"], each["html_url"]) for each in own), None)

    def create(self, branch: str, base: str, title: str) -> PullRequest:
        made = self._api("POST", f"repos/{self.project}/pulls", head=branch, base=base, title=title)
        return PullRequest(made["number"], made["html_url"])

    def edit(self, request: PullRequest, base: str, title: str) -> None:
        self._api("PATCH", f"repos/{self.project}/pulls/{request.number}", base=base, title=title)

    def form(self, branch: str, base: str) -> str:
        return f"https://{self.host}/{self.project}/compare/{quote(base)}...{quote(branch)}"


class GitLab(Forge):
    program = "glab"

    @property
    def _requests(self) -> str:
        return f"projects/{quote(self.project, safe='')}/merge_requests"

    def knows_host(self) -> bool:
        self.login.run(("glab", "auth", "status", "--hostname", self.host))
        return True

    def find(self, branch: str) -> PullRequest | None:
        found = self._api("GET", self._requests, state="opened", source_branch=branch)
        own = (each for each in found if each["source_project_id"] == each["target_project_id"])
        return next((PullRequest(each["iid"], each["web_url"]) for each in own), None)

    def create(self, branch: str, base: str, title: str) -> PullRequest:
        fields = {"source_branch": branch, "target_branch": base, "title": title}
        made = self._api("POST", self._requests, **fields)
        return PullRequest(made["iid"], made["web_url"])

    def edit(self, request: PullRequest, base: str, title: str) -> None:
        self._api("PUT", f"{self._requests}/{request.number}", target_branch=base, title=title)

    def form(self, branch: str, base: str) -> str:
        fields = {"merge_request[source_branch]": branch, "merge_request[target_branch]": base}
        return f"https://{self.host}/{self.project}/-/merge_requests/new?{urlencode(fields)}"


def forge_of(remote: Remote) -> Forge | None:
    """The forge that a remote is at: a public one, or one that its program is set up for."""
    for host, project in _addresses(remote):
        github, gitlab = (kind(host, project, remote.login) for kind in (GitHub, GitLab))
        if public := {"github.com": github, "gitlab.com": gitlab}.get(host):
            return public
        for forge in (github, gitlab):
            with suppress(GitError):
                if forge.is_installed and forge.knows_host():
                    return forge
    return None


def _addresses(remote: Remote) -> Iterator[tuple[str, str]]:
    """The hosts and projects that a remote's URL can mean. An ssh host may be an alias."""
    for found in filter(None, map(_ADDRESS.fullmatch, remote.urls())):
        yield found["host"].lower(), found["path"]
        if "ssh" in (found["scheme"] or "ssh"):
            with suppress(GitError):
                settings = remote.login.run(("ssh", "-G", found["host"]))
                for host in re.findall(r"^hostname (?:ssh\.|altssh\.)?(\S+)$", settings, re.M):
                    yield host, found["path"]
