"""Distinguishes emoji reactions from typed replies.

Gmail and RFC 9078 mark a reaction with a MIME part, and Outlook only with a picture and a line of
text. A mark is not enough, since RFC 9078 §3 allows other content beside it: the mail must also
say nothing but the emoji and its client's stock line.
"""

import re
from collections.abc import Sequence

from mailgate.mail.model import Mail, ReactionMark

MAX_LINES = 5  # an emoji, a stock line, and a link that may be wrapped
MAX_LINE = 400  # characters

_KEYCAP = re.compile("[0-9#*]\ufe0f?\u20e3")  # the only emoji with ASCII in them
_GMAIL_LINK = re.compile(r"\s?<https://[^<>]*emojireaction[^<>]*>")
# "[like]" is the picture's text. It is "[0]" when a reaction is taken back.
_OUTLOOK_LINE = re.compile(
    r"\[(?:image: )?(?:like|heart|celebrate|laugh|surprised|sad|0)\] ?.*[:：]"
)
_OUTLOOK_WORDS = " reacted to your message:"


def is_reaction(mail: Mail, own_lines: Sequence[str]) -> bool:
    """Whether a mail is only a reaction. `own_lines` are its unquoted, non-blank lines."""
    # Images do not count, because Outlook attaches those of the quoted mail.
    files = [file for file in mail.attachments if not file.content_type.startswith("image/")]
    if mail.forwarded or files or len(own_lines) > MAX_LINES:
        return False
    if any(len(line) > MAX_LINE for line in own_lines):
        return False
    text = _GMAIL_LINK.sub("", "\n".join(own_lines))
    worded = [line for line in text.split("\n") if not is_emoji(line)]
    if not worded:
        marked = mail.reaction_marks & {ReactionMark.GMAIL_PART, ReactionMark.STANDARD_PART}
        return bool(marked) and not mail.attachments
    if len(worded) > 1:
        return False
    if ReactionMark.GMAIL_PART in mail.reaction_marks and "Gmail" in worded[0]:
        return True  # "NAME reacted via Gmail", in the sender's language
    return _is_outlooks_line(mail, worded[0], opens_with_emoji=is_emoji(text[0]))


def may_be_reaction(mail: Mail) -> bool:
    """Whether a mail has any sign of a reaction, even if it also has typed text."""
    return bool(mail.reaction_marks) or _OUTLOOK_WORDS in mail.text


def is_emoji(text: str) -> bool:
    """Whether a text has no letter, digit or ASCII punctuation: at most emoji and white space."""
    characters = "".join(_KEYCAP.sub("", text).split())
    return not any(each.isascii() or each.isalnum() for each in characters)


def _is_outlooks_line(mail: Mail, line: str, *, opens_with_emoji: bool) -> bool:
    """Whether this is Outlook's reaction line. Unless it is in English, the picture is required."""
    tagged = bool(_OUTLOOK_LINE.fullmatch(line))
    if line.endswith(_OUTLOOK_WORDS):
        sender = mail.head.sender
        named = sender is not None and line == sender.name + _OUTLOOK_WORDS
        return tagged or named or opens_with_emoji
    return tagged and ReactionMark.OUTLOOK_PICTURE in mail.reaction_marks
