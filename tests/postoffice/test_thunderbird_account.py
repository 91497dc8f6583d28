"""`mailgate thunderbird`, and the account that it adds, in the real Thunderbird."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mailgate.config.base import ConfigError
from mailgate.config.local import Local
from mailgate.transports.local.thunderbird import add_account, default_profile
from tests.postoffice.rig import AGENT, OWNER, Office
from tests.rig.gateway import PASSWORD, until
from tests.rig.thunderbird import Thunderbird

OTHER_ACCOUNT = """\
user_pref("mail.accountmanager.accounts", "account1");
user_pref("mail.account.account1.server", "server1");
user_pref("mail.server.server1.type", "none");
user_pref("mail.server.server1.hostname", "Local Folders");
user_pref("mail.server.server1.userName", "nobody");
user_pref("mail.smtpservers", "smtp1");
user_pref("mail.smtpserver.smtp1.hostname", "smtp.invalid");
"""


def install(directory, profile="profile"):
    for path in (directory, directory / profile):
        path.mkdir(parents=True, exist_ok=True)
    (directory / "profiles.ini").write_text(f"[Install0F]\nDefault={profile}\n")
    (directory / profile / "prefs.js").write_text(OTHER_ACCOUNT)
    return directory / profile


class WithoutAccount(Thunderbird):
    """Has only the account that the command wrote, and types the password when asked for it."""

    def command(self):
        return subprocess.run(
            [Path(sys.executable).with_name("mailgate"), "thunderbird"],
            env={"HOME": str(self._home), "MAILGATE_HOME": str(self._gateway.scratch)},
            capture_output=True,
            text=True,
            check=False,
        )

    def _spawn(self, command, **options):
        if "--profile" in command:
            profile = install(self._home / ".thunderbird", os.fspath(self._home / "profile"))
            account = ("mail.account", "mail.identity", "mail.server", "mail.smtp")
            lines = (profile / "user.js").read_text().splitlines(keepends=True)
            others = [line for line in lines if not line.split('"')[1].startswith(account)]
            # The first prompt must wait until there is something to answer it.
            others.append('user_pref("mail.server.mailgate.login_at_startup", false);\n')
            (profile / "user.js").write_text("".join(others))
            added = self.command()
            assert added.returncode == 0, added.stderr
            assert PASSWORD not in (profile / "prefs.js").read_text()
        return super()._spawn(command, **options)

    def _log_in(self, owner):
        self.run(
            """
            main.prompts = [];
            Services.obs.addObserver(prompt => {
              main.prompts.push(prompt.args.promptType);
              prompt.document.getElementById("password1Textbox").value = password;
              prompt.setTimeout(() => prompt.document.querySelector("dialog").acceptDialog());
            }, "common-dialog-loaded");
            await until(() => pane.folderPane?.isInitialized && folder("Inbox"));
            pane.displayFolder(folder("Inbox"));
            """,
            password=PASSWORD,
        )
        until((self._home / "profile/ImapMail/127.0.0.1/Sent.msf").exists, "the list of folders")


@pytest.mark.wide
def test_thunderbird_needs_only_the_password(tmp_path):
    (tmp_path / "password").write_text(PASSWORD)
    with Office(tmp_path) as office:
        ports = office.settings.model_dump(include={"imap_port", "smtp_port"})
        keys = "".join(f"{key} = {port}\n" for key, port in ports.items())
        (tmp_path / "config.toml").write_text(f"[local]\n{keys}")
        office.send("one")
        with WithoutAccount(SimpleNamespace(scratch=tmp_path, owner=OWNER, **ports)) as client:
            assert [mail["subject"] for mail in until(client.mails, "the mail")] == ["one"]
            client.write()
            client.type("Hello")
            client.send(to=AGENT, subject="two")
            until(lambda: office.files(".Sent"), "the copy in Sent")
            assert [arrival.recipients for arrival in office.intake.arrivals] == [(AGENT,)]
            assert client.run("return main.prompts;") == ["promptPassword"] * 2
            assert client.run(
                "return [MailServices.accounts.accounts, MailServices.outgoingServer.servers]"
                ".map(all => all.map(one => one.key).sort());"
            ) == [["account1", "mailgate"], ["mailgate", "smtp1"]]
            refused = client.command()
            assert refused.returncode and "Thunderbird is running" in refused.stderr


def test_a_second_run_changes_the_servers_and_adds_no_account(tmp_path):
    profile = install(tmp_path)
    add_account(profile, Local(), "127.0.0.1")
    first = (profile / "prefs.js").read_text()
    assert first.startswith(OTHER_ACCOUNT)
    assert '"account1,mailgate"' in first and '"smtp1,mailgate"' in first
    secure = Local().model_copy(update={"tls_cert": tmp_path, "imap_port": 2993})
    add_account(profile, secure, "laptop.example")
    added = (profile / "prefs.js").read_text().removeprefix(first)
    for setting in ('port", 2993', 'socketType", 3', 'try_ssl", 3', '"laptop.example"'):
        assert setting in added
    assert ",mailgate" not in added


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("prefs.js", OTHER_ACCOUNT.replace("nobody", OWNER).encode(), "already has an account"),
        ("prefs.js", b"\xff", "cannot change"),
        ("user.js", OTHER_ACCOUNT.encode(), "fixes the list of accounts"),
    ],
    ids=["added before", "not text", "pinned"],
)
def test_a_profile_that_cannot_take_the_account_is_left_alone(tmp_path, file, text, cause):
    profile = install(tmp_path)
    (profile / file).write_bytes(text)
    before = (profile / "prefs.js").read_bytes()
    with pytest.raises(ConfigError, match=cause):
        add_account(profile, Local(), "127.0.0.1")
    assert (profile / "prefs.js").read_bytes() == before


def test_the_profile_is_never_guessed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match="start Thunderbird once"):
        default_profile()
    with pytest.raises(ConfigError, match="not a profile"):
        add_account(tmp_path, Local(), "127.0.0.1")
    assert install(tmp_path / "Library/Thunderbird", "Profiles/a").resolve() == default_profile()
    install(tmp_path / ".thunderbird")
    with pytest.raises(ConfigError, match="several profiles"):
        default_profile()
