"""The mail with which a turn ends: an answer, a request or a failure, and what was changed."""

import os
from dataclasses import replace

from mailgate.agents.base import Failure, Outcome, Request, RequestKind
from mailgate.mail.model import Attachment, Content, Link, Verbatim
from mailgate.workspace.changes import Changes

MAX_INLINE_DIFF = 300  # lines
MAX_SAID = 20_000  # characters shown below the cause of a failure
WORDS_BELOW = "Words below this command start no turn. They go along with your next mail."

_ASKS = {
    RequestKind.COMMAND: (
        "asks to run this command outside the sandbox, with your rights",
        "Command",
    ),
    RequestKind.FETCH: ("asks to fetch this address, which can carry data to its host", "Address"),
    RequestKind.PLAN: ("asks you to approve this plan", "Plan"),
    RequestKind.QUESTION: ("has a question", "Question"),
}
_ALWAYS = {RequestKind.COMMAND: "this exact command", RequestKind.FETCH: "this host"}


def asking(agent: str, request: Request, workdir: str) -> Content:
    """The request comes first, so that nothing the agent wrote can pose as it."""
    asks, title = _ASKS[request.kind]
    answers = ["yes", "no"]
    how = "Reply `yes` or `no`."
    if request.kind == RequestKind.QUESTION:
        answers = [str(number + 1) for number in range(len(request.options))]
        how = "Reply with an option's number, or in your own words."
    else:
        if request.kind in _ALWAYS and request.scope:
            answers.append("always")
            how += f" `always` approves {_ALWAYS[request.kind]} for the rest of this thread."
        how += " A reply that begins otherwise declines, and goes to the agent."
    blocks = [Verbatim(title, request.shown, "bash" if request.kind == RequestKind.COMMAND else "")]
    if request.kind == RequestKind.COMMAND:
        blocks.append(Verbatim("Directory", workdir))
    if request.reason:
        blocks.append(Verbatim("Its reason", request.reason))
    links = tuple(Link(answer.capitalize(), answer) for answer in answers)
    return Content("approval", f"**{agent}** {asks}.\n\n{how}", tuple(blocks), links)


def answer(agent: str, outcome: Outcome, workdir: str) -> Content:
    content = Content("answer", outcome.text.strip() or f"({agent} finished without a word.)")
    if outcome.request:
        content = asking(agent, outcome.request, workdir)
        if said := outcome.text.strip():
            content = replace(content, blocks=(*content.blocks, Verbatim("It said", said)))
    denied = [f"Denied: {', '.join(outcome.denied)}"] if outcome.denied else []
    files = tuple(Attachment(name, "", data) for name, data in outcome.files)
    return replace(content, footer=(*denied, *outcome.notes), attachments=files)


def transcript(outcome: Outcome) -> str:
    """The turn's words as other agents are later told them."""
    asked = f"\n\nAsked for approval: {outcome.request.shown}" if outcome.request else ""
    return (outcome.text + asked).strip()


def failure(agent: str, error: Failure, detail: str) -> Content:
    """`detail` is the error's, without secrets."""
    retry = "Reply `/retry` to run the mail again." if error.retry else ""
    text = f"**{agent}** could not answer. {error.cause}\n\n" + f"{error.advice} {retry}".strip()
    details = (Verbatim("Details", detail[-4000:]),) if detail else ()
    return Content("failure", text.strip(), details)


def stopped(agent: str) -> Content:
    text = f"**{agent}** has been stopped, with all that it started. "
    return Content("notice", text + "Reply to go on from here, or `/retry` to resume that work.")


def with_words(content: Content, said: str) -> Content:
    """Add what an agent had said before its turn was cut short."""
    if not said.strip():
        return content
    files, said = content.attachments, said.strip()
    if len(said) > MAX_SAID:
        files += (Attachment("it-had-said.txt", "text/plain", said.encode(errors="replace")),)
        said = f"{said[:MAX_SAID]}\n[…] All of it is attached."
    blocks = (*content.blocks, Verbatim("It had said", said))
    return replace(content, blocks=blocks, attachments=files)


def with_changes(content: Content, changes: Changes, name: str) -> Content:
    """`name` is that of the attached files, less their endings."""
    blocks, files = list(content.blocks), list(content.attachments)
    if changes.summary:
        blocks.append(Verbatim("Changes", changes.summary))
    if changes.others:
        blocks.append(Verbatim("Changes that no diff shows", "\n".join(changes.others)))
    if changes.listing:
        files.append(Attachment(f"{name}-files.txt", "text/plain", os.fsencode(changes.listing)))
    if patch := changes.patch:
        files.append(Attachment(f"{name}.patch", "text/x-diff", patch))
        short = patch.count(b"\n") <= MAX_INLINE_DIFF and len(patch) <= MAX_INLINE_DIFF * 100
        if short and b"\nGIT binary patch\n" not in patch:
            blocks.append(Verbatim("Diff", patch.decode(errors="replace"), "diff"))
    footer = (*content.footer, *filter(None, [changes.trouble]))
    return replace(content, blocks=tuple(blocks), attachments=tuple(files), footer=footer)
