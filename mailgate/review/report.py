"""An agent's report on comments: how it is asked for, read, and shown to the sender."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from mailgate.mail.sanitize import clipped

EXCERPT = 60  # characters of a passage, beside its comment's outcome
REOPENED = "\n\nReopened: "  # between a comment and the later words on it
INSTRUCTION = (
    "End your answer with one line for each, `#NUMBER done: what you did` or "
    "`#NUMBER skipped: why`."
)
# The heading of a comment's outcome, by which a reply that quotes it reopens that comment.
TAG = re.compile(r"\[#(\d{1,18})\]\s+(?:resolved|dismissed|not\s+reported)")

# Models dress such a line as a list item, in bold or as code. Indented lines go on with its note.
_REPORT = re.compile(
    r"^(?>(?:[ \t*•-]|\d{1,3}[.)] )*)(`)?\[?#(\d{1,18})[\] *:—–-]*+(done|skipped)\b[*:.]*+ *"
    r"(.*(?:\n[ \t]++(?![-*• \d.)`\[]*+#\d).+)*)$\n?",
    re.I | re.M,
)
_ORPHANS = {
    None: "the passage has changed, gone or been repeated",
    "missing": "the quote is not in the file",
    "ambiguous": "the quote fits several places",
    "scripted": "it was found in the browser but not in the source, so a script may make it",
    "removed": "the diff removed these lines",
}


class Report(NamedTuple):
    done: bool  # otherwise it was skipped
    note: str


def is_html(path: str) -> bool:
    return path.lower().endswith((".html", ".htm", ".xhtml"))


def is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".markdown"))


def reports_in(answer: str, numbers: Collection[int]) -> tuple[str, dict[int, Report]]:
    """An answer without its lines on these comments, and what those lines report."""
    reports: dict[int, Report] = {}

    def take(line: re.Match[str]) -> str:
        code, number, outcome, note = line.groups()
        if int(number) not in numbers:
            return line[0]
        if code and note.count("`") == 1:
            note = note.replace("`", "", 1)
        reports[int(number)] = Report(outcome.lower() == "done", note.strip())
        return ""

    return _REPORT.sub(take, answer).strip(), reports


def reopened(text: str, note: str, later: str) -> str:
    """A comment's text once the sender has answered the report on it."""
    reported = f"\n\nThe report on it was: {note}" if note else ""
    return f"{text}{reported}{REOPENED}{later}"


def exchange(anchor: dict[str, Any], file: str | None, text: str, agent: str, note: str) -> str:
    """The passage, the sender's latest words on it and the report, in Markdown."""
    quote = clipped(" ".join(anchor.get("quote", "").split()), EXCERPT).replace("`", "")
    if quote and file and is_markdown(file):
        quote = re.sub(r"^(?:#+|[-*+>]|\d+[.)]) |\*\*", "", quote)
    elif quote and file and not is_html(file):
        first, more, _ = anchor["quote"].strip().partition("\n")
        quote = clipped(f"{first.strip()} …" if more else first, EXCERPT).replace("`", "'")
        quote = f"`{quote}`"
    parts = {">": quote, "**You:**": text.rpartition(REOPENED)[2], f"**{agent}:**": note}
    return "\n\n".join(
        f"{who}\n{said}" if said.startswith("```") else f"{who} {said}"
        for who, said in parts.items()
        if said
    )


def where(anchor: dict[str, Any]) -> str:
    """Where a resolved anchor is, in brackets, for the agent."""
    if anchor.get("kind") == "file":
        return "(as a whole)"
    if "line" in anchor:
        return f"(line {anchor['line']})"
    return f"(orphaned: {_ORPHANS[anchor.get('reason')]})"


def outcome(number: int, state: str, name: str, anchor: dict[str, Any], *, done: bool) -> str:
    """The heading of a comment's outcome. `anchor` is resolved, and `name` is its file's."""
    heading = f"[#{number}] {state} in {name}" if name else f"[#{number}] {state}"
    if anchor.get("kind") == "file" or "line" in anchor:
        return f"{heading} {where(anchor)}"
    # A passage that was changed as asked is expected to be gone. One of an answer has no file.
    if done or not anchor.get("file"):
        return heading
    return f"{heading} ({_ORPHANS[anchor.get('reason')]})"
