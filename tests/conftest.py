import gc
import signal
import subprocess
from contextlib import closing

import pytest

from tests.rig.gateway import Gateway
from tests.rig.length import LONG, WIDE
from tests.rig.model_api import ModelAPI
from tests.rig.provider import Provider
from tests.rig.warm import Warm


def pytest_configure():
    # Background jobs and `nohup` ignore these, which programs under test would inherit.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    left_out = [mark for mark, wanted in (("wide", WIDE), ("long", LONG)) if not wanted]
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]
    items.sort(key=lambda item: item.path.name != "test_thunderbird.py")  # the longest goes first


def pytest_collection_finish():
    gc.freeze()  # or each full collection goes through every module and test again


@pytest.fixture(scope="session")
def warm():
    with closing(Warm()) as warm:
        yield warm


@pytest.fixture(autouse=True)
def _quick_starts(request, warm):
    """Gateways fork their processes from a warm one, unless the test is marked `fresh`."""
    if not request.node.get_closest_marker("fresh"):
        Gateway.popen = warm.popen
    yield
    Gateway.popen = subprocess.Popen


@pytest.fixture
def api():
    with ModelAPI() as server:
        yield server


@pytest.fixture
def gateway(tmp_path, api):
    """A configured gateway with the built-in post office, not yet started."""
    with Gateway(tmp_path, api.url) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture
def remote(tmp_path, api):
    """The same with a mailbox on a private Postfix and Dovecot."""
    with Provider() as provider, Gateway(tmp_path, api.url, provider) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(params=["gateway", "remote"])
def either(request):
    return request.getfixturevalue(request.param)
