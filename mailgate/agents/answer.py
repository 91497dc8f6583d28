"""An agent's answer, gathered from the pieces in which it arrives.

The answer is all that the agent says in a turn. A report may well come before a tool call, and
nothing tells it from a remark on the way, unless the program itself marks remarks as commentary.
"""

from mailgate.agents.base import Failure, Progress

MAX_ANSWER = 16 * 1024 * 1024  # characters
CUT_OFF = "The answer was cut off at the model's output limit. Reply to have it go on."


class Answer:
    """Keeps `progress.said` up to date, so that a turn that fails does not lose its words."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._text = ""
        self._commentary = ""
        self._paragraph_ended = False

    @property
    def text(self) -> str:
        return _paragraphs(self._text, self._commentary).strip()

    def add(self, piece: str) -> None:
        """Append a piece, which may begin mid-word. Raises Failure past the size limit."""
        if self._paragraph_ended:
            self._text = _paragraphs(self._text, piece)
        else:
            self._text += piece
        if piece.strip():
            self._paragraph_ended, self._commentary = False, ""
        self._publish()

    def add_commentary(self, remark: str) -> None:
        """Keep a remark until more of the answer follows. It may explain a request or a failure."""
        self._commentary = _paragraphs(self._commentary, remark)
        self._publish()

    def end_paragraph(self) -> None:
        """Have the next piece start a new paragraph."""
        self._paragraph_ended = True

    def withdraw(self, ending: str) -> None:
        """Remove the end of the text, which has turned out not to be the agent's words."""
        self._text = self._text.removesuffix(ending)
        self._publish()

    def _publish(self) -> None:
        if len(self._text) + len(self._commentary) > MAX_ANSWER:
            cause = f"The agent's answer grew past {MAX_ANSWER >> 20} MiB."
            raise Failure(cause, "Ask for less, or for a file in its directory.", retry=False)
        self._progress.said = self.text


def _paragraphs(first: str, second: str) -> str:
    if not second:
        return first
    return first.rstrip() + "\n\n" + second.lstrip("\n")
