"""An agent's answer, gathered from the pieces in which it arrives.

The answer is all that the agent says in a turn, since a report may come before a tool call. Only
what the program itself marks as commentary is left out.
"""

from mailgate.agents.base import Failure

MAX_ANSWER = 16 * 1024 * 1024  # characters
CUT_OFF = "The answer was cut off at the model's output limit. Reply to have it go on."


def compacted(before: int | None, after: int | None) -> str:
    """The answer to `/compact`, given the context's tokens."""
    figures = f" from {before:,} to {after:,} tokens" if before and after else ""
    return f"The session has been compacted{figures}."


class Answer:
    """The answer so far. Adding to it raises Failure past the size limit."""

    def __init__(self) -> None:
        self.text = ""  # with the commentary that has come since the last piece
        self._pieces = ""
        self._commentary = ""
        self._paragraph_ended = False

    def add(self, piece: str) -> None:
        if self._paragraph_ended:
            self._pieces = _paragraphs(self._pieces, piece)
        else:
            self._pieces += piece
        if piece.strip():
            self._paragraph_ended, self._commentary = False, ""
        self._update()

    def add_commentary(self, remark: str) -> None:
        """Keep a remark until more of the answer follows. It may explain a request or a failure."""
        self._commentary = _paragraphs(self._commentary, remark)
        self._update()

    def end_paragraph(self) -> None:
        self._paragraph_ended = True

    def retract(self, ending: str) -> None:
        self._pieces = self._pieces.removesuffix(ending)
        self._update()

    def _update(self) -> None:
        if len(self._pieces) + len(self._commentary) > MAX_ANSWER:
            cause = f"The agent's answer grew past {MAX_ANSWER >> 20} MiB."
            raise Failure(cause, "Ask for less, or for a file in its directory.", retry=False)
        self.text = _paragraphs(self._pieces, self._commentary).strip()


def _paragraphs(first: str, second: str) -> str:
    if not second:
        return first
    return first.rstrip() + "\n\n" + second.lstrip("\n")
