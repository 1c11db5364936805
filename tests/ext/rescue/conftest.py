import shutil

import pytest

from tests.support import rescue


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """A store that the real Chroma wrote, which no test may change, and what is in it."""
    folder = tmp_path_factory.mktemp("chroma") / "sound"
    return folder, rescue.write_store(folder)


@pytest.fixture
def chroma(sound, tmp_path):
    return shutil.copytree(sound[0], tmp_path / "chroma")


@pytest.fixture
def states(sound):
    return sound[1]
