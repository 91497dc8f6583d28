"""Reading what a mail asks for. That happens once, and changes none of the sender's words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from mailgate.agents.base import RequestKind
from mailgate.gateway.inbound import verdicts, words
from mailgate.gateway.inbound.comments import CommentReader
from mailgate.gateway.inbound.stages import Proven
from mailgate.gateway.inbound.threads import answers_directly
from mailgate.gateway.inbound.words import Vocabulary, Words
from mailgate.gateway.offload import MAX_IN_THREAD, offload
from mailgate.gateway.work import series
from mailgate.mail.model import Emphasis
from mailgate.mail.patches import is_tagged
from mailgate.mail.quotes.history import unheld
from mailgate.mail.quotes.inline import inline_answers
from mailgate.store.approvals import Approval
from mailgate.store.intents import Intent, IntentKind
from mailgate.store.messages import LONG_QUOTE, Message, bodies, with_overflow
from mailgate.store.spool import Spool

MAX_ARGUMENT = 200  # characters
MAX_SKILL_ARGUMENTS = 20_000  # the mail's whole text reaches the agent in any case


@dataclass(frozen=True)
class _Context:
    """What a mail's meaning depends on, besides its text."""

    vocabulary: Vocabulary
    spool: Spool
    quote_size: int
    quotable: Sequence[Message]  # that its quote may have come from
    request: Approval | None  # that it replies to
    shown: frozenset[str]  # lines of earlier replies, shown when that request was put again
    comments: CommentReader | None
    emphasis: Sequence[Emphasis]  # in a reply to a mail of ours
    is_direct: bool  # it replies to its parent itself, not to somebody's reply to that
    is_later_part: bool  # of a patch series


async def with_intent(
    mail: Proven, message: Message, vocabulary: Vocabulary
) -> tuple[Message, list[str]]:
    """The message ready to be stored, and the hosts that its sender has named in it."""
    store, parent = mail.store, mail.parent
    quote_size = len(message.quoted) + (len(message.text) if ">" in message.text else 0)
    quotable = store.messages.quotable(parent, quote_size) if quote_size else []
    direct = parent if parent and answers_directly(mail.reading, parent) else None
    request = store.approvals.asked_by(direct.id) if direct else None
    put_again = takewhile(lambda each: not each.turn_id, store.messages.ancestors(direct))
    shown = (
        frozenset(line for each in put_again for line in each.intent.unclear)
        if request
        else frozenset()
    )
    comments = CommentReader.of(store, message, parent)
    emphasis = mail.reading.mail.emphasis if quotable and quotable[0].is_ours else ()
    context = _Context(
        vocabulary,
        store.spool,
        quote_size,
        quotable,
        request,
        shown,
        comments,
        emphasis,
        direct is not None,
        series.is_later_part(message, parent),
    )
    size = message.size + (comments.size if comments else 0)
    if quote_size > LONG_QUOTE and any(each.overflow for each in quotable):
        size += MAX_IN_THREAD
    return await offload(size, _read, message, context)


def _read(message: Message, context: _Context) -> tuple[Message, list[str]]:
    held = bodies(context.quotable, context.quote_size, context.spool)
    history = message.quoted
    if message.parent_id:
        message = replace(message, quoted=unheld(history, held))
    may_forward = bool(message.forwarded or (history and not message.parent_id))
    own = Words(message.text, context.vocabulary, may_forward)
    if not (message.parent_id or own.lines or message.forwarded):
        # No thread holds this history, and the mail has nothing else to say: it is a forward.
        message = replace(message, forwarded=history, quoted="")
    by_subject = not (message.parent_id or own.lines or _has_borrowed_subject(message))
    if by_subject:
        own = Words(message.subject, context.vocabulary)
    intent = replace(
        _intent(own, message, context, held),
        subject_is_request=by_subject and bool(own.lines),
    )
    if context.is_later_part and message.forwarded:  # the cover letter is its note
        intent = replace(intent, has_prompt=True)
    if context.is_direct and message.quoted and (answers := inline_answers(history, held[0])):
        text = "\n\n".join(filter(None, (message.text, answers.text)))
        message = replace(message, text=text, quoted=unheld(answers.quoted, held))
        intent = _with_answers(intent, message, context, held)
    if context.emphasis:  # after the intent, which must not take these words for typed ones
        from mailgate.mail.quotes.emphasis import added_emphasis  # loads lxml

        marked = added_emphasis(context.emphasis, held[0])
        message = replace(message, quoted="\n\n".join(filter(None, (message.quoted, marked))))
    return with_overflow(replace(message, intent=intent), context.spool), own.hosts


