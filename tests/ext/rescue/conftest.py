import shutil

import pytest

from tests.support import rescue


@pytest.fixture(scope="session")
def valid_store(tmp_path_factory):
    """A valid store written by Chroma, and its expected contents. Tests must not change it."""
    folder = tmp_path_factory.mktemp("chroma") / "sound"
    return folder, rescue.write_store(folder)


@pytest.fixture
def chroma(valid_store, tmp_path):
    return shutil.copytree(valid_store[0], tmp_path / "chroma")


@pytest.fixture
def states(valid_store):
    return valid_store[1]
