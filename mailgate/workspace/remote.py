"""Fetching and pushing with the owner's own git login. Blocks; raises GitError.

Git runs in an empty repository that shares only the project's objects, and is given only the
owner's settings (see `git_settings`). So no hook, remote or config that an agent wrote decides what
runs or where it connects. Errors carry no login.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mailgate.agents.git import Git, GitError, settings_environment
from mailgate.agents.process import TAG_VARIABLE, environment
from mailgate.workspace.git_settings import OwnerSettings, without_logins

ASK_SECONDS = 30  # for a question to a server
TRANSFER_SECONDS = 240

# What git, ssh, credential helpers, `gh` and `glab` find a login by. No agent is given these.
_LOGIN_VARIABLES = (
    *("SSH_AUTH_SOCK", "GIT_SSH*", "GIT_ASKPASS", "GIT_SSL_*", "GCM_*", "GNUPGHOME"),
    *("DBUS_SESSION_BUS_ADDRESS", "ALL_PROXY", "all_proxy"),
    *("GH_*", "GITHUB_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GLAB_*", "GITLAB_*"),
)
_OUR_SETTINGS = (
    # A clean-up in the empty repository would take the project's objects for garbage.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("advice.pushUpdateRejected", "false"),
)


@dataclass(frozen=True)
class Login:
    """Runs programs that may use the owner's logins."""

    withheld: frozenset[str] = frozenset()  # the gateway's own secrets
    process_tag: str = ""  # by which a restart finds what is still running

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        seconds: float = ASK_SECONDS,
    ) -> str:
        """The program's output. It has no terminal, so it cannot wait for a password."""
        env = {**environment(_LOGIN_VARIABLES, self.withheld), **(env or {})}
        env |= {"GIT_TERMINAL_PROMPT": "0", TAG_VARIABLE: self.process_tag}
        # Files and not pipes, which an ssh that stays in the background would hold open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                child = subprocess.Popen(
                    command,
                    cwd="/",
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise GitError(f"{command[0]} could not run: {error}") from None
            try:
                child.communicate(stdin, seconds)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                raise GitError(f"{command[0]} had no answer within {seconds} seconds.") from None
            output.seek(0)
            errors.seek(0)
            printed, complaint = (os.fsdecode(file.read()) for file in (output, errors))
        if child.returncode:
            said = os.fsencode(without_logins(f"{complaint}\n{printed}")).decode(errors="replace")
            raise GitError(said.strip()[-2000:] or f"{command[0]} failed without a word.")
        return printed


@dataclass(frozen=True)
class Heads:
    """A remote's branches."""

    tips: dict[str, str]  # commits, by name
    defaults: tuple[str, ...]  # its default branch, or all that may be it if the server won't say


