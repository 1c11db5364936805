import os
from pathlib import Path

import pytest

MODELS = Path(__file__).parent.parent / ".cache" / "models"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ANONYMIZED_TELEMETRY"] = "False"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Give each test, and the processes it starts, an empty home and one shared folder of models."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("PERDURE_", "XDG_")) or name in ("HF_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PERDURE_MODEL_CACHE", str(MODELS))
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything a test needs is installed, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Skipped under CI=true: {report.longrepr}"
    return report
