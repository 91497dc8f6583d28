"""Recognises an auto-responder that does not mark its mail (RFC 3834 §5 asks it to).

Two things that the store knows give it away. Each of its mails follows one of ours, which a
script's do not. And each says what the last one said, apart from numbers, dates, ids and words
copied from our mail. A person does both with "continue", so a short text may repeat far longer.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePath

from mailgate.gateway.inbound import words
from mailgate.gateway.inbound.stages import Placed
from mailgate.store.senders import EXCERPT, Received, Senders, Sent

MAX_FORM_LETTERS = 4  # in a row; with the mail that set them off, that is five turns
MAX_REPEATS = 50  # in a row, of a short text or one that `/retry` has shown to be a person's
LOOK_BACK = MAX_REPEATS + 10  # mails, so that the start of such a run is in view
MAX_SENT = 4 * LOOK_BACK  # mails of ours that are looked at

# A repeated text of so many characters is a form letter; of fewer, if it comes back at once.
LONG, LONG_IF_QUICK = 40, 20
QUICK = 30  # seconds after our mail
PROMPTED = 15 * 60  # seconds within which a mail outside the thread may be a response to ours

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, where each character is a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_PIECE = re.compile(r"[A-Za-z0-9-]+")
_SERIAL = re.compile(
    r".*\d.*|.+[A-Z].*"  # a number or an id
    r"|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|May|June?|July?"
    r"|(?:Jan|Feb)(?:r?uary)?|Mar(?:ch)?|Apr(?:il)?|Aug(?:ust)?|(?:Sept?|Oct|Nov|Dec)(?:[eo]m?ber)?"
)
_ONLY_A_QUOTE = frozenset([">"])  # stands for the words of a mail that has none
_LONGEST_SERIAL = 200  # characters looked at
_PUNCTUATION = "!\"#'()*,.:;<>?[]`“”‘’«»…、。「」"


def reason(mail: Placed) -> str | None:
    message, intent = mail.message, mail.message.intent
    if mail.queued.from_shell or intent.verdict or intent.command:
        return None
    subject = f"{message.subject}\n" if intent.subject_is_request else ""
    received = Received(
        id=message.id,
        at=mail.queued.taken_at,
        subject=message.subject,
        text=subject + message.text[:EXCERPT],
        forwarded=message.forwarded[:EXCERPT],
        files=message.files,
        parent_id=message.parent_id,
        answers_ours=mail.parent is not None and mail.parent.is_ours,
    )
    if is_responding(mail.store.senders, mail.person, received):
        return "It repeats your earlier mails, each after one of ours, as an auto-responder would."
    return None


def is_responding(senders: Senders, person: str, mail: Received) -> bool:
    """Whether this mail, which is not stored yet, is one too many of an auto-responder's."""
    mails = [mail, *senders.received(person, LOOK_BACK)]  # the newest first
    stopped = senders.stopped_as_loop(person, LOOK_BACK)
    if _is_known(senders, person, mails, stopped):
        return True
    return _ends_run(senders, person, mails, stopped)


def _is_known(
    senders: Senders, person: str, mails: list[Received], stopped: list[Received]
) -> bool:
    """Whether it is the form letter that was stopped last, set off again by a later answer."""
    if not stopped or stopped[0].retried:
        return False
    mail, form = mails[0], _words_of(stopped[0])
    if not form or not form <= _words_of(mail):
        return False
    ours = senders.sent(person, mails[:3][-1].id, MAX_SENT)
    return (
        _all_prompted([mail], ours)
        and _says_nothing_new(mail, form.union(_words([stopped[0].subject])), ours)
        and _is_form_letter(mail, form, ours, signature=())
    )


