"""What setup notes for the sake of removal, which could not tell it from the settings alone."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from perdure._agents.settings_file import SettingsFile


def _place() -> Path:
    return Path.home() / ".local/state/perdure/setup"


def of(path: Path) -> SettingsFile:
    """The note of what was already empty in a settings file."""
    return SettingsFile(_place() / hashlib.sha256(os.fsencode(path)).hexdigest()[:16])


def missing_folders(files: Iterable[Path]) -> set[Path]:
    """Those that would be made to hold the files, and these notes."""
    return {
        one for file in (*files, _place() / "folders") for one in file.parents if not os.path.lexists(one)
    }


def note_folders(were_missing: set[Path]) -> None:
    if any(map(os.path.lexists, were_missing)):
        note = SettingsFile(_place() / "folders")
        note.replace(json.dumps(sorted({*json.loads(note.text or "[]"), *map(str, were_missing)})))


def remove_folders() -> None:
    """Remove the folders that setup made, unless a client has put something there since."""
    note = SettingsFile(_place() / "folders")
    note.delete()
    for folder in sorted(json.loads(note.text or "[]"), reverse=True):
        with suppress(OSError):
            os.rmdir(folder)
