"""What the sender's own words tell the gateway: a command, a verdict, a pick, a host.

Only unquoted lines count, and forwarded material never gets here.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mailgate.gateway.markers import REQUEST_LINE
from mailgate.mail import signature
from mailgate.mail.signature import MAX_BANNER, Habits
from mailgate.store.intents import Verdict

MAX_HOSTS = 1000  # in one mail

_YES = (
    r"y|yes|yep|yeah|yup|ok|okay|sure|fine|alright|all right|go|go ahead|go on|go for it|proceed"
    r"|sure thing|do|(do|run) (it|that|this)|you (can|may)|(that|it)(['’]s| is) (fine|ok|okay)"
    r"|approved?|i approve|allow(ed)?|accept(ed)?|confirm(ed)?|agreed|lgtm"
    r"|(sounds|looks) good|ja|oui|s[ií]|sim|да|好的?|是的?|可以|네|예"
    r"|(はい|ええ|ok|了解|承認|どうぞ|(実行して|進めて)ください|お願い(いた)?します)(です|します)?"
)
_NO = r"n|no|nope|deny|denied|declined?|reject(ed)?|nein|non|não|нет|いいえ|不|아니요"
_COURTESY = r"and|please|pls|thanks|thank you|thx|bitte|danke|merci|gracias|por favor|ありがとう"
_NAME = r"[@＠]([A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)?)(?!['’])[:,、：]?\s*"
_THEN = r"(?:(?:and\s+)?then|->|→),?\s*(?=[@＠])"
_PICK = re.compile(f"(?:{_NAME}(?:{_THEN})?)+", re.IGNORECASE)
_BARE_GREETING = re.compile(r"(hi|hello|hey)[,!.]?", re.I)
_AROUND = " \t.,!;:。、\"'“”「」*_`()👍🙂😊🙏👌✅\ufe0f"  # a word, without changing its meaning
_HOST = re.compile(
    r"https?://([a-z0-9.-]+)"
    # Without a scheme, only endings that no common file name has: `setup.sh` is a domain too.
    r"|(?<![\w@./-])((?:[a-z0-9-]{1,63}\.){1,8}(?:com|org|net|io|dev|edu|gov))(?![\w@-]|\.\w)",
    re.A,
)


def _made_of(needed: str, allowed: str) -> re.Pattern[str]:
    """Matches up to seven phrases, each followed by a space, of which one is `needed`."""
    other = f"(?:(?:{needed}|{allowed}) )"
    return re.compile(f"{other}{{0,2}}(?:{needed}) {other}{{0,4}}")


_VERDICTS = {
    Verdict.YES: _made_of(_YES, _COURTESY),
    Verdict.ALWAYS: _made_of("always", f"{_YES}|{_COURTESY}"),
    Verdict.NO: _made_of(_NO, _COURTESY),
}


@dataclass(frozen=True)
class Vocabulary:
    """What is needed to understand one sender."""

    commands: Mapping[str, str]  # each with a regular expression for its argument
    name: str = ""
    earlier: Sequence[tuple[str, bool]] = ()  # their last mails, as `Habits.of` takes them


@dataclass(frozen=True)
class Words:
    """One mail's text. Each property is worked out when first used, and most mail needs few."""

    written: str
    vocabulary: Vocabulary
    forwards: bool = False  # the mail holds a forward, to which these words are the note

    @cached_property
    def habits(self) -> Habits:
        return Habits.of(self.vocabulary.name, self.vocabulary.earlier)

    @cached_property
    def below_banner(self) -> str:
        """The text with its provider's banner marked as a quote."""
        left = self.habits.banner_length(signature.typed_lines(self.written), self._is_instruction)
        lines = self.written.split("\n")
        for number, line in enumerate(lines):
            if left and signature.typed_lines(line):
                lines[number], left = f"> {line}", left - 1
        return "\n".join(lines)

    @cached_property
    def text(self) -> str:
        """The text to read. A banner is looked for only where it would change the meaning."""
        lines = own_lines(self.written)[1 : MAX_BANNER + 1]
        if not (self.forwards or any(map(self._is_instruction, lines))):
            return self.written
        lines = own_lines(self.below_banner)
        if self.forwards and self.habits.is_only_signature(lines):
            return ""  # a banner and a signature are no note
        return self.below_banner if lines and self._is_instruction(lines[0]) else self.written

    @cached_property
    def lines(self) -> list[str]:
        return own_lines(self.text)

    @property
    def first(self) -> str:
        return self.lines[0] if self.lines else ""

    @property
    def says_more(self) -> bool:
        """Whether the sender typed anything for this mail below its first line."""
        return bool(self.lines[1:] and self.habits.unexplained(self.lines[1:]))

    @property
    def hosts(self) -> list[str]:
        found = _HOST.findall("\n".join(self.lines).lower())
        hosts = dict.fromkeys((linked or bare).rstrip(".") for linked, bare in found)
        return list(hosts)[:MAX_HOSTS]

    def _is_instruction(self, line: str) -> bool:
        """Whether a line is meant for the gateway: a command, verdict, pick or number."""
        commands = self.vocabulary.commands
        return bool(command(line, commands) or verdict(line) or picks(line) or numbers(line))


