"""An agent's report on comments: how it is asked for, read, and shown to the sender."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from mailgate.mail.sanitize import one_line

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
    "removed": "the diff removed these lines",
}


class Report(NamedTuple):
    done: bool  # otherwise it was skipped
    note: str


def is_html(path: str) -> bool:
    return path.lower().endswith((".html", ".htm", ".xhtml"))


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


def exchange(anchor: dict[str, Any], text: str, agent: str, note: str) -> str:
    """The passage, the sender's latest words on it and the report, as one paragraph."""
    quote = one_line(anchor.get("quote", "").strip(), EXCERPT)
    parts = {"On": quote, "You": text.rpartition(REOPENED)[2], agent: note}
    lines = "\n".join(f"{who}: {said}" for who, said in parts.items() if said).splitlines()
    return "\n".join(line for line in lines if line.strip("> \t`~"))


def where(anchor: dict[str, Any]) -> str:
    """Where a resolved anchor is, in brackets."""
    if anchor.get("kind") == "file":
        return "(as a whole)"
    if "line" in anchor:
        return f"(line {anchor['line']})"
    return f"(orphaned: {_ORPHANS[anchor.get('reason')]})"
