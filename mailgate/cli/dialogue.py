"""Prompts and output for set-up. Without a terminal, a prompt fails and names its flag."""

import getpass
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from shutil import get_terminal_size

from mailgate.cli.common import fail, note
from mailgate.mail.sanitize import sanitize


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


def ask_password() -> str:
    while not (password := _read_input(lambda: getpass.getpass("Password (not shown): "))):
        pass
    return password


def _read_input(read: Callable[[], str]) -> str:
    try:
        return read()
    except KeyboardInterrupt:
        print()
        raise
    except EOFError:
        print()
        fail("the input ended. Nothing was changed.")


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show a spinner with this text, at a terminal, while the block runs."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(doing)):
        yield
