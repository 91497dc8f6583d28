import re
import subprocess
import tomllib
from contextlib import contextmanager

import pytest

from tests.rig.gateway import Gateway
from tests.rig.provider import Provider

PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


class Newcomer(Gateway):
    """A user with an account at a provider, and no config yet."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.config = self.home / "config.toml"
        self.config.unlink()

    def flags(self, **changes):
        """Those that lead `init` to the private provider, and never to a real host."""
        provider = self.provider
        table = provider.settings(senders=None, password_file=None, token_command=None)
        if provider.profile.oauth_only:
            table |= {"oauth_client_id": "app", "oauth_authority": provider.oauth.authority}
            table["device_code"] = True
        else:
            table["password_stdin"] = True
        named = {f"--{k.replace('_', '-')}": v for k, v in (table | changes).items() if v}
        return [name if value is True else f"{name}={value}" for name, value in named.items()]

    @contextmanager
    def pairing(self, **changes):
        """Run `init`, and give the address and the code. Its end is in `self.ended`."""
        with self.spawn("init", *self.flags(**changes), text=True, **PIPES) as self.init:
            try:
                self.init.stdin.write(self.provider.password + "\n")
                self.init.stdin.close()
                said = ""
                while not (asked := re.search(r"mailto:\S+subject=(\S+)\n", said)):
                    said += (line := self.init.stdout.readline())
                    assert line, said + self.init.stderr.read()
                yield re.search(r"To: +(\S+)", said)[1], asked[1]
                said += self.init.stdout.read() + self.init.stderr.read()
                self.ended = self.init.wait(), said
            finally:
                self.init.kill()

    def pair(self, deliver=None, **changes):
        with self.pairing(**changes) as (to, code):
            mail = self.provider.mail(to, "", code, sender=self.owner)
            (deliver or self.provider.from_owner)(mail)
        status, said = self.ended
        assert status == 0, said
        return said

    @property
    def mailbox(self):
        return tomllib.loads(self.config.read_text())["mailbox"]

    def succeed(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def newcomer(request, tmp_path, api):
    with (
        Provider(getattr(request, "param", "generic")) as provider,
        Newcomer(tmp_path, api.url, provider) as gateway,
    ):
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def shared(tmp_path, api, provider):
    """A newcomer at a provider that other tests use too, which is quicker."""
    with Newcomer(tmp_path, api.url, provider) as gateway:
        yield gateway
