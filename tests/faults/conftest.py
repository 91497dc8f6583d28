import pytest

from tests.faults.rig import Victim
from tests.rig.provider import Provider


@pytest.fixture
def local(tmp_path):
    """A gateway to mistreat, with the built-in post office, not yet started."""
    with Victim(tmp_path) as victim:
        yield victim
        assert "Traceback" not in victim.log, victim.log[-5000:]


@pytest.fixture
def mailbox(request, tmp_path):
    """The same on a private Postfix and Dovecot. An indirect parameter picks their profile."""
    profile = getattr(request, "param", "generic")
    with Provider(profile) as provider, Victim(tmp_path, provider) as victim:
        yield victim
        assert "Traceback" not in victim.log, victim.log[-5000:]


@pytest.fixture(params=["local", "mailbox"])
def victim(request):
    return request.getfixturevalue(request.param)
