import shutil
import tempfile
from pathlib import Path

import pytest

from tests.postoffice.rig import Office

MEMORY = Path("/dev/shm")  # where the syncs of each delivery cost nothing


@pytest.fixture
def office():
    roomy = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 2**29
    with (
        tempfile.TemporaryDirectory(dir=MEMORY if roomy else None) as home,
        Office(Path(home)) as running,
    ):
        yield running
