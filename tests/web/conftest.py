import pytest

from tests.live.conftest import desk, work
from tests.rig.browser import Preview, chromium

__all__ = ["desk", "work"]


# Not for longer: Playwright keeps an event loop running, beside which no other test can run one.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def preview(gateway, browser):
    with browser.new_context(viewport={"width": 1200, "height": 760}) as context:
        preview = Preview(gateway, context.new_page())
        yield preview
        preview.stop()
        assert not preview.errors
