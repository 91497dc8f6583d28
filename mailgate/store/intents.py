"""What a person's mail asks for. It is read once, at admission, and stored with the message."""

import json
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Self


class IntentKind(StrEnum):
    PROMPT = auto()  # words for an agent
    COMMAND = auto()  # such as `/stop`
    VERDICT = auto()  # the answer to the request that it replies to
    COMMENTS = auto()  # on a file or a diff


class Verdict(StrEnum):
    YES = auto()
    ALWAYS = auto()
    NO = auto()


@dataclass(frozen=True)
class NewComment:
    """One comment as it was read, for the agent that showed what it is about."""

    agent: str
    text: str
    file: str | None = None
    anchor: dict[str, Any] = field(default_factory=dict)
    reopens: int | None = None  # the id of an earlier comment


@dataclass(frozen=True)
class Intent:
    kind: IntentKind = IntentKind.PROMPT
    # The sender typed something for an agent. A command, and a signature below one, do not count.
    has_prompt: bool = False
    # Any text follows the command or the first line, even if it is only a signature.
    has_trailing_text: bool = False
    subject_is_request: bool = False  # the mail has no words but its subject
    command: str = ""
    skill: str = ""  # a prompt opens with `/NAME`, which may be a skill or a custom command
    argument: str = ""  # of either
    stands_alone: bool = False  # nothing follows the skill's name on its line
    chain: tuple[str, ...] = ()  # the agents that are to run one after another
    verdict: Verdict | None = None  # also of a prompt whose only word is one, such as "yes"
    answer: str = ""  # to a question: the chosen options, one a line, or the sender's own words
    unclear: tuple[str, ...] = ()  # the lines that keep a yes from approving
    comments: tuple[NewComment, ...] = ()
    trigger: str = ""  # it is a robot's mail, as material under this trigger's prompt

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["kind"] = IntentKind(fields.get("kind", IntentKind.PROMPT))
        fields["verdict"] = Verdict(fields["verdict"]) if fields.get("verdict") else None
        fields["chain"] = tuple(fields.get("chain", ()))
        fields["unclear"] = tuple(fields.get("unclear", ()))
        fields["comments"] = tuple(NewComment(**each) for each in fields.get("comments", ()))
        return cls(**fields)
