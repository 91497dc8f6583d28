"""Debian's Thunderbird under Xvfb, with one account at a gateway's post office, run by Marionette.

Mail is written in real compose windows and read in the real message pane. Nothing here asks for new
mail, so whatever appears in the Inbox was pushed. Mails are named by their Message-ID.
"""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from importlib.util import find_spec

from tests.rig.gateway import PASSWORD, until
from tests.rig.parts import free_port, missing, program

WIDTH, HEIGHT = 1280, 760

_OFF = """
    app.update.auto app.update.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.region.update.enabled datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled extensions.blocklist.enabled
    extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled
    extensions.update.enabled mail.inappnotifications.enabled mailnews.start_page.enabled
    media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled network.manage-offline-status toolkit.telemetry.enabled

    mail.biff.play_sound mail.biff.show_alert
    mail.compose.attachment_reminder mail.shell.checkDefaultClient mail.spellcheck.inline
    mailnews.database.global.indexer.enabled mailnews.show_send_progress
"""
_PREFERENCES = dict.fromkeys(_OFF.split(), False) | {
    "network.dns.disabled": True,  # so that whatever is still on reaches no one
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "mailnews.start_page_override.mstone": "ignore",
    "mail.rights.version": 1,
    "layout.frame_rate": 4,  # without a graphics card, drawing is much of its work
    "ui.prefersReducedMotion": 1,
    "ui.caretBlinkTime": 0,
    "mail.threadpane.cardsview.rowcount": 2,
    "mail.accountmanager.accounts": "account1",
    "mail.accountmanager.defaultaccount": "account1",
    "mail.account.account1.server": "server1",
    "mail.account.account1.identities": "id1",
    "mail.server.server1.type": "imap",
    "mail.server.server1.hostname": "127.0.0.1",
    "mail.server.server1.check_new_mail": False,
    "mail.identity.id1.fullName": "Me",
    "mail.identity.id1.smtpServer": "smtp1",
    "mail.identity.id1.archive_granularity": 0,
    "mail.identity.id1.reply_on_top": 1,
    "mail.smtpservers": "smtp1",
    "mail.smtpserver.smtp1.hostname": "127.0.0.1",
    "mail.smtpserver.smtp1.authMethod": 3,
}

# What every script can use.
_PRELUDE = """
const { MailServices } = ChromeUtils.importESModule("resource:///modules/MailServices.sys.mjs");
const main = Services.wm.getMostRecentWindow("mail:3pane");
const pane = main.document.getElementById("tabmail").currentAbout3Pane;
const root = MailServices.accounts.defaultAccount.incomingServer.rootFolder;
const folder = role => root.getFolderWithFlags(Ci.nsMsgFolderFlags[role]);
const header = id => folder("Inbox").msgDatabase.getMsgHdrForMessageID(id);
const reader = () => pane.messageBrowser.contentWindow;
const page = () => reader().getMessagePaneBrowser().contentDocument;
const composer = () => Services.wm.getMostRecentWindow("msgcompose");
async function until(look) {
  for (const end = Date.now() + 60000; Date.now() < end; ) {
    const found = look();
    if (found) return found;
    await new Promise(wake => main.setTimeout(wake, 30));
  }
  throw new Error(`gave up waiting for ${look}`);
}
async function composing(open) {
  let ready;
  const listen = win => win.addEventListener("compose-editor-ready", () => (ready = true), true);
  Services.obs.addObserver(listen, "domwindowopened");
  open();
  await until(() => ready);
  Services.obs.removeObserver(listen, "domwindowopened");
}
"""


