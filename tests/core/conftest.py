import pytest
from structlog.testing import capture_logs

from tests.core.repositories import prepare
from tests.core.world import World
from tests.rig.forge import Forge


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch)
    with capture_logs() as logs:
        try:
            yield world
            assert world.expects_faults or not [
                line for line in logs if line["log_level"] == "error"
            ]
            assert not world.faults
        finally:
            world.close()


@pytest.fixture
def app(world, tmp_path_factory, monkeypatch):
    return prepare(world, tmp_path_factory.mktemp("owner"), monkeypatch)


@pytest.fixture
def forge(app):
    with Forge(app.with_name("forge"), app, app.with_name("user")) as forge:
        yield forge
