"""The manual's NeoMutt recipe, in the real NeoMutt."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.postoffice.rig import AGENT, mail
from tests.rig.parts import program

MANUAL = Path(__file__).parents[2] / "docs/post-office.md"


def test_the_recipe_reads_a_mail_and_replies(office, tmp_path):
    recipe = re.search(r"```muttrc\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    recipe = recipe.replace(":2143", f":{office.settings.imap_port}")
    recipe = recipe.replace(":2587", f":{office.settings.smtp_port}")
    recipe = re.sub(r"~/\S+/password", str(office.home.password), recipe)
    no_questions = "set fast_reply include=yes abort_unmodified=no editor=true sleep_time=0\n"
    (tmp_path / "muttrc").write_text(recipe + no_questions)
    office.send("one", b"Message-ID: <one@x>\r\n" + mail("An answer", "It is done."))

    terminal, its_end = pty.openpty()
    keys = "push <reply><send-message><quit>"
    command = [program("neomutt", "neomutt"), "-F", "muttrc", "-e", keys]
    with subprocess.Popen(
        ["timeout", "--foreground", "30", *command],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "TERM": "xterm", "PATH": os.defpath},
        stdin=its_end,
        stdout=its_end,
        stderr=its_end,
    ) as neomutt:
        os.close(its_end)
        screen = b""
        with suppress(OSError), open(terminal, "rb", buffering=0) as output:
            while piece := output.read(4096):
                screen += piece
    assert neomutt.returncode == 0, screen
    (reply,) = office.intake.arrivals
    assert reply.recipients == (AGENT,)
    assert b"In-Reply-To: <one@x>" in reply.raw
    assert b"> It is done." in reply.raw
    assert len(office.files(".Sent")) == 1
