"""What the sender's own words tell the gateway: a command, a verdict, a pick, a host.

Only unquoted lines count, and forwarded material never gets here.
"""

import re
import unicodedata
from collections.abc import Sequence

from mailgate.mail import phrases

UNDO_ANYWAY = "/undo force"

_COMMANDS = ("/stop", "/status", "/retry", "/merge", "/undo", UNDO_ANYWAY)
_YES = (
    r"y|yes|yep|yeah|yup|ok|okay|sure|fine|alright|all right|go|go ahead|go on|go for it|proceed"
    r"|do|do it|run it|approved?|i approve|allow(ed)?|accept(ed)?|confirm(ed)?|agreed|lgtm"
    r"|(sounds|looks) good|ja|oui|s[ií]|sim|да|好的?|是的?|可以|네|예"
    r"|(はい|ええ|ok|了解|承認|どうぞ|(実行して|進めて)ください|お願い(いた)?します)(です|します)?"
)
_NO = r"n|no|nope|deny|denied|declined?|reject(ed)?|nein|non|não|нет|いいえ|不|아니요"
_COURTESY = r"please|pls|thanks|thank you|thx|bitte|danke|merci|gracias|por favor|ありがとう"
_NAME = r"[@＠]([A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)?)(?!['’])[:,、：]?\s*"
_PICK = re.compile(f"(?:{_NAME})+")
_TOKEN = re.compile(r"\[request[\s+]([0-9a-f]{20})\]")
# What mail clients add: "Sent from my phone", a picture's placeholder, a rule.
_STOCK = re.compile(rf"{phrases.APPENDED}|\[(image|cid):.*\]|[-_=*~—]{{3,}}|—", re.I)
_GREETING = re.compile(r"(hi|hello|hey|dear)( [\w.-]+)?[,!.]?", re.I)
_SIGN_OFF = re.compile(  # each with what follows it, so a line needs a space at its end
    rf"(?:(?:all the |with |yours |and |& )?(?:{phrases.SIGN_OFF}|(?:many )?thanks(?: again)?"
    r"|thank you|thx|take care|以上|ありがとうございます"
    r"|(?:引き続き|どうぞ)?(?:よろしく|宜しく)?お願い(?:いた|致)?します)[\s,.!/、。]+)+",
    re.I,
)
_HOST = re.compile(
    r"https?://([a-z0-9.-]+)"
    # Without a scheme, only endings that no common file name has: `setup.sh` is a domain too.
    r"|(?<![\w@./-])((?:[a-z0-9-]{1,63}\.){1,8}(?:com|org|net|io|dev|edu|gov))(?![\w@-]|\.\w)",
    re.A,
)


def _made_of(needed: str, allowed: str) -> re.Pattern[str]:
    """Matches up to six phrases, each followed by a space, of which one is `needed`."""
    other = f"(?:(?:{needed}|{allowed}) )"
    return re.compile(f"{other}{{0,2}}(?:{needed}) {other}{{0,3}}")


_VERDICTS = {
    "yes": _made_of(_YES, _COURTESY),
    "always": _made_of("always", f"{_YES}|{_COURTESY}"),
    "no": _made_of(_NO, _COURTESY),
}


def typed_lines(text: str) -> list[str]:
    """The lines that are neither quoted nor added by a mail client, signature included."""
    unquoted = (line for line in text.splitlines() if not _trimmed(line).startswith(">"))
    # Some clients turn a reply link's line breaks into spaces, so its token ends a line too.
    lines = (_trimmed(part) for line in unquoted for part in _TOKEN.split(line)[::2])
    return [line for line in lines if line and line != "--" and not _STOCK.fullmatch(line[:400])]


def own_lines(text: str) -> list[str]:
    """The typed lines down to the signature's dashes (RFC 3676 §4.3)."""
    return typed_lines(re.split(r"(?m)^[ \t]*--[ \t\r]*$", text, maxsplit=1)[0])


def _trimmed(line: str) -> str:
    return line.strip().strip("\ufeff\u200b")


def _bare(line: str) -> str:
    """A line without letter case, width, or the punctuation around it. A question mark stays."""
    return unicodedata.normalize("NFKC", line).casefold().strip(" \t.,!;:。、\"'“”「」*_`()👍")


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
    line = " ".join(_first(text).rstrip("?").split())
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


def is_courtesy(text: str) -> bool:
    """Whether this is only a greeting or a sign-off."""
    return bool(_GREETING.fullmatch(text) or _SIGN_OFF.fullmatch(f"{text[:400]} "))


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
    unquoted = (line for line in text.splitlines() if not _trimmed(line).startswith(">"))
    return next((found[1] for line in unquoted if (found := _TOKEN.search(line))), None)


def hosts(text: str) -> set[str]:
    found = _HOST.findall("\n".join(own_lines(text)).lower())
    return {(linked or bare).rstrip(".") for linked, bare in found}