def _with_answers(
    above: Intent, message: Message, context: _Context, held: Sequence[str]
) -> Intent:
    """The intent of a mail with words typed into its quote, given that of the words `above`.

    Those in the quote approve nothing and are no command, since they could be a button's label.
    """
    intent = _intent(Words(message.text, context.vocabulary), message, context, held)
    is_question = context.request is not None and context.request.kind == RequestKind.QUESTION
    is_order = intent.command or intent.skill != above.skill
    if is_order or (context.request and not is_question):
        return replace(above, has_prompt=True, has_trailing_text=True)
    return intent


def _intent(own: Words, message: Message, context: _Context, held: Sequence[str]) -> Intent:
    has_trailing_text = len(words.typed_lines(own.text)) > 1
    if found := words.command(own.first, context.vocabulary.commands):
        name, argument = found
        # Words beside `/stop` may be only "now", so they start no turn. The next one is told them.
        prompt_in_line = bool(argument) and name == "/stop"
        return Intent(
            IntentKind.COMMAND,
            has_prompt=own.says_more,
            has_trailing_text=prompt_in_line or has_trailing_text,
            command=name,
            argument=argument[:MAX_ARGUMENT],
        )
    intent = Intent(has_prompt=bool(own.lines), has_trailing_text=has_trailing_text)
    intent = replace(intent, chain=tuple(words.chain(own.first)))
    if called := words.skill(own.first):
        name, beside_it = called
        below = own.lines[1:] if own.says_more else []
        arguments = "\n".join(filter(None, (beside_it, *below)))[:MAX_SKILL_ARGUMENTS]
        intent = replace(intent, skill=name, argument=arguments, stands_alone=not beside_it)
    if context.request and context.request.kind != RequestKind.QUESTION:
        verdict, unclear = verdicts.read(own, message.quoted, held, context.shown)
        if verdict or unclear:
            return replace(intent, kind=IntentKind.VERDICT, verdict=verdict, unclear=unclear)
        return intent
    if (verdict := words.verdict(own.first)) and not own.says_more:  # not "OK", then the next task
        intent = replace(intent, verdict=verdict)
    if context.request:
        return _as_answer(intent, own, message, context.request.options)
    if context.comments and (comments := context.comments.read(message.text, context.spool)):
        return replace(intent, kind=IntentKind.COMMENTS, comments=comments)
    return intent


def _as_answer(intent: Intent, own: Words, message: Message, options: Sequence[str]) -> Intent:
    """A reply to a question. With a file or a forward it has to go to the agent as a mail."""
    numbers = words.numbers(own.first)
    chooses = bool(numbers) and all(0 < number <= len(options) for number in numbers)
    lines = [options[number - 1] for number in numbers] if chooses else own.lines
    answer = "" if message.forwarded or message.files else "\n".join(lines)
    kind = IntentKind.VERDICT if chooses or intent.verdict else IntentKind.PROMPT
    return replace(intent, kind=kind, answer=answer)


def _has_borrowed_subject(message: Message) -> bool:
    """Whether the subject is that of the mail forwarded, and so not the sender's own words."""
    subject = message.subject
    unprefixed = re.split("[:：]", subject, maxsplit=1)[-1].strip()
    is_borrowed = ":" in subject[:15] or unprefixed in message.forwarded or is_tagged(subject)
    return bool(message.forwarded) and is_borrowed
