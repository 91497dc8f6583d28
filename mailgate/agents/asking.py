"""Tells whether a terminal's session waits for its user, as at a permission prompt.

Only Claude Code makes that known. It keeps a file for each session, with the fields that
`claude agents --json` prints. The file is not documented, so one that is not understood is skipped.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from mailgate.agents.terminals import Kind


def is_asking(terminal: Mapping[str, str]) -> bool:
    if terminal["kind"] != Kind.CLAUDE:
        return False
    directory = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    for path in directory.glob("sessions/*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            session = json.loads(path.read_bytes())
            is_waiting = (session["sessionId"], session["status"]) == (
                terminal["target"],
                "waiting",
            )
            if is_waiting and psutil.pid_exists(session["pid"]):  # a killed one leaves its file
                return True
    return False
