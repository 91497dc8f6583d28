import json

import typer
from typer.testing import CliRunner

from mailgate.cli.inspect import inspect
from tests.reading.mails import WROTE, mail


def run(*arguments, **options):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def test_json_and_bad_files(tmp_path):
    good, bad = tmp_path / "good.eml", tmp_path / "bad.eml"
    good.write_bytes(mail(f"Gó\x9b\u2028.\n{WROTE}\n> Merge?", "Re: Export"))
    bad.write_text("no mail")
    result = run("--json", bad, tmp_path / "absent.eml", good)
    assert result.exit_code == 1
    assert "bad.eml: this is not a mail" in result.stderr
    assert "absent.eml: No such file" in result.stderr
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {
            "file": str(good),
            "subject": "Re: Export",
            "text": "Gó\x9b\u2028.",
            "forwarded": "",
            "quoted": f"{WROTE}\n> Merge?",
            "automatic": False,
            "attachments": [],
        }
    ]


def test_a_mail_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "a.eml").write_bytes(mail("\x1b[2Jgone\u202e"))
    result = run(tmp_path / "a.eml")
    assert result.exit_code == 0
    assert "Sender's words:\n    \\u001b[2Jgone\\u202e\n" in result.stdout
