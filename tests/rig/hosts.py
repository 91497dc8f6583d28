"""The running servers behind a `Provider`, kept from one test to the next.

Starting Postfix and Dovecot costs more than most tests do. So a test borrows a `Host`, alone, and
gives it back with no mail and no IMAP client left. Hosts end with the process that started them.
"""

import atexit
import shutil
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.rig import servers
from tests.rig.oauth import OAuth
from tests.rig.parts import free_port
from tests.rig.profiles import PROFILES
from tests.rig.signing import write_certificates

MAX_IDLE = 8
_idle = {}  # by the arguments of `Host`, the longest unused first


@contextmanager
def borrowed(*arguments):
    """A running `Host` with these arguments, which nobody else is using."""
    host = _idle.pop(arguments, None) or Host(*arguments)
    try:
        yield host
        host.reset()
    except BaseException:
        host.close()
        raise
    if arguments in _idle:
        _idle.pop(arguments).close()
    _idle[arguments] = host
    if len(_idle) > MAX_IDLE:
        _idle.pop(next(iter(_idle))).close()


@atexit.register
def _close_idle():
    while _idle:
        _idle.popitem()[1].close()


class Host:
    """IMAP and submission for `users`, with mail under `root`. Submitted mail goes to `relay`."""

    def __init__(self, profile, users, password, imap_settings):
        self._profile, self._users, self._password = PROFILES[profile], users, password
        self.imap_port, self.imaps_port, self.smtp_port, self.smtps_port = (
            free_port() for _ in range(4)
        )
        with ExitStack() as stack:
            # Not pytest's directory: the servers' users must get in, and socket paths are short.
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory("", "mg-", "/tmp")))
            self.root.chmod(0o755)
            write_certificates(self.root)
            self.relay = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.oauth = None
            if self._profile.oauth_only:
                self.oauth = OAuth(self.root, users[0])
                stack.callback(self.oauth.close)
            self.imap = self._imap_server(imap_settings)
            self._servers = [self.imap, *self._smtp_servers()]
            self.smtp = self._servers[-1]
            for server in self._servers:
                stack.callback(server.stop)
                server.start()
            self.close = stack.pop_all().close

    def reset(self):
        """Undo what a test has done: its connections, mail, tokens and outages."""
        if not self.imap.clients_leave():  # one that stayed could write into the next test's mail
            self.imap.stop()
        shutil.rmtree(self.root / "mail")
        if self.oauth:
            self.oauth.reset(self._users[0])
        for server in self._servers:
            server.start()

    def _imap_server(self, more_settings):
        profile = self._profile
        settings = f"""
namespace inbox {{
  inbox = yes
  separator = /
  mailbox "{profile.sent}" {{
    special_use = \\Sent
  }}
  mailbox "{profile.junk}" {{
    special_use = \\Junk
  }}
}}
"""
        settings += self._logins("imap")
        if not profile.idles:
            settings += "imap_capability = IMAP4rev1 ID\n"
        settings += servers.listeners("imap", self.imap_port, self.imaps_port)
        return servers.dovecot(self.root, "imap", self.imap_port, settings + more_settings)

    def _smtp_servers(self):
        root, max_size, relay = self.root, self._profile.max_size, self.relay.getsockname()[1]
        smtp, ports = self._logins("smtp"), (self.smtp_port, self.smtps_port)
        if servers.AS_ROOT:
            smtp += "protocols =\nservice auth {\n unix_listener postfix {\n user = postfix\n }\n}"
            return [
                servers.dovecot(root, "sasl", root / "sasl/postfix", smtp),
                servers.postfix(root, *ports, relay, max_size),
            ]
        smtp += f"submission_relay_host = 127.0.0.1\nsubmission_relay_port = {relay}\n"
        smtp += f"submission_max_mail_size = {max_size}\n"
        smtp += servers.listeners("submission", *ports)
        return [servers.dovecot(root, "smtp", self.smtp_port, smtp)]

    def _logins(self, name):
        """Dovecot's settings for who may log in, and how."""
        is_short = name in self._profile.short_logins
        users = [user.partition("@")[0] if is_short else user for user in self._users]
        if self.oauth:
            driver, mechanisms = "oauth2", "xoauth2"
            text = f"tokeninfo_url = {self.oauth.authority}/whose?token=\n"
            text += f"tls_ca_cert_file = {self.root}/ca.pem\nusername_attribute = email\n"
        else:
            driver, mechanisms = "passwd-file", "plain login"
            text = "".join(f"{user}:{{PLAIN}}{self._password}\n" for user in users)
        (file := self.root / f"{name}.logins").write_text(text)
        return (
            f"auth_mechanisms = {mechanisms}\npassdb {{\n driver = {driver}\n args = {file}\n}}\n"
        )
