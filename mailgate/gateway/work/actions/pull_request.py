"""`/pr`: commit and push a thread's work, and open or update its pull request.

After a crash it is run again. Each step first asks the remote or the forge what is there already.
"""

import asyncio
from dataclasses import dataclass, replace

from mailgate.agents.git import GitError
from mailgate.agents.process import end_processes
from mailgate.agents.repository import repository_of
from mailgate.gateway.work.actions.base import (
    Action,
    Result,
    SlowCommand,
    unseen_refusal,
    when_idle,
)
from mailgate.gateway.work.actions.diff import turns_with_patches
from mailgate.gateway.work.directories import Workspace, subject_of
from mailgate.mail.model import Content, Link, Verbatim
from mailgate.store.database import StoreError
from mailgate.workspace import archive
from mailgate.workspace.changes import named
from mailgate.workspace.forge import Forge, forge_of
from mailgate.workspace.merge import remove_stale_locks
from mailgate.workspace.publish import FromCheckout, FromWorktree, Publisher, Pushed, Source
from mailgate.workspace.record import BranchRecord, branch_name
from mailgate.workspace.thread_change import InPlace, Unseen, revisions_of

REFUSED = "Nothing was pushed."

_NOTHING = Content("notice", "There is nothing to propose: this thread has no change of its own.")


async def run(action: Action) -> Result:
    store, job = action.store, action.job
    workspace = Workspace.of(store, action.config, job.thread_id)
    process_tag = f"pr-{workspace.thread.token}"
    if job.started_at:  # a push may have outlived the crash
        await end_processes({process_tag})
    subject = subject_of(store, action.config, job.thread_id)
    request = _Request(
        workspace,
        subject,
        title=workspace.record.title or subject or "Changes by mail",
        needed=turns_with_patches(store, job.thread_id),
        process_tag=process_tag,
        crashed_after=job.started_at,
        unseen_too=action.mail.intent.argument.lower() == "anyway",
    )
    return Result(await asyncio.to_thread(request.run))


@dataclass(frozen=True)
class _Request:
    """One `/pr`. Its methods block."""

    workspace: Workspace
    subject: str
    title: str
    needed: set[str]  # as `turns_with_patches` gives them
    process_tag: str
    crashed_after: float | None  # when a run began that a crash cut off
    unseen_too: bool

    def run(self) -> Content:
        workspace, notes = self.workspace, list[str]()
        try:
            with archive.opened(workspace.config.home.snapshots) as kept:
                if (source := self._source(kept, notes)) is None:
                    return _NOTHING
                notes += workspace.git_settings(source.git).notes
                if not (remote := workspace.remote(source.git, source.target, self.process_tag)):
                    raise GitError(f"{source.git.top} has no remote named origin. Add one.")
                forge = forge_of(remote)
                publisher = Publisher(source, remote, forge, workspace.paths.top)
                pushed = publisher.push(self.title, unseen_too=self.unseen_too)
        except Unseen as error:
            return unseen_refusal(REFUSED, error, Link("Push anyway", "/pr anyway"))
        except (GitError, StoreError, OSError) as error:
            text = "The push did not go through. The work is kept: mend the cause, and send `/pr`."
            return Content("failure", text, (self._why(error),), footer=tuple(notes))
        if pushed is None:
            return replace(_NOTHING, footer=tuple(notes))
        content = self._propose(pushed, forge)
        where = f"{pushed.commit[:10]} on {remote.name}/{pushed.branch}\n{self.title}"
        blocks = (*content.blocks, Verbatim("Pushed", where))
        return replace(content, blocks=blocks, footer=(*pushed.notes, *notes))

    def _source(self, kept: archive.Archive, notes: list[str]) -> Source | None:
        known = revisions_of(kept, self.workspace.thread.token)
        if tree := self.workspace.worktree:
            if not tree.exists:
                return None
            if self.crashed_after:
                locks = [tree.own().directory / name for name in ("index.lock", "HEAD.lock")]
                locks.append(tree.common() / f"refs/heads/{tree.branch}.lock")
                remove_stale_locks(locks, self.crashed_after)
            return FromWorktree(tree, known)
        if self.needed - {each.cause for each in known}:
            raise GitError(
                "Some of this thread's changes are older than keep_days, and can no longer be "
                "told from yours. Make the commit in a terminal."
            )
        if not known:
            return None
        change = InPlace(kept, known)
        if (repository := repository_of(change.directory)) is None:
            raise GitError(f"{change.directory} is not in a git repository.")
        if change.left_out:
            notes.append(f"Left out, as no diff has shown it: {named(sorted(change.left_out))}")
        return FromCheckout(repository.git, change, branch_name(self.subject))

    def _propose(self, pushed: Pushed, forge: Forge | None) -> Content:
        """Open or update the pull request for what is pushed."""
        top, record = self.workspace.paths.top, self.workspace.record
        if shared := pushed.shared_request:
            BranchRecord.update(top, pull_request=shared.url)
            return Content("notice", f"Pushed to the target's open pull request: <{shared.url}>")
        if forge is None:
            text = (
                "Pushed. Open a pull request from that branch on your remote's website. mailgate "
            )
            text += "opens it for you once `gh` or `glab` is installed and logged in to that host."
            return Content("notice", text)
        form = f"<{forge.form(pushed.branch, pushed.base)}>"
        if not forge.is_installed:
            text = f"Pushed. Open the pull request at {form}\n\n"
            return Content("notice", text + f"With `{forge.program}` installed, mailgate opens it.")
        try:
            if request := forge.find(pushed.branch):
                # Only what has changed here, so that an edit on the website stays.
                base = "" if pushed.base == record.pull_request_base else pushed.base
                title = "" if self.title == record.pull_request_title else self.title
                is_ours = request.url == record.pull_request
                if is_ours and (base or title):
                    forge.edit(request, base, title)
                is_changed = pushed.is_new or base or title or self.crashed_after
                text = (
                    "Updated the pull request" if is_changed else "The pull request is up to date"
                )
                text = text if is_ours else "The pull request is open"
            else:
                request = forge.create(pushed.branch, pushed.base, self.title)
                text = "Opened the pull request"
        except GitError as error:
            text = f"Pushed, but `{forge.program}` failed. Mend the cause and send `/pr` again, "
            return Content("failure", f"{text}or go to {form}", (self._why(error),))
        given = {"pull_request_base": pushed.base, "pull_request_title": self.title}
        BranchRecord.update(top, pull_request=request.url, **given)
        return Content("notice", f"{text}: <{request.url}>")

    def _why(self, error: Exception) -> Verbatim:
        return Verbatim("Why", self.workspace.config.redact(str(error)))


COMMAND = SlowCommand(
    run,
    "pushes the thread's work, and opens or updates a pull request.",
    "anyway",
    when_idle("/pr", REFUSED),
)
