"""The paths of a soak test, and how its processes run perdure commands."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

PERDURE = (sys.executable, "-m", "perdure")
TIMEOUT_SECONDS = 120


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = folder / "store"
        self.ledgers = folder / "ledgers"
        self.transcripts = folder / "transcripts"
        self.watched = folder / "watched"
        self.project = folder / "project"
        self.backup = folder / "backup.db"
        self.sentences = folder / "sentences.txt"
        self.stop = folder / "stop"

    def command(self, *words: str | Path) -> list[str | Path]:
        return [*PERDURE, *words, "--store", self.store]

    def run(self, *words: str | Path) -> dict[str, Any]:
        """The command's JSON, which on failure has `error`."""
        done = subprocess.run(self.command(*words, "--json"), capture_output=True, text=True)
        return json.loads(done.stdout) if done.stdout else {"error": done.stderr.strip()}