@dataclass(frozen=True)
class Remote:
    name: str
    git: Git  # the owner's checkout
    settings: OwnerSettings
    login: Login

    @classmethod
    def of(
        cls, git: Git, settings: OwnerSettings, login: Login, branch: str = "", named: str = ""
    ) -> "Remote | None":
        """The `named` remote, or else the one that a branch tracks, `origin`, or the only one."""
        known = settings.remotes
        only = known if len(known) == 1 else []
        choices = (named, settings.get(f"branch.{branch}.remote"), "origin", *only)
        return next((cls(name, git, settings, login) for name in choices if name in known), None)

    def urls(self) -> list[str]:
        """Its address as the owner wrote it, and as `url.*.insteadOf` rewrites it."""
        rewritten = self._run("ls-remote", "--get-url", "--", self.name).strip()
        return list(dict.fromkeys((self.settings.get(f"remote.{self.name}.url"), rewritten)))

    def upstream_of(self, branch: str, heads: Heads) -> str:
        """A local branch's name on the remote; empty if it is not there."""
        tracked = ""
        if self.settings.get(f"branch.{branch}.remote") == self.name:
            tracked = self.settings.get(f"branch.{branch}.merge").removeprefix("refs/heads/")
        return next((name for name in (branch, tracked) if name in heads.tips), "")

    def heads(self) -> Heads:
        listed = self._run("ls-remote", "--symref", "--", self.name, "HEAD", "refs/heads/*")
        tips, head, default = {}, "", ""
        for value, _, name in (line.partition("\t") for line in listed.split("\n")):
            if value.startswith("ref: "):
                default = value.removeprefix("ref: refs/heads/") if name == "HEAD" else default
            elif name == "HEAD":
                head = value
            elif name.startswith("refs/heads/"):
                tips[name.removeprefix("refs/heads/")] = value
        return Heads(tips, (default,) if default else tuple(n for n in tips if tips[n] == head))

    def fetch(self, *branches: str) -> dict[str, str]:
        """Update the project's remote-tracking refs, and return these branches' commits by name."""
        refspecs = [f"+refs/heads/{name}:refs/fetched/{name}" for name in dict.fromkeys(branches)]
        with self._empty_repository() as env:
            fetch = ("git", "fetch", "--quiet", "--no-tags", "--", self.name, *refspecs)
            self.login.run(fetch, env, seconds=TRANSFER_SECONDS)
            show = ("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/fetched")
            lines = self.login.run(("git", *show), env).split("\n")
        fetched = dict(line.split(" ") for line in lines if line)
        self._track(fetched)
        return fetched

    def push(self, commit: str, branch: str) -> None:
        """Move a branch forward, or make it. The remote refuses anything else."""
        refspec = f"{commit}:refs/heads/{branch}"
        self._run("push", "--", self.name, refspec, seconds=TRANSFER_SECONDS)
        with suppress(GitError):  # it is pushed, and the next fetch records that
            self._track({branch: commit})

    def _track(self, tips: Mapping[str, str]) -> None:
        top = f"refs/remotes/{self.name}/"
        directories = {directory for name in tips for directory in _directories_of(name)}
        # No repository has both `fix` and `fix/login`, so the remote has deleted the other one.
        for ref in self.git.text("for-each-ref", "--format=%(refname)", top).split("\n"):
            old = ref.removeprefix(top)
            if old in directories or any(name in tips for name in _directories_of(old)):
                self.git.run("update-ref", "--no-deref", "-d", ref)
        lines = (f"update {top}{name} {tips[name]}\n" for name in tips)
        self.git.run("update-ref", "--no-deref", "--stdin", stdin=os.fsencode("".join(lines)))

    def _run(self, *arguments: str, seconds: float = ASK_SECONDS) -> str:
        with self._empty_repository() as env:
            return self.login.run(("git", *arguments), env, seconds=seconds)

    @contextmanager
    def _empty_repository(self) -> Iterator[dict[str, str]]:
        """The variables that make git use one."""
        git = self.git
        paths = ("--git-path", "objects", "--git-path", "shallow")
        algorithm, objects, shallow = git.text("rev-parse", "--show-object-format", *paths).split(
            "\n"
        )
        with tempfile.TemporaryDirectory() as scratch:
            directory = Git.temporary(git.top, Path(scratch), algorithm).directory
            # With the project's refs, git asks the server only for what is new.
            listed = ("--format=%(objectname) %(refname)", "refs/heads", "refs/remotes")
            (directory / "packed-refs").write_bytes(git.run("for-each-ref", *listed))
            if (git.top / shallow).is_file():
                shutil.copyfile(git.top / shallow, directory / "shallow")
            entries = [(key, self._absolute(key, value)) for key, value in self.settings.entries]
            yield {
                "GIT_DIR": str(directory),
                "GIT_OBJECT_DIRECTORY": str(git.top / objects),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_CONFIG_GLOBAL": os.devnull,
                **settings_environment([*entries, *_OUR_SETTINGS]),
            }

    def _absolute(self, key: str, value: str) -> str:
        """A setting's value, with a remote's relative path made to work from anywhere."""
        is_relative = key.endswith("url") and value.startswith(("./", "../"))
        return str(self.git.top / value) if is_relative else value


def _directories_of(branch: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(branch).parents][:-1]
