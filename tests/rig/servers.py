"""Debian's Dovecot 2.3 and Postfix, each run in the foreground from a scratch directory."""

import grp
import os
import pwd
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rig.parts import missing, program

AS_ROOT = os.getuid() == 0
# Dovecot will not keep mail as root.
MAIL_USER = pwd.getpwnam("nobody") if AS_ROOT else pwd.getpwuid(os.getuid())


class Server:
    """A program that listens on `port`, or on a Unix socket at that path."""

    def __init__(self, command, port, log):
        self._command, self._port, self._log = command, port, log
        self._process = None

    def start(self):
        if self._process:
            return
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={}
            )
        unix = isinstance(self._port, Path)
        deadline = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX if unix else socket.AF_INET) as probe:
                if not probe.connect_ex(str(self._port) if unix else ("127.0.0.1", self._port)):
                    probe.settimeout(30)
                    if unix or probe.recv(1):
                        return
            time.sleep(0.01)
        raise RuntimeError(f"{self._command[0]} did not start:\n{self._log.read_text()}")

    def stop(self):
        """Kill it and its children, so that open connections break as in an outage."""
        if not self._process:
            return
        master = psutil.Process(self._process.pid)
        master.suspend()  # or it replaces the children
        family = [*master.children(recursive=True), master]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while any(map(_alive, family)):
            time.sleep(0.002)
        self._process.wait()
        self._process = None


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listeners(service, plain, tls):
    """Dovecot's settings for a service on a STARTTLS port and an implicit TLS port."""
    return f"""
protocols = {service}
service {service}-login {{
  chroot =
  service_count = 0  # one process for all connections, so that TLS is set up once
  inet_listener {service} {{
    port = {plain}
  }}
  inet_listener {service}s {{
    port = {tls}
    ssl = yes
  }}
}}
"""


def dovecot(root, name, port, settings):
    """One Dovecot instance. Several share the certificate and the mail under `root`."""
    binary = program("dovecot", "dovecot-imapd")
    if "= submission" in settings and not Path("/usr/lib/dovecot/submission").exists():
        missing(
            "Dovecot's submission service is not installed (Debian package dovecot-submissiond)"
        )
    me, group = MAIL_USER.pw_name, grp.getgrgid(MAIL_USER.pw_gid).gr_name
    users = f"""
default_login_user = {me}
default_internal_user = {me}
default_internal_group = {group}
"""
    config = root / f"{name}.conf"
    config.write_text(f"""
base_dir = {root}/{name}
state_dir = {root}/{name}-state
log_path = {root}/{name}.log
listen = 127.0.0.1
hostname = mail.example.com
first_valid_uid = 1
ssl_cert = <{root}/cert.pem
ssl_key = <{root}/key.pem
auth_failure_delay = 0
mail_max_userip_connections = 100
mail_location = maildir:~/Maildir
mail_fsync = never
{"" if AS_ROOT else users}
userdb {{
  driver = static
  args = uid={MAIL_USER.pw_uid} gid={MAIL_USER.pw_gid} home={root}/mail/%n allow_all_users=yes
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
{settings}
""")
    return _Dovecot([binary, "-F", "-c", str(config)], port, root / f"{name}.log", root / name)


class _Dovecot(Server):
    def __init__(self, command, port, log, run):
        super().__init__(command, port, log)
        self._run = run

    def clients_leave(self):
        """Wait a moment for the processes that serve IMAP clients to end. True if all have."""
        serving = []
        for child in psutil.Process(self._process.pid).children() if self._process else ():
            with suppress(psutil.NoSuchProcess):
                if child.name() in ("imap", "dovecot"):  # the second has only just been forked
                    serving.append(child)
        deadline = time.monotonic() + 0.5
        while any(map(_alive, serving)) and time.monotonic() < deadline:
            time.sleep(0.002)
        return not any(map(_alive, serving))

    def stop(self):
        super().stop()
        shutil.rmtree(self._run, ignore_errors=True)  # a killed one leaves its pid and sockets


def postfix(root, plain, tls, relay, max_size):
    """Submission with Dovecot's logins. Mail goes to `relay` before 250, so its refusals show."""
    program("postfix", "postfix")
    config = root / "postfix"
    config.mkdir()
    for name in ("data", "queue/pid", "queue/private", "queue/public", "queue/incoming"):
        (root / name).mkdir(parents=True)
        shutil.chown(root / name, "postfix")
    (config / "main.cf").write_text(f"""
compatibility_level = 3.6
queue_directory = {root}/queue
data_directory = {root}/data
meta_directory = {config}
maillog_file = {root}/postfix.log
maillog_file_prefixes = {root}
myhostname = mail.example.com
mydestination =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
message_size_limit = {max_size}
smtpd_proxy_filter = 127.0.0.1:{relay}
smtpd_tls_chain_files = {root}/key.pem, {root}/cert.pem
smtpd_tls_security_level = encrypt
smtpd_sasl_type = dovecot
smtpd_sasl_path = {root}/sasl/postfix
smtpd_sasl_auth_enable = yes
smtpd_relay_restrictions = permit_sasl_authenticated, reject
""")
    (config / "master.cf").write_text(f"""
127.0.0.1:{plain} inet n - n - - smtpd
127.0.0.1:{tls} inet n - n - - smtpd -o smtpd_tls_wrappermode=yes
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
""")
    for file in config.iterdir():  # Postfix waits while its settings look freshly written
        os.utime(file, (time.time() - 60,) * 2)
    return Server(["/usr/lib/postfix/sbin/master", "-c", str(config)], plain, root / "postfix.log")
