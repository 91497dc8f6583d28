"""The tools that the gateway itself gives an agent.

They run outside any sandbox, so each keeps to what the agent could read by itself.
"""

import asyncio
from pathlib import Path
from typing import Any

from mailgate.agents import delegation
from mailgate.agents.base import ThreadBranch
from mailgate.agents.boundary import Boundary
from mailgate.agents.files import hidden_in
from mailgate.agents.git import PLAIN_DIFF, Git, GitError
from mailgate.agents.reading import ToolError
from mailgate.agents.repository import repository_of

MAX_ATTACHED = 50 * 1024 * 1024  # in one answer
MAX_SHOWN = 60_000  # characters; a longer result would not be given to the model

_TITLE = "Title: "  # opens its line in the answer's footer


def _define(name: str, description: str, /, **fields: str) -> dict[str, Any]:
    """An MCP tool definition whose arguments are all optional strings."""
    properties = {key: {"type": "string", "description": text} for key, text in fields.items()}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "inputSchema": schema}


DEFINITIONS = (
    _define(
        "attach",
        "Attach a file to your answer: an existing one by `path`, or a new one by `name` and "
        "`content`.",
        path="A file that you can read",
        name="Its name in the mail",
        content="Its text",
    ),
    _define(
        "git_log",
        "The last 50 commits, with the files that each changed.",
        revision="Start here; default HEAD",
        path="Limit to this file or directory",
    ),
    _define(
        "git_diff",
        "A diff. By default: this thread's whole change, committed or not. If it has made none "
        "in the sender's checkout: all uncommitted work there. New files are included.",
        base="A revision. HEAD shows only what is uncommitted",
        target="A revision; default the files",
        path="Limit to this file or directory",
    ),
    _define("git_fetch", "Fetch all branches of the project's remote, such as origin/main."),
    _define(
        "set_title",
        "Give this thread's whole change a title, for its commit and its pull request.",
        title="One line, in the style of the project's commits",
    ),
    _define(
        "ask_agent",
        "Put a question or a task to another agent, and get its answer. It works in your directory "
        "and knows this thread. Make this call on its own.",
        agent="Its name",
        text="What you ask",
    ),
    _define(
        "schedule",
        "Have yourself given a prompt later. With `minutes`: once, in this thread, within a day. "
        "With `cron`: again and again, each time in a new thread, once the sender has approved. "
        "Make this call on its own.",
        prompt="What to do then. With `cron` it must make sense without this thread",
        minutes="From your answer until the follow-up",
        cron="Five fields, such as 0 9 * * 1-5",
        timezone="Such as Asia/Tokyo; default that of this machine",
        name="One or two words, for the subject of its mails",
    ),
)


