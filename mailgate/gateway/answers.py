"""The mail with which a turn ends: an answer, a request or a failure, and what was changed."""

from dataclasses import replace

from mailgate.agents.backend import Failure, Outcome
from mailgate.gateway import approvals
from mailgate.mail.model import Attachment, Content, Verbatim
from mailgate.workspace.changes import Changes

MAX_INLINE_DIFF = 300  # lines


def cut_off(how: str) -> Failure:
    return Failure(
        f"The turn was interrupted: the gateway {how} while it ran.",
        "Its processes have been ended. It may have done part of its work.",
    )


def answer(agent: str, outcome: Outcome, workdir: str) -> Content:
    content = Content("answer", outcome.text.strip() or f"({agent} finished without a word.)")
    if outcome.request:
        content = approvals.asking(agent, outcome.request, workdir)
        if said := outcome.text.strip():
            content = replace(content, blocks=(*content.blocks, Verbatim("It said", said)))
    denied = [f"Denied: {', '.join(outcome.denied)}"] if outcome.denied else []
    files = tuple(Attachment(name, "", data) for name, data in outcome.files)
    return replace(content, footer=(*denied, *outcome.notes), attachments=files)


def transcript(outcome: Outcome) -> str:
    """The turn's words as other agents are later told them."""
    asked = f"\n\nAsked for approval: {outcome.request.shown}" if outcome.request else ""
    return (outcome.text + asked).strip()


def failure(agent: str, error: Failure) -> Content:
    text = f"**{agent}** could not answer. {error.cause}\n\n"
    text += f"{error.advice} Reply `/retry` to run the mail again.".strip()
    details = (Verbatim("Details", error.detail[-4000:]),) if error.detail else ()
    return Content("failure", text, details)


def stopped(agent: str) -> Content:
    text = f"**{agent}** has been stopped, with all that it started. "
    return Content("notice", text + "Reply to go on from here, or `/retry` to resume that work.")


def with_changes(content: Content, changes: Changes, turn: int) -> Content:
    blocks, files = list(content.blocks), list(content.attachments)
    if changes.summary:
        blocks.append(Verbatim("Changes", changes.summary))
    if patch := changes.patch:
        files.append(Attachment(f"turn-{turn}.patch", "text/x-diff", patch))
        short = patch.count(b"\n") <= MAX_INLINE_DIFF and len(patch) <= MAX_INLINE_DIFF * 100
        if short and b"\nGIT binary patch\n" not in patch:
            blocks.append(Verbatim("Diff", patch.decode(errors="replace"), "diff"))
    footer = (*content.footer, *filter(None, [changes.trouble]))
    return replace(content, blocks=tuple(blocks), attachments=tuple(files), footer=footer)
