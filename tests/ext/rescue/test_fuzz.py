import subprocess
import sys

import pytest

from tests.support import rescue_fuzz


@pytest.mark.parametrize("target", rescue_fuzz.TARGETS)
def test_a_short_seeded_fuzz_run_finds_no_crash_hang_or_huge_allocation(target, tmp_path):
    pytest.importorskip("atheris")
    command = [
        sys.executable,
        "-P",
        rescue_fuzz.__file__,
        target,
        "-seed=1",
        f"-runs={rescue_fuzz.TARGETS[target][2]}",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-2000:]
    assert "Done" in done.stderr
