"""How much a run tries.

A plain run has a test of every feature. TESTS=wide, which CI sets, repeats some of them on more
back ends, providers, access levels and seeds, and adds their costly variants. FAULTS=long does that
too, and adds the slowest and largest cases.
"""

import os

import pytest

LONG = os.environ.get("FAULTS") == "long"
WIDE = LONG or os.environ.get("TESTS") == "wide"


def wide(*values, **options):
    """A case of a parametrised test that a plain run leaves out."""
    return pytest.param(*values, marks=pytest.mark.wide, **options)


def long(*values, **options):
    """A case of a parametrised test that only a long run tries."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


def seeds(count):
    """The first seed, and in a long run all of them."""
    return [0, *map(long, range(1, count))]


# For a test with the `either` fixture in which the transport plays little part.
remote_if_wide = pytest.mark.parametrize("either", ["gateway", wide("remote")], indirect=True)