class Thunderbird:
    def __init__(self, gateway):
        self._gateway = gateway
        self._home = gateway.scratch / "thunderbird"
        self._stack = ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self):
        xvfb, thunderbird = program("Xvfb", "xvfb"), program("thunderbird", "thunderbird")
        if not find_spec("marionette_driver"):
            missing("marionette_driver is not installed; run scripts/test.py")
        from marionette_driver.marionette import Marionette

        port, owner = free_port(), self._gateway.owner
        account = {
            "marionette.port": port,
            "mail.server.server1.name": owner,
            "mail.server.server1.userName": owner,
            "mail.server.server1.port": self._gateway.imap_port,
            "mail.identity.id1.useremail": owner,
            "mail.smtpserver.smtp1.username": owner,
            "mail.smtpserver.smtp1.port": self._gateway.smtp_port,
        }
        profile = self._home / "profile"
        profile.mkdir(parents=True)
        lines = (json.dumps(pair)[1:-1] for pair in (_PREFERENCES | account).items())
        (profile / "user.js").write_text("".join(f"user_pref({line});\n" for line in lines))
        (gtk := self._home / ".config/gtk-3.0").mkdir(parents=True)
        (gtk / "settings.ini").write_text("[Settings]\ngtk-font-name=Roboto 10\n")

        screen = ["-screen", "0", f"{WIDTH}x{HEIGHT}x24", "-nolisten", "tcp"]
        server = self._spawn([xvfb, "-displayfd", "1", *screen], stdout=subprocess.PIPE)
        options = ["--no-remote", "--marionette", "--remote-allow-system-access"]
        self._spawn(
            [thunderbird, "--profile", profile, *options],
            DISPLAY=f":{int(server.stdout.readline())}",
            MOZ_CRASHREPORTER_DISABLE="1",
            GNOME_ACCESSIBILITY="0",
            MOZ_REMOTE_SETTINGS_DEVTOOLS="1",  # or the preference for that server is ignored
        )
        until((profile / "MarionetteActivePort").exists, "Thunderbird")
        self._marionette = Marionette("127.0.0.1", port=port)
        self._marionette.start_session()
        self._stack.callback(self._marionette.delete_session, send_request=False)
        self._marionette.set_context("chrome")
        self._marionette.timeout.script = 90
        self._log_in(owner)

    def _log_in(self, owner):
        self.run(
            """
            for (const origin of ["imap://127.0.0.1", "smtp://127.0.0.1"]) {
              const login = Cc["@mozilla.org/login-manager/loginInfo;1"]
                .createInstance(Ci.nsILoginInfo);
              login.init(origin, null, origin, owner, password, "", "");
              await Services.logins.addLoginAsync(login);
            }
            main.moveTo(0, 0);
            main.resizeTo(...size);
            await until(() => pane.folderPane?.isInitialized && folder("Inbox"));
            pane.displayFolder(folder("Inbox"));
            await until(() => folder("Inbox").getTotalMessages(false) && folder("SentMail"));
            """,
            owner=owner,
            password=PASSWORD,
            size=(WIDTH, HEIGHT),
        )

    def _spawn(self, command, stdout=None, **variables):
        env = {"HOME": str(self._home), "PATH": os.defpath, "LANG": "C.UTF-8", **variables}
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=stdout)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def run(self, script, **variables):
        """The body of an async function, in the main window."""
        result = self._marionette.execute_async_script(
            f"const [{{{', '.join(variables)}}}, done] = arguments;"
            f"(async () => {{ {_PRELUDE} {script} }})()"
            ".then(value => done({ value }), error => done({ error: `${error}` }));",
            [variables],
            sandbox="system",
        )
        assert result is not None, "a dialog has opened"
        assert "error" not in result, result["error"]
        return result.get("value")

    # Reading.

    def mails(self):
        """What Thunderbird knows of the Inbox, with the threads that it has worked out."""
        return self.run(
            """
            const database = folder("Inbox").msgDatabase;
            return [...folder("Inbox").messages].map(mail => ({
              id: mail.messageId,
              author: mail.mime2DecodedAuthor,
              subject: mail.mime2DecodedSubject,
              answers: mail.numReferences && mail.getStringReference(mail.numReferences - 1),
              thread: mail.threadId,
              parent: database.containsKey(mail.threadParent)
                ? database.getMsgHdrForKey(mail.threadParent).messageId : null,
              read: mail.isRead,
              downloaded: Boolean(mail.flags & Ci.nsMsgMessageFlags.Offline),
            }));
            """
        )

    def answers(self, sent, count=1, only_pushed=False):
        """The unread replies to a mail, by author. A "working" mail comes already read.

        Thunderbird misses news that comes while it fetches, so Get Messages is pressed at times.
        """
        pressed = time.monotonic()

        def look():
            nonlocal pressed
            if not only_pushed and time.monotonic() - pressed > 15:
                self.run('folder("Inbox").getNewMessages(null, null);')
                pressed = time.monotonic()
            found = [mail for mail in self.mails() if mail["answers"] == sent and not mail["read"]]
            return len(found) >= count and sorted(found, key=lambda mail: mail["author"])

        return until(look, f"{count} answers in Thunderbird")

    def show(self, mail):
        """Select a mail, and return the text in the message pane."""
        return self.run(
            """
            const uri = folder("Inbox").getUriForMsg(header(id));
            pane.selectMessage(header(id));
            await until(() => reader().gMessageURI == uri && reader().msgLoaded && page().body);
            return page().body.innerText;
            """,
            id=mail["id"],
        )

    def archive(self, mail):
        self.show(mail)
        self.run('main.goDoCommand("cmd_archive"); await until(() => !header(id));', id=mail["id"])

    def colours_in_the_dark(self, mail, selector):
        """The colour of each such element of a mail, once the system's theme is dark."""
        self.run(
            """
            Services.prefs.setIntPref("ui.systemUsesDarkTheme", 1);
            await until(() => reader().matchMedia("(prefers-color-scheme: dark)").matches);
            """
        )
        self.show(mail)
        return self.run(
            """
            await until(() => page().readyState == "complete" && page().querySelector(selector));
            const style = element => page().defaultView.getComputedStyle(element);
            return [...page().querySelectorAll(selector)].map(element => style(element).color);
            """,
            selector=selector,
        )

    def screenshot(self):
        self.run(
            """
            main.document.getElementById("status-bar").hidden = true;
            pane.paneLayout.folderPaneSplitter.width = 225;
            pane.paneLayout.messagePaneSplitter.width = 650;
            await new Promise(drawn => main.setTimeout(drawn, 1000));
            """
        )
        return self._marionette.screenshot(format="binary", full=False)

    # Writing: open a compose window, fill it in, send.

    def write(self):
        self.run('await composing(() => main.goDoCommand("cmd_newMessage"));')

    def respond(self, mail, command):
        """`command` is "reply", "replyall" or "forwardInline"."""
        self.show(mail)
        self.run("await composing(() => main.goDoCommand(`cmd_${command}`));", command=command)

    def click(self, mail, label):
        """Follow a `mailto:` link."""
        self.show(mail)
        self.run(
            """
            const link = [...page().links].find(link => link.textContent == label);
            await composing(() => link.click());
            """,
            label=label,
        )

    def type(self, words, below=None):
        """Type at the cursor, or break the quote after the words `below` and type there."""
        self.run(
            """
            const editor = composer().GetCurrentEditor();
            if (below) {
              const texts = editor.document.createTreeWalker(editor.rootElement, 4 /* text */);
              while (texts.nextNode() && !texts.currentNode.data.includes(below));
              const text = texts.currentNode;
              editor.selection.collapse(text, text.data.indexOf(below) + below.length);
              editor.document.execCommand("insertParagraph");
            }
            editor.insertText(words);
            """,
            words=words,
            below=below,
        )

    def send(self, attach=None, **fields):
        """Set `to`, `cc` or `subject`, press Send, and return the mail's id."""
        return self.run(
            """
            const win = composer();
            win.SetComposeDetails(fields);
            if (url) {
              const file = Cc["@mozilla.org/messengercompose/attachment;1"]
                .createInstance(Ci.nsIMsgAttachment);
              file.url = url;
              await win.AddAttachments([file]);
            }
            const message = win.gMsgCompose.compFields;
            win.goDoCommand("cmd_sendNow");
            await until(() => win.closed);
            return message.messageId.slice(1, -1);
            """,
            fields=fields,
            url=attach and attach.as_uri(),
        )