class Tools:
    """One turn's tools, and the files that it has attached."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self.delegation = delegation.Delegation(boundary.spec)
        self.files: dict[str, bytes] = {}
        self.notes: list[str] = []

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        """Run a tool and return its result. Raises ToolError."""
        if tool in delegation.NAMES:
            return self.delegation.call(tool, arguments)
        given = {name: str(value) for name, value in arguments.items()}
        try:
            return await asyncio.to_thread(self._call, tool, given)
        except (OSError, ValueError, GitError) as error:
            raise ToolError(str(error)) from None

    async def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        """Answer one MCP message."""
        parameters = message.get("params") or {}
        result: dict[str, Any] = {}
        match message.get("method"):
            case "initialize":
                result = {
                    "protocolVersion": parameters.get("protocolVersion"),
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "mail", "version": "1"},
                }
            case "tools/list":
                result = {"tools": DEFINITIONS}
            case "tools/call":
                try:
                    text = await self.call(parameters["name"], parameters.get("arguments") or {})
                except ToolError as error:
                    text, result = str(error), {"isError": True}
                result["content"] = [{"type": "text", "text": text}]
        return {"jsonrpc": "2.0", "id": message.get("id"), "result": result}

    def _call(self, tool: str, given: dict[str, str]) -> str:
        if tool == "attach":
            return self._attach(given)
        if tool == "set_title":
            return self._set_title(given.get("title", ""))
        boundary, command = self._boundary, tool.replace("_", " ")
        if boundary.rules.forbids(command):
            raise PermissionError(f"`{command}` is denied by the owner's settings")
        if tool == "git_fetch":
            return self._branch.fetch()
        only = boundary.locate(given.get("path", ""))
        # The path may be in another repository than the working directory's, if that is readable.
        around = [place for place in boundary.places if only.is_relative_to(place)]
        place = max(around, key=lambda path: len(path.parts), default=boundary.spec.workdir)
        repository = repository_of(place, boundary.places)
        if repository is None or not only.is_relative_to(repository.git.top):
            raise GitError(f"{only} is not in a git repository that you can read.")
        if not all(map(boundary.allows, repository.borrowed())):
            raise PermissionError("The repository takes objects from outside your directories.")
        git = repository.git
        paths = git.pathspec(only, hidden_in(only, boundary.hidden))
        text = self._log(git, given, paths) if tool == "git_log" else self._diff(git, given, paths)
        if len(text) > MAX_SHOWN:
            return text[:MAX_SHOWN] + "\n[cut: ask for one path at a time]"
        return text or "(nothing)"

    @property
    def _branch(self) -> ThreadBranch:
        if branch := self._boundary.spec.thread_branch:
            return branch
        raise ValueError("This turn belongs to no thread.")

    def _set_title(self, title: str) -> str:
        note = f"{_TITLE}{self._branch.set_title(title)}"
        self.notes[:] = [*(each for each in self.notes if not each.startswith(_TITLE)), note]
        return "The title is set."

    def _log(self, git: Git, given: dict[str, str], paths: list[str]) -> str:
        start = git.commit(given.get("revision") or "HEAD")
        log = ("log", "-50", "--no-follow", *PLAIN_DIFF, start)
        denied = self._excluding_denied(git, *log, "--format=", paths=paths)
        return git.text(*log, "--format=medium", "--name-status", *paths, *denied)

    def _diff(self, git: Git, given: dict[str, str], paths: list[str]) -> str:
        git = git.leaving_no_trace(self._boundary.spec.scratch)
        diff = ("diff-tree", "-r", *PLAIN_DIFF, *self._compared(git, given, paths))
        denied = self._excluding_denied(git, *diff, paths=paths)
        return git.text(*diff, "-M", "--patch", *paths, *denied)

    def _compared(self, git: Git, given: dict[str, str], paths: list[str]) -> tuple[str, str]:
        branch, is_default = self._boundary.spec.thread_branch, not given.get("base")
        if branch and is_default and not given.get("target") and (change := branch.change(git)):
            return change
        start = given.get("base") or git.text("rev-parse", "-q", "--verify", "HEAD", fine=(0, 1))
        base = git.commit(start) if start else git.text("mktree")  # the empty tree
        return base, git.commit(given["target"]) if given.get("target") else git.snapshot(paths)

    def _excluding_denied(self, git: Git, *command: str, paths: list[str]) -> list[str]:
        """Pathspecs that leave out the denied files among those that a command would show."""
        if not self._boundary.rules.no_read:
            return []
        names = set(git.names(*command, "-z", "--name-only", "--no-renames", *paths))
        denies = self._boundary.rules.denies
        return [f":(literal,exclude){name}" for name in names if denies(git.top / name)]

    def _attach(self, given: dict[str, str]) -> str:
        name = Path(given.get("name") or given.get("path", "")).name
        if not name or ("content" in given) == ("path" in given):
            raise ValueError("Give either `path`, or `name` and `content`.")
        room = MAX_ATTACHED - sum(map(len, self.files.values()))
        try:
            if "path" in given:
                data = self._boundary.read(given["path"], room)
            elif len(data := given["content"].encode()) > room:
                raise OSError(f"{name} is too large")
        except OSError as error:
            self.notes.append(f"Not attached: {error}")
            raise
        while self.files.get(name, data) != data:
            name = f"{len(self.files) + 1}-{name}"
        self.files[name] = data
        shown = f" To show it in place, write ![description](<{name}>)."
        is_image = name.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))
        return f"{name} will be attached to your answer.{shown if is_image else ''}"
