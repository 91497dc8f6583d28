import importlib

import pytest

from mailgate.convert.walk import CONVERTERS


@pytest.fixture(scope="session", autouse=True)
def _libraries():
    """Loads the converters once, so that each forked worker need not."""
    for name in CONVERTERS.values():
        importlib.import_module(f"mailgate.convert.{name}")
    importlib.import_module("chardet").detect("Grüße".encode("cp1252"))


def pytest_itemcollected(item):
    # The product forks in a process without threads. pytest's has some.
    item.add_marker(pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"))
