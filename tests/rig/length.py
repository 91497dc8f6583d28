"""How much a run tries. With FAULTS=long, it tries every case and the largest inputs."""

import os

import pytest

LONG = os.environ.get("FAULTS") == "long"


def long(*values, **options):
    """A case of a parametrised test that only a long run tries."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


def seeds(count):
    """The first seed, and in a long run all of them."""
    return [0, *map(long, range(1, count))]
