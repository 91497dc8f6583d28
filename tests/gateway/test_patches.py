"""A series from the real `git send-email`, through the built-in post office."""

import shutil
import smtplib

import pytest

from tests.rig.gateway import PASSWORD, git, repository, text, until


def test_a_copy_to_an_outsider_is_refused_unless_the_mail_is_a_patch(gateway):
    mail = gateway.start().compose("cat", "Hello")
    recipients = [gateway.address("cat"), "pat@example.com"]
    with gateway.smtp() as smtp:
        with pytest.raises(smtplib.SMTPDataError, match=r"pat@example\.com.*relays nothing"):
            smtp.send_message(mail, to_addrs=recipients)
        assert smtp.send_message(mail, to_addrs=recipients[:1]) == {}
        patch = gateway.compose("cat", "diff --git a/a b/a", "[PATCH] Fix")
        assert smtp.send_message(patch, to_addrs=recipients) == {}
    assert "diff --git" in text(gateway.replies(patch)[0])


def test_a_series_is_one_turn_and_its_files_apply(gateway):
    project = gateway.scratch / "project"
    repository(project, a="0\n")
    if not shutil.which("git-send-email", path=git(project, "--exec-path").strip()):
        pytest.skip("git send-email is not installed")
    for number, author in enumerate([gateway.owner, "pat@example.com"], 1):
        (project / "a").write_text(f"Größe\xa0{number}\n")
        git(project, "commit", "-am", f"Step {number}", f"--author=Pat <{author}>")
    git(project, "format-patch", "-2", "--cover-letter", "-o", "out")
    cover = project / "out/0000-cover-letter.patch"
    cover.write_text(cover.read_text().replace("*** SUBJECT HERE ***", "Review these"))
    gateway.start()
    options = {
        **dict.fromkeys(("from", "smtp-user"), gateway.owner),
        "to": gateway.address("cat"),
        "confirm": "never",
        "smtp-pass": PASSWORD,
        "smtp-server": "127.0.0.1",
        "smtp-server-port": gateway.smtp_port,
        "smtp-domain": "client.example",
    }
    git(project, "send-email", *(f"--{key}={value}" for key, value in options.items()), "out")

    (answer,) = until(lambda: [mail for mail in gateway.inbox() if "New mail" in text(mail)])
    assert all(each in text(answer) for each in ("Review these", "Step 1", "Step 2"))
    assert "Not sent to pat@example.com" in text(answer)
    git(project, "reset", "--hard", "HEAD~2")
    saved = sorted(gateway.scratch.rglob("attachments/*/*.patch"), key=lambda path: path.name)
    git(project, "am", *map(str, saved))
    assert (project / "a").read_text() == "Größe\xa02\n"
