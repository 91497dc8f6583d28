"""Prompts and output for set-up. Without a terminal, a prompt fails and names its flag."""

import getpass
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from shutil import get_terminal_size

from mailgate.cli.common import fail, note
from mailgate.mail.sanitize import sanitize

QR_BORDER = 4  # modules of quiet zone (ISO/IEC 18004)
_BLACK_ON_WHITE, _PLAIN = "\x1b[38;5;16;48;5;231m", "\x1b[0m"  # whatever the terminal's theme


def is_interactive() -> bool:
    """Whether standard input is a terminal, so that there is somebody to ask."""
    return bool(sys.stdin) and sys.stdin.isatty()


def say(text: str, indent: str = "") -> None:
    """Print paragraphs, wrapped for a terminal. Addresses and URLs stay whole."""
    width = min(get_terminal_size().columns - 1, 99) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(
        width, "", indent, break_long_words=False, break_on_hyphens=False
    )
    print("\n".join(map(wrapper.fill, sanitize(text).split("\n"))))


def ask(question: str, flag: str, clean: Callable[[str], str] = str, default: str = "") -> str:
    """Ask until `clean` accepts the answer. `flag` is the option that would give it instead."""
    if not is_interactive():
        if not default:
            fail(f"there is no terminal to ask at: give {flag}", 2)
        return clean(default)
    prompt = f"{question} [{default}]: " if default else f"{question}: "
    while True:
        print(prompt, end="", flush=True)
        try:
            if answer := _read_input(input).strip() or default:
                return clean(answer)
        except ValueError as error:
            note(str(error))


def agrees(question: str, *, default: bool) -> bool:
    if not is_interactive():
        return default

    def clean(answer: str) -> str:
        if answer.lower() not in ("y", "yes", "n", "no"):
            raise ValueError("Answer yes or no.")
        return answer[0].lower()

    return ask(question, "", clean, "yes" if default else "no") == "y"


def choose(question: str, choices: Sequence[str], default: str) -> str:
    """Ask for one of these words. Its first letters are enough."""

    def clean(answer: str) -> str:
        fitting = [choice for choice in choices if choice.startswith(answer.lower())]
        if len(fitting) != 1:
            raise ValueError(f"Answer {' or '.join(choices)}.")
        return fitting[0]

    return ask(f"{question} ({'/'.join(choices)})", "", clean, default)


def ask_password(empty: str = "") -> str:
    """Ask without echo. `empty` says what Enter alone does; without it, that asks again."""
    prompt = f"Password (not shown; Enter to {empty}): " if empty else "Password (not shown): "
    while not (password := _read_input(lambda: getpass.getpass(prompt))) and not empty:
        pass
    return password


def show_qr_code(text: str, caption: str) -> None:
    """Draw a QR code, if the output is a terminal that has the width and the characters for it."""
    import segno

    if not sys.stdout.isatty() or sys.stdout.encoding.lower() != "utf-8":
        return
    rows = [list(row) for row in segno.make_qr(text, error="L").matrix_iter(border=QR_BORDER)]
    if len(rows) + 2 > get_terminal_size().columns:
        return
    say(caption)
    rows.append([0] * len(rows))  # their number is odd, and a line of text holds two
    for upper, lower in zip(rows[::2], rows[1::2], strict=True):
        line = "".join(" ▄▀█"[2 * above + below] for above, below in zip(upper, lower, strict=True))
        print(f"  {_BLACK_ON_WHITE}{line}{_PLAIN}")


def _read_input(read: Callable[[], str]) -> str:
    try:
        return read()
    except KeyboardInterrupt:
        print()
        raise
    except EOFError:
        print()
        fail("the input ended before an answer.")


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show a spinner with this text, at a terminal, while the block runs."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(doing)):
        yield
