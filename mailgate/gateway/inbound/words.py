"""What the sender's own words tell the gateway: a command, a verdict, a pick, a host.

Only unquoted lines count, and forwarded material never gets here.
"""

import re
import unicodedata
from collections.abc import Sequence

from mailgate.mail import signature

UNDO_ANYWAY = "/undo force"

_COMMANDS = ("/stop", "/status", "/retry", "/merge", "/undo", UNDO_ANYWAY)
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
_PICK = re.compile(f"(?:{_NAME})+")
_TOKEN = re.compile(r"\[request[\s+]([0-9a-f]{20})\]")
_BARE_GREETING = re.compile(r"(hi|hello|hey)[,!.]?", re.I)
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
    "yes": _made_of(_YES, _COURTESY),
    "always": _made_of("always", f"{_YES}|{_COURTESY}"),
    "no": _made_of(_NO, _COURTESY),
}


def _without_token(text: str) -> str:
    """Some clients turn a reply link's line breaks into spaces, so its token ends a line too."""
    lines = text.split("\n")
    return "\n".join(line if _is_quoted(line) else _TOKEN.sub("\n", line) for line in lines)


def _is_quoted(line: str) -> bool:
    return line.lstrip().startswith(">")


def paragraphs(text: str) -> list[list[str]]:
    return signature.paragraphs(_without_token(text))


def typed_lines(text: str) -> list[str]:
    return _below_greeting(signature.typed_lines(_without_token(text)))


def own_lines(text: str) -> list[str]:
    return _below_greeting(signature.own_lines(_without_token(text)))


def _below_greeting(lines: list[str]) -> list[str]:
    return lines[1:] if lines[1:] and _BARE_GREETING.fullmatch(lines[0]) else lines


def without_banner(text: str, habits: signature.Habits) -> str:
    """The text with its banner marked as a quote, so that the first line is the sender's."""
    left = habits.banner_length(signature.typed_lines(text), is_instruction)
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if left and signature.typed_lines(line):
            lines[number], left = f"> {line}", left - 1
    return "\n".join(lines)


def _bare(line: str) -> str:
    """A line without letter case, width, or the punctuation around it. A question mark stays."""
    return (
        unicodedata.normalize("NFKC", line)
        .casefold()
        .strip(" \t.,!;:。、\"'“”「」*_`()👍🙂😊🙏👌✅\ufe0f")
    )


def _first(text: str) -> str:
    line = next(iter(own_lines(text)), "")
    picked = _PICK.match(line)
    return _bare(line[picked.end() :] if picked else line)


def picks(text: str) -> list[str]:
    """The aliases in an opening `@NAME`, or several."""
    found = _PICK.match(next(iter(own_lines(text)), ""))
    return re.findall(_NAME, found[0].lower()) if found else []


def command(text: str) -> str | None:
    """A command stands alone on its line, or "/merge these two functions" would be one."""
    line = " ".join(_first(text).rstrip("?").split()).removesuffix(" please")
    if re.match(r"/stop[\s,.!]", line):  # stopping too readily does no harm
        return "/stop"
    return line if line in _COMMANDS else None


def verdict(text: str) -> str | None:
    """`yes`, `always` or `no`, if the first line says that and nothing else."""
    line = re.sub(r"[\s,.!;、。+—–-]+", " ", _first(text)[:200]).strip() + " "
    return next((name for name, pattern in _VERDICTS.items() if pattern.fullmatch(line)), None)


def is_instruction(text: str) -> bool:
    """Whether the first line is meant for the gateway: a command, verdict, pick or number."""
    return bool(command(text) or verdict(text) or picks(text) or _numbers(text))


def says_more(text: str) -> bool:
    """Whether there is anything for an agent besides a command."""
    return command(text) != _first(text) or len(own_lines(text)) > 1


def _numbers(text: str) -> list[int]:
    numbers = re.split(r"[\s,、&]+(?:and\s+)?", _first(text).lstrip("#"))
    return list(map(int, numbers)) if all(re.fullmatch(r"\d{1,3}", n) for n in numbers) else []


def choice(text: str, options: Sequence[str]) -> str | None:
    """The options whose numbers the first line gives, one a line."""
    numbers = _numbers(text)
    if numbers and all(0 < number <= len(options) for number in numbers):
        return "\n".join(options[number - 1] for number in numbers)
    return None


def request_line(token: str) -> str:
    """Binds a reply link to its request, since some clients drop a link's In-Reply-To."""
    return f"[request {token}]"


def request_token(text: str) -> str | None:
    unquoted = (line for line in text.splitlines() if not _is_quoted(line))
    return next((found[1] for line in unquoted if (found := _TOKEN.search(line))), None)


def hosts(text: str) -> set[str]:
    found = _HOST.findall("\n".join(own_lines(text)).lower())
    return {(linked or bare).rstrip(".") for linked, bare in found}
