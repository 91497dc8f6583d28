"""`/undo`: take back what a turn and the thread's later turns changed.

An undo is a revision like a turn's, so it can be undone too. After a crash it is carried out
again, from the snapshot with which it began.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Event

from mailgate.agents.git import GitError
from mailgate.gateway.outbound.changes import with_changes
from mailgate.gateway.work import approvals
from mailgate.gateway.work.actions.base import Action, Result, SlowCommand, cause_of
from mailgate.gateway.work.copies import make_from
from mailgate.gateway.work.directories import Workspace
from mailgate.mail.model import Content, Link, Verbatim, commands
from mailgate.store.approvals import ApprovalState
from mailgate.store.database import StoreError
from mailgate.store.messages import Message, MessageKind
from mailgate.store.store import Store
from mailgate.workspace import archive, copying, revisions
from mailgate.workspace.changes import changes_of, name_of, named, ref_name, short
from mailgate.workspace.copying import Original
from mailgate.workspace.restore import restore
from mailgate.workspace.revisions import Revision, Scope
from mailgate.workspace.snapshot import Difference, is_file, same
from mailgate.workspace.undo import Plan

UNDO_ANYWAY = "/undo force"

_NO_SNAPSHOT = (
    "There is nothing to undo: no snapshot is kept of that turn or a later one. "
    "Only agents that can write have them. Reply to the answer that shows the change."
)


async def run(action: Action) -> Result:
    store, mail, days = action.store, action.mail, action.config.settings.keep_days
    if (answered := store.messages.parent_of(mail)) is None:
        text = "There is nothing to undo here. Reply `/undo` to the answer that shows a change."
        return Result(Content("notice", text))
    if store.messages.is_live_answer(answered):
        text = f"Nothing was undone: **{answered.author}** is a live session, whose changes may "
        return Result(Content("notice", text + "be mixed with yours. Ask it to take them back."))
    if answered.at < min(mail.at, time.time()) - days * 86400:
        text = f"Nothing was undone: snapshots are kept for {days} days (`keep_days`)."
        return Result(Content("failure", text))
    workspace = Workspace.of(store, action.config, mail.thread_id, answered.author)
    starts, origin = _starts(store, answered)
    merged = store.messages.merged_since(origin)
    # A turn whose mail has a patch has changed files, so later turns alone are not enough.
    patched = origin.document and origin.document not in origin.text
    turns = store.turns.in_mail_of(origin.turn_id) if origin.turn_id and patched else []
    needed = turns[0].process_tag if turns else None
    name = f"undo-{mail.arrival_id}"
    undo = Undo(workspace, cause_of(store, mail), starts, needed, name, action.abandoned)
    force = mail.intent.argument.lower() == "force"
    content, for_agents = await undo.run(force=force, merged=merged)
    if not for_agents:
        return Result(content)

    # Requests were about the files as they no longer are.
    requests = approvals.pending(store, mail.thread_id)
    withdrawn = (f"The request from {request.agent} is withdrawn." for request in requests)
    withdraw = partial(approvals.withdraw, store, mail.thread_id, ApprovalState.UNDONE)
    content = replace(content, footer=(*content.footer, *withdrawn))
    fields = {"kind": MessageKind.UNDO, "text": for_agents}
    return Result(content, fields, runs_words=True, also=withdraw)


COMMAND = SlowCommand(
    run, "takes back the changes of the answer that you reply to, and later ones.", "force"
)


def _starts(store: Store, answered: Message) -> tuple[list[set[str]], Message]:
    """The causes of the revisions that an undo may begin with, and the message they lead up to.

    Replies are followed upwards to a turn. A command on the way comes first, if it changed files.
    """
    starts: list[set[str]] = []
    for message in store.messages.ancestors(answered):
        taken_by = [job.turn_id for job in store.jobs.of_message(message.id) if job.turn_id]
        if message.intent.command in ("/undo", "/discard", "/branch"):
            starts.append({cause_of(store, message)})
        elif store.messages.is_live_answer(message):  # the turns above it are not meant
            break
        elif first := message.turn_id or min(taken_by, default=None):
            first = store.turns.in_mail_of(first)[0].id
            turns = store.turns.of_thread(answered.thread_id)
            return [*starts, {turn.process_tag for turn in turns if turn.id >= first}], message
    return starts, answered


class Undo:
    """One `/undo`. Its private methods block."""

    def __init__(
        self,
        workspace: Workspace,
        cause: str,
        starts: Sequence[set[str]],
        needed: str | None,
        name: str,
        abandoned: Event,
    ) -> None:
        self._workspace = workspace
        self._cause = cause
        self._starts = starts
        self._needed = needed  # the cause of a revision without which nothing is undone
        self._name = name  # of the reply's attachments
        self._abandoned = abandoned

    async def run(self, *, force: bool, merged: bool) -> tuple[Content, str]:
        """The reply, and what agents are told if anything was changed.

        `merged`: a `/merge` has come since, so the thread's commits may have landed.
        """
        try:
            if removal := await asyncio.to_thread(self._make_way):
                return await self._bring_back(*removal)
            return await asyncio.to_thread(self._reverse, force=force, merged=merged)
        except (GitError, StoreError, OSError) as error:
            text = "The undo could not be completed. Mend the cause, and send `/undo` again."
            return Content("failure", text, (Verbatim("Why", str(error)),)), ""

    def _make_way(self) -> tuple[Original, bool] | None:
        """If a worktree was removed since, put today's away and return that one.

        Also returns whether there are revisions before its removal that are yet to be undone.
        """
        workspace = self._workspace
        if workspace.worktree is None:
            return None
        with archive.opened(workspace.config.home.snapshots) as kept:
            chosen = self._chosen(kept)
            if (removal := next((each for each in chosen if each.scope.put_away), None)) is None:
                return None
            copying.put_away(kept, workspace.worktree, self._cause, workspace.hidden, removal.cause)
            return Original.put_away_in(removal), removal is not chosen[0]

    async def _bring_back(self, original: Original, is_partial: bool) -> tuple[Content, str]:
        notes = await make_from(self._workspace, original)
        text, blocks = "Undone: this thread has no branch, as before.", []
        told = "The sender has dropped the thread's branch with all its work. You start afresh."
        if original.commit:
            name = self._workspace.record.name
            text, blocks = "The branch and its worktree are back.", [Verbatim("Branch", name)]
            told = f"The sender has brought back the branch {name}, as it was when it was dropped."
        if is_partial:
            text += " To take back the earlier turns too, reply `/undo` to that answer again."
        return Content("notice", text, tuple(blocks), commands("/undo"), tuple(notes)), told

    def _reverse(self, *, force: bool, merged: bool) -> tuple[Content, str]:
        with archive.opened(self._workspace.config.home.snapshots) as kept:
            return self._run(kept, force=force, merged=merged)

    def _chosen(self, kept: archive.Archive) -> list[Revision]:
        known = revisions.of_thread(kept, self._workspace.thread.token)
        known = [each for each in known if each.cause != self._cause]
        for causes in self._starts:
            for number, revision in enumerate(known):
                if revision.cause in causes:
                    return copying.still_in_effect(known[number:])
        return []

    def _run(self, kept: archive.Archive, *, force: bool, merged: bool) -> tuple[Content, str]:
        chosen = [revisions.end(kept, each) for each in self._chosen(kept)]
        if (tree := self._workspace.worktree) and tree.exists:
            chosen = [revisions.relocated(each, tree.common().resolve()) for each in chosen]
        if self._needed and not revisions.find(kept, self._needed):
            return Content("failure", "Nothing was undone: no snapshot is kept of that turn."), ""
        if not chosen:
            return Content("notice", _NO_SNAPSHOT), ""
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
            return _refusal(plan, revision.scope, notes, force=force), ""
        if not revision.after:
            # After a crash some steps are done, and the owner may have edited other files.
            now, _ = revisions.take(kept, revision.scope, self._abandoned)
            due = {
                p: new for p, new in plan.steps.items() if same(now.get(p), revision.before.get(p))
            }
            cleared = {p: new for p, new in plan.steps.items() if now.get(p) is None}
            restore(kept, due | cleared)
        changes = changes_of(
            revisions.end(kept, revision, lambda d: _is_other(d, plan)), "Restored"
        )
        if loan and (trouble := loan.take_back()):
            notes.append(trouble)
        if merged:
            notes.append("The project keeps what /merge has landed. Merge again to land this undo.")
        text = "Undone. To take this back too, reply `/undo` to this mail."
        content = Content("notice", text, links=commands("/undo"), footer=tuple(notes))
        told = f"The sender has undone changes of this thread, which did this:\n{changes.text}"
        return with_changes(content, changes, self._name), told

    def _scope(self, chosen: Sequence[Revision]) -> Scope:
        """That of the last revision, with the others' directories too."""
        last = chosen[-1].scope
        git = self._workspace.git()
        git = git if git and git.top == last.directory else None
        roots = [root for each in chosen for root in each.scope.roots]
        scope = Scope.of(last.directory, roots, self._workspace.hidden, git)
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
        f"`{UNDO_ANYWAY}` overwrites those edits, and can itself be undone."
    )
    links = (Link("Undo anyway", UNDO_ANYWAY, primary=True),)
    return Content("failure", text, (Verbatim("Edited since", names),), links)
