"""The `mailgate` program. Exit status: 0 success, 1 failure, 2 wrong usage, 130 interrupted."""

import io
import sys

from mailgate.cli.common import fail
from mailgate.config.base import ConfigError
from mailgate.gateway.api.client import Declined, Misused, StoreError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        _run_command()
    except KeyboardInterrupt:
        sys.exit(130)
    except Misused as error:
        fail(str(error), 2)
    except (ConfigError, Declined, StoreError) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _run_command() -> None:
    # `serve` has no options and runs for months, so it loads neither Typer nor the other commands.
    if sys.argv[1:] == ["serve"]:
        from mailgate.cli.serve import serve

        serve()
    else:
        from mailgate.cli.app import app

        app(prog_name="mailgate")
