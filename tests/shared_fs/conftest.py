import tempfile
from pathlib import Path

import pytest

from cluster import FILE_SYSTEM, SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cluster():
    """The tests kill the file server, which no other cluster should suffer."""
    if FILE_SYSTEM is None:
        pytest.exit("run these tests with scripts/on-shared-fs", returncode=2)


@pytest.fixture
def run():
    return Path(tempfile.mkdtemp(dir=SHARED)) / "run"