def paragraphs(text: str) -> list[list[str]]:
    return signature.paragraphs(_without_token(text))


def typed_lines(text: str) -> list[str]:
    return _below_greeting(signature.typed_lines(_without_token(text)))


def own_lines(text: str) -> list[str]:
    return _below_greeting(signature.own_lines(_without_token(text)))


def request_token(text: str) -> str | None:
    """The token of the mail whose reply link wrote this text."""
    unquoted = (line for line in text.splitlines() if not is_quoted(line))
    return next((found[1] for line in unquoted if (found := REQUEST_LINE.search(line))), None)


def is_quoted(line: str) -> bool:
    return line.lstrip().startswith(">")


def picks(line: str) -> list[str]:
    """The aliases in an opening `@NAME`, or several."""
    found = _PICK.match(line)
    return re.findall(_NAME, found[0].lower()) if found else []


def chain(line: str) -> list[str]:
    """The aliases in an opening `@NAME then @NAME`, in their order."""
    found = _PICK.match(line)
    return picks(line) if found and re.search(rf"[\s,]{_THEN}", found[0].lower()) else []


def command(line: str, commands: Mapping[str, str]) -> tuple[str, str] | None:
    """A command and its argument. It stands alone, or "/merge these two files" would be one."""
    found = re.fullmatch(r"(/[\w-]+)(?:[\s,.!]+(.*))?", _trimmed(line).rstrip("?"))
    if found is None or (name := found[1].lower()) not in commands:
        return None
    argument = re.sub(r"(?i)(^| )please$", "", " ".join((found[2] or "").split()))
    return (name, argument) if re.fullmatch(f"|{commands[name]}", argument, re.I) else None


def skill(line: str) -> tuple[str, str] | None:
    """The name in an opening `/NAME`, in lower case, and the rest of the line."""
    picked = _PICK.match(line)
    found = re.fullmatch(
        r"/([\w-]{1,64}(?::[\w-]{1,64}){0,4})[.!]?(?:\s+(.*))?",
        line[picked.end() if picked else 0 :].strip(),
    )
    return (found[1].lower(), found[2] or "") if found else None


def verdict(line: str) -> Verdict | None:
    """Yes, always or no, if a line says that and nothing else."""
    phrases = re.sub(r"[\s,.!;、。+—–-]+", " ", _trimmed(line).casefold()[:200]).strip() + " "
    return next((each for each, pattern in _VERDICTS.items() if pattern.fullmatch(phrases)), None)


def numbers(line: str) -> list[int]:
    """The numbers of which a line consists, as in "1 and 3"."""
    parts = re.split(r"[\s,、&]+(?:and\s+)?", _trimmed(line).casefold().lstrip("#"))
    return list(map(int, parts)) if all(re.fullmatch(r"\d{1,3}", each) for each in parts) else []


def _trimmed(line: str) -> str:
    """A line without picks, wide letters, or the punctuation around it. A "?" stays."""
    picked = _PICK.match(line)
    rest = line[picked.end() :] if picked else line
    return unicodedata.normalize("NFKC", rest).strip(_AROUND)


def _without_token(text: str) -> str:
    """Some clients turn a reply link's line breaks into spaces, so its token ends a line too."""
    lines = text.split("\n")
    return "\n".join(line if is_quoted(line) else REQUEST_LINE.sub("\n", line) for line in lines)


def _below_greeting(lines: list[str]) -> list[str]:
    return lines[1:] if lines[1:] and _BARE_GREETING.fullmatch(lines[0]) else lines
