"""The mail with which a turn ends: an answer, a request or a failure."""

import re
from dataclasses import replace

from mailgate.agents.base import Failure, Outcome, Request, RequestKind
from mailgate.mail.model import Attachment, Block, Content, Link, Rendered, Verbatim, commands
from mailgate.mail.sanitize import clipped, revealed

MAX_GIST = 80  # characters of a request in its mail's first line
MAX_CODE_GIST = 48
MAX_SAID = 20_000  # characters shown below the cause of a failure
WORDS_BELOW = "Words below this command start no turn. They go along with your next mail."
WORDS_BESIDE = "Words beside /stop start no turn. To have words run, put them below it."

_ASKS = {
    RequestKind.COMMAND: ("asks to run {} outside the sandbox, with your rights.", "Command"),
    RequestKind.FETCH: ("asks to fetch {}, which can carry data to its host.", "Address"),
    RequestKind.HOST: ("asks to let sandboxed commands reach {}.", "Host"),
    RequestKind.TOOL: ("asks to call {}, which is not marked read-only.", "Call"),
    RequestKind.SCHEDULE: ("asks to set up a schedule: {}", "Schedule"),
    RequestKind.PLAN: ("asks you to approve this plan: {}", "Plan"),
    RequestKind.QUESTION: ("has a question: {}", "Question"),
}
_PROSE = (RequestKind.PLAN, RequestKind.QUESTION)
_ALWAYS = {
    RequestKind.COMMAND: "this exact command",
    RequestKind.FETCH: "this host",
    RequestKind.HOST: "this host",
    RequestKind.TOOL: "this tool, with any input,",
}


def asking(agent: str, request: Request, workdir: str) -> Content:
    """The request comes first, so that nothing the agent wrote can pose as it."""
    asks, title = _ASKS[request.kind]
    links = [Link("Yes", "yes", primary=True), Link("No", "no")]
    how = "Reply `yes` or `no`."
    if request.kind == RequestKind.QUESTION:
        links = [Link(f"{n} · {label}", str(n)) for n, label in enumerate(_labels(request), 1)]
        how = "Reply with an option's number, or in your own words." if links else ""
    else:
        if request.kind in _ALWAYS and request.scope:
            links.append(Link("Always", "always"))
            how += f" `always` approves {_ALWAYS[request.kind]} for the rest of this thread."
        how += " A reply that begins otherwise declines, and goes to the agent."
    blocks: list[Block] = [Verbatim(title, request.shown)]
    if request.kind in _PROSE:
        blocks = [Rendered(title, request.shown)]
    elif request.kind == RequestKind.COMMAND:
        blocks = [Verbatim(title, request.shown, "bash"), Verbatim("Directory", workdir)]
    if request.reason:
        title = "Needed by" if request.kind == RequestKind.HOST else "Its reason"
        blocks.append(Verbatim(title, request.reason))
    body = f"**{agent}** {asks.format(_gist(request))}\n\n{how}".strip()
    return Content("approval", body, tuple(blocks), tuple(links))


def _gist(request: Request) -> str:
    """The start of a request, for an inbox's preview: as code or in quotes that it cannot close."""
    if request.kind in _PROSE:
        lines = (re.sub(r"^[#>\s]+|[`*]", "", line) for line in request.shown.splitlines())
        first = re.sub('["“”]', "'", next(filter(None, lines), ""))
        return "“" + re.sub(r"[\\\[<&~]|\b_", r"\\\g<0>", clipped(first.strip(), MAX_GIST)) + "”"
    first, more, _ = revealed(request.shown.strip()).partition("\n")
    code = clipped(f"{first} …" if more else first, MAX_CODE_GIST)
    marks = "`" * (max(map(len, re.findall("`+", code)), default=0) + 1)
    return f"{marks} {code} {marks}" if "`" in code else f"`{code}`"


def _labels(request: Request) -> list[str]:
    """The options' own words. Where there are several questions, an option begins with its own."""
    labels = list(request.options)
    for question in filter(None, request.shown.splitlines()):
        labels = [label.removeprefix(f"{question} ") for label in labels]
    return labels


def answer(agent: str, outcome: Outcome, workdir: str) -> Content:
    content = Content("answer", outcome.text.strip() or f"({agent} finished without a word.)")
    if outcome.request:
        content = asking(agent, outcome.request, workdir)
        if said := outcome.text.strip():
            content = replace(content, details=(Rendered(f"{agent} also said", said),))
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
    return Content("failure", text.strip(), details, commands("/retry") if error.retry else ())


def stopped(agent: str) -> Content:
    text = f"**{agent}** has been stopped, with all that it started. "
    text += "Reply to go on from here, or `/retry` to resume that work."
    return Content("notice", text, links=commands("/retry"))


def with_words(content: Content, said: str) -> Content:
    """Add what an agent had said before its turn was cut short."""
    if not said.strip():
        return content
    files, said = content.attachments, said.strip()
    if len(said) > MAX_SAID:
        files += (Attachment("it-had-said.txt", "text/plain", said.encode(errors="replace")),)
        said = f"{said[:MAX_SAID]}\n[…] All of it is attached."
    blocks = (*content.blocks, Rendered("It had said", said))
    return replace(content, blocks=blocks, attachments=files)
