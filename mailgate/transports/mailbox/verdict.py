"""The receiving server's own verdict: Authentication-Results (RFC 8601).

It is used only at providers that rebuild mail in storage, where no signature can be checked
afterwards. The field echoes text that the sender chose, so it is tokenised and never searched.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mailgate.config.providers import Preset, matches
from mailgate.transports.base import Refused
from mailgate.transports.mailbox.fields import Fields

MAX_FIELD = 16 * 1024


@dataclass(frozen=True)
class Result:
    """One clause, in lower case: `dkim=pass header.d=example.org`."""

    method: str
    outcome: str
    properties: dict[str, str]


def parse(value: str) -> tuple[str, list[Result]]:
    """The authserv-id, empty where Microsoft leaves it out, and the clauses. Raises ValueError."""
    if len(value) > MAX_FIELD:
        raise ValueError("too long")
    clauses = list(_clauses(value.lower()))
    results = []
    for words in clauses:
        equals = [at for at, word in enumerate(words[1:-1], 1) if word is None]
        pairs = [(words[at - 1] or "", words[at + 1] or "") for at in equals]
        if equals[:1] == [1]:  # Microsoft puts bare domains between its clauses
            if len(dict(pairs)) < len(pairs):
                raise ValueError("a property is given twice")
            results.append(Result(pairs[0][0].partition("/")[0], pairs[0][1], dict(pairs[1:])))
    first = clauses[0]
    return ("" if None in first or not first else first[0] or ""), results


def _clauses(value: str) -> Iterator[list[str | None]]:
    """Each clause's words, without comments. None stands for the `=` after a key."""
    words: list[str | None] = []
    word: list[str] = []
    depth, quoted = 0, False
    characters = iter(value + ";")
    for character in characters:
        if character == "\\" and (depth or quoted):
            escaped = next(characters, "")
            word += escaped if quoted else ""
        elif depth:
            depth += {"(": 1, ")": -1}.get(character, 0)
        elif character == '"':
            quoted = not quoted
            word.append("")
        elif quoted or character not in " \t;()=" or (character == "=" and words[-1:] == [None]):
            word.append(character)  # a value may hold `=`, as SRS addresses do
        elif character == ")":
            raise ValueError("a comment ends that never began")
        else:
            words += ["".join(word)] if word else []
            word, depth = [], int(character == "(")
            if character == "=":
                words.append(None)
            elif character == ";":
                yield words
                words = []
    if depth or quoted:
        raise ValueError("a comment or quotation never ends")


def check(fields: Fields, preset: Preset, domain: str) -> None:
    """Raise Refused unless the provider found a good signature of this domain."""
    values = fields.all("authentication-results")
    try:
        # The receiver writes on top. Where order is lost, every field in its name must agree, so
        # a forged one cannot outvote the real one.
        parsed = [parse(value) for value in (values if preset.reorders else values[:1])]
    except ValueError as error:
        raise Refused("verdict", f"Authentication-Results cannot be read: {error}.") from None
    own = [results for name, results in parsed if matches(name, preset.verdict_ids)]
    dkim = [found for results in own if (found := [r for r in results if r.method == "dkim"])]
    fix = "If you sent it, send it straight from your own provider, or use a secret address."
    # Proton checks nothing on mail between its own users, so there any verdict is the sender's.
    inside = preset.reorders and "internal" in map(str.lower, fields.all("x-pm-origin"))
    if not dkim or inside:
        raise Refused("verdict", f"{preset.title} recorded no DKIM check of this mail. {fix}")
    for results in dkim:
        if not any(r.outcome == "pass" and r.properties.get("header.d") == domain for r in results):
            raise Refused("verdict", f"{preset.title} found no good signature of {domain}. {fix}")
    if any(r.method == "dmarc" and r.outcome == "fail" for results in own for r in results):
        raise Refused("verdict", f"{preset.title} found that this mail fails DMARC. {fix}")
