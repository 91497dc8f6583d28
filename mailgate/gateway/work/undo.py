"""`/undo`: take back what a turn and the thread's later turns changed.

An undo is a revision like a turn's, so it can be undone too. Its mail stays undecided until it has
ended, so after a crash it is carried out again, from the snapshot with which it began.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mailgate.agents.git import GitError
from mailgate.gateway.inbound import words
from mailgate.gateway.outbound import answers
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Link, Verbatim
from mailgate.store.arrivals import Taken
from mailgate.store.database import StoreError
from mailgate.store.spool import INLINE
from mailgate.store.store import Store
from mailgate.store.threads import Message
from mailgate.store.turns import Job
from mailgate.workspace import archive, revisions
from mailgate.workspace.changes import changes_of, name_of, named, ref_name, short
from mailgate.workspace.restore import restore
from mailgate.workspace.revisions import Revision, Scope
from mailgate.workspace.snapshot import Difference, is_file, same
from mailgate.workspace.undo import Plan


@dataclass(frozen=True)
class Outcome:
    content: Content
    for_agents: str = ""  # empty if nothing was changed


def cause_of(mail: Taken) -> str:
    """Names an undo's revision. With the time, since a restored database gives ids out again."""
    return f"undo {mail.id} {mail.taken_at}"


@dataclass(frozen=True)
class Start:
    """Which revision an `/undo` begins with: the first of these that is kept."""

    causes: tuple[tuple[str, ...], ...]  # by preference; within each, the oldest counts
    message_id: int  # the mail that was answered
    expired: bool


def start_of(store: Store, answered: Message, keep_days: int) -> Start:
    """Follow replies upwards to a turn. An earlier `/undo` on the way comes first, if it ran."""
    causes: list[tuple[str, ...]] = []
    jobs, turns = (
        store.jobs.of_thread(answered.thread_id),
        store.turns.of_thread(answered.thread_id),
    )
    message: Message | None = answered
    while message:
        taken = store.arrivals.get(message.arrival_id) if message.arrival_id else None
        if taken and (words.command(message.text) or "").startswith("/undo"):
            causes.append((cause_of(taken),))
        elif first := message.turn_id or _first_turn(message, jobs):
            causes.append(tuple(turn.marker for turn in turns if turn.id >= first))
            break
        message = store.threads.message(message.parent_id) if message.parent_id else None
    origin = message or answered
    return Start(tuple(causes), origin.id, answered.at < time.time() - keep_days * 86400)


def _first_turn(mail: Message, jobs: Sequence[Job]) -> int | None:
    return min(
        (job.turn_id for job in jobs if job.message_id == mail.id and job.turn_id), default=None
    )


