"""Characters from fonts such as Symbol and Wingdings, which documents store as private codes."""

import re
from string import ascii_letters

_KNOWN = {
    "Symbol": dict(
        zip(
            ascii_letters + "\xa3\xb0\xb1\xb3\xb4\xb9",
            "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ≤°±≥×≠",
            strict=True,
        )
    ),
    "Wingdings": dict(zip("\x6f\xa8\xe0\xfb\xfc\xfd\xfe", "☐☐→✗✓☒☑", strict=True)),
}


def spelled(font: str, code: str) -> str:
    """`code` is in hexadecimal, as in F06D."""
    code = code[-2:].upper()
    known = {f"{ord(key):02X}": value for key, value in _KNOWN.get(font, {}).items()}
    return known.get(code, f"⟦symbol {code} in {font}⟧")


def marked(text: str) -> str:
    """With a mark for each whose font is not known. It would be invisible: 5 µg would be 5 g."""
    return re.sub("[\uf021-\uf0ff]", lambda found: f"⟦symbol {ord(found[0]) & 0xFF:02X}⟧", text)