def _ends_run(
    senders: Senders, person: str, mails: list[Received], stopped: list[Received]
) -> bool:
    if len(mails) <= MAX_FORM_LETTERS:
        return False
    # The form is what the last mails share, and the run is all the mails in a row that have it.
    form = frozenset.intersection(*map(_words_of, mails[: MAX_FORM_LETTERS + 1]))
    if not form:
        return False
    run = list(takewhile(lambda each: form <= _words_of(each), mails))
    before = mails[len(run) : len(run) + 2]  # a response may cross the sender's own next mail
    ours = senders.sent(person, (before or run)[-1].id, MAX_SENT)
    if not _all_prompted(run, ours):
        return False
    # The sender's other mail shows their signature, and their provider's banner, maybe as a quote.
    signature = [line.strip("> \t") for line in before[0].text.split("\n")] if before else []
    vouched = any(each.retried and form <= _words_of(each) for each in stopped)
    is_letter = not vouched and _is_form_letter(mails[0], form, ours, signature)
    most = MAX_FORM_LETTERS if is_letter else MAX_REPEATS
    if len(run) <= most:
        return False
    repeats = run[: most + 1]
    if len({tuple(PurePath(file).name for file in each.files) for each in repeats}) > 1:
        return False
    subject = set.intersection(*(set(_words([each.subject])) for each in repeats))
    return all(_says_nothing_new(each, form | subject, ours) for each in repeats)


def _all_prompted(run: list[Received], ours: list[Sent]) -> bool:
    """Whether each mail replies to one of ours, or else closely follows one that no other does."""
    replied = {mail.parent_id for mail in run}
    unanswered = (each for each in ours if each.id not in replied)
    for mail in reversed(run):
        if mail.answers_ours:
            continue
        prompt = next((each for each in unanswered if each.at > mail.at - PROMPTED), None)
        if prompt is None or prompt.at > mail.at:
            return False
    return True


def _says_nothing_new(mail: Received, form: frozenset[str], ours: list[Sent]) -> bool:
    new = _words_of(mail).union(_words([mail.subject])) - form
    prompts = [each for each in ours if each.at <= mail.at][-MAX_FORM_LETTERS:]
    for each in prompts if new else ():
        new -= set(_words([each.subject, each.body]))
    # An id of plain letters, or a quote cut in mid-word, cannot be told from a word. It is
    # overlooked only in a long text that came too soon to have been typed.
    return len(new) <= (len(form) // 8 if _is_quick(mail, ours) else 0)


def _is_form_letter(
    mail: Received, form: frozenset[str], ours: list[Sent], signature: Sequence[str]
) -> bool:
    """Whether the repeated part is long, leaving out lines that the sender's other mail has too."""
    if form == _ONLY_A_QUOTE and not mail.files:
        return True
    lines = [line for line in words.own_lines(mail.text) if line not in signature]
    found = (word for line in lines for word in _WORD.findall(line))
    repeated = [word for word in found if _shape(word) in form]
    return len(" ".join(repeated)) >= (LONG_IF_QUICK if _is_quick(mail, ours) else LONG)


def _is_quick(mail: Received, ours: list[Sent]) -> bool:
    return any(0 <= mail.at - each.at <= QUICK for each in ours)


@lru_cache(maxsize=2 * LOOK_BACK)  # each mail is looked at again for the next ones
def _words_of(mail: Received) -> frozenset[str]:
    text, forwarded = map(_whole_words, (mail.text, mail.forwarded))
    found = frozenset(_words([*words.own_lines(text), forwarded]))
    may_have_more = len(mail.text) >= EXCERPT
    return found if found or may_have_more else _ONLY_A_QUOTE


def _whole_words(excerpt: str) -> str:
    """Without the word in which an excerpt may have been cut."""
    return excerpt if len(excerpt) < EXCERPT else excerpt.rpartition(" ")[0]


def _words(texts: Iterable[str]) -> Iterable[str]:
    return filter(None, (_shape(word) for text in texts for word in _WORD.findall(text)))


def _shape(word: str) -> str:
    """A word without the punctuation around it, and with 0 for each number, id or name of a day."""

    def masked(piece: re.Match[str]) -> str:
        return "0" if _SERIAL.fullmatch(piece[0][:_LONGEST_SERIAL]) else piece[0]

    return _PIECE.sub(masked, word.strip(_PUNCTUATION)).casefold()