class Undo:
    """One `/undo`. Its methods block."""

    def __init__(self, workspace: Workspace, mail: Taken, start: Start) -> None:
        self._workspace = workspace
        self._home = workspace.site.home
        self._hidden = workspace.hidden
        self._cause = cause_of(mail)
        self._number = mail.id
        self._start = start

    def directories(self) -> list[Path]:
        """Where it would write; empty if there is nothing to take back. Raises StoreError."""
        with archive.opened(self._home.snapshots) as kept:
            return list(dict.fromkeys(each.scope.directory for each in self._chosen(kept)))

    def has_begun(self) -> bool:
        with archive.opened(self._home.snapshots) as kept:
            return revisions.find(kept, self._cause) is not None

    def run(self, *, force: bool, merged: bool) -> Outcome:
        """`merged`: a `/merge` has come since, so the thread's commits may have landed."""
        try:
            with archive.opened(self._home.snapshots) as kept:
                return self._run(kept, force=force, merged=merged)
        except (StoreError, OSError) as error:
            text = "The undo could not be completed. Mend the cause, and send `/undo` again."
            return Outcome(Content("failure", text, (Verbatim("Why", str(error)),)))

    def _chosen(self, kept: archive.Archive) -> list[Revision]:
        known = revisions.of_thread(kept, self._workspace.thread.token)
        known = [each for each in known if each.cause != self._cause]
        for causes in self._start.causes:
            for number, revision in enumerate(known):
                if revision.cause in causes:
                    return known[number:]
        return []

    def _run(self, kept: archive.Archive, *, force: bool, merged: bool) -> Outcome:
        chosen = [revisions.end(kept, each) for each in self._chosen(kept)]
        loan = self._workspace.loan
        if not (revision := revisions.find(kept, self._cause)):
            if loan:
                loan.lend()
            token = self._workspace.thread.token
            revision, _ = revisions.begin(kept, token, self._cause, self._scope(chosen))
        plan = Plan(revision.before, chosen, force=force, keep_branch=merged)
        notes = _notes(plan, revision.scope)
        if plan.conflicts or not plan.steps:
            kept.drop_revision(self._cause)
            return Outcome(_refusal(plan, revision.scope, notes, force=force))
        if not revision.after:
            # After a crash some steps are done, and the owner may have edited other files.
            now, _ = revisions.take(kept, revision.scope)
            due = {
                p: new for p, new in plan.steps.items() if same(now.get(p), revision.before.get(p))
            }
            cleared = {p: new for p, new in plan.steps.items() if now.get(p) is None}
            restore(kept, due | cleared)
        changes = changes_of(
            revisions.end(kept, revision, lambda d: _is_other(d, plan)), "Restored"
        )
        if len(changes.patch) > INLINE:  # this mail is composed on the event loop
            changes = replace(changes, patch=b"")
        if loan and (trouble := loan.take_back()):
            notes.append(trouble)
        if merged:
            notes.append("The project keeps what /merge has landed. Merge again to land this undo.")
        text = "Undone. To take this back too, reply `/undo` to this mail."
        content = Content("notice", text, footer=tuple(notes))
        told = f"The sender has undone changes of this thread, which did this:\n{changes.text}"
        return Outcome(answers.with_changes(content, changes, f"undo-{self._number}"), told)

    def _scope(self, chosen: Sequence[Revision]) -> Scope:
        """That of the last revision, with the others' directories too."""
        last = chosen[-1].scope
        git = None
        with suppress(GitError):
            git = self._workspace.worktree.own() if self._workspace.worktree else None
        git = git if git and git.top == last.directory else None
        roots = [root for each in chosen for root in each.scope.roots]
        scope = Scope.of(last.directory, roots, self._hidden, git)
        # What was ignored then is about to come back, and must stay out of the mail.
        ignored = [
            name for each in chosen if each.scope.top == last.top for name in each.scope.ignored
        ]
        now = scope.ignored if scope.top == last.top else ()
        return replace(
            last, roots=scope.roots, hidden=scope.hidden, ignored=(*ignored, *now), doubtful=()
        )


def _is_other(difference: Difference, plan: Plan) -> bool:
    """Whether somebody else changed a file, as they can between a crash and the next start."""
    return is_file(difference.new) and difference.path not in plan.steps


def _notes(plan: Plan, scope: Scope) -> list[str]:
    notes = []
    if plan.uncovered:
        names = named([name_of(path, scope.top) for path in dict.fromkeys(plan.uncovered)])
        notes.append(f"Not brought back, as no snapshot covered it: {names}")
    for change in plan.kept_refs:
        name = ref_name(change, scope.top, scope.own_git)
        before = f" It was at {short(change.old)} before." if change.old else ""
        notes.append(f"Not moved back, as it has newer or merged commits: {name}.{before}")
    if plan.doubtful:
        names = named([name_of(path, scope.top) for path in plan.doubtful])
        notes.append(f"Changed while the gateway was down, so left to /undo force: {names}")
    return notes


def _refusal(plan: Plan, scope: Scope, notes: list[str], *, force: bool) -> Content:
    if not plan.conflicts:
        text = "There is nothing to undo: the files are as they were before that turn."
        if notes:
            text = "Nothing could be undone."
        return Content("notice", text, footer=tuple(notes))
    names = named([name_of(path, scope.top) for path in dict.fromkeys(plan.conflicts)])
    if force:
        text = "Nothing was undone: something else now stands in the way. Move it away first."
        return Content("failure", text, (Verbatim("In the way of", names),))
    text = (
        "Nothing was undone: the same lines have been edited since. "
        f"`{words.UNDO_ANYWAY}` overwrites those edits, and can itself be undone."
    )
    links = (Link("Undo anyway", words.UNDO_ANYWAY),)
    return Content("failure", text, (Verbatim("Edited since", names),), links)
