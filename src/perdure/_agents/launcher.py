"""The commands that clients are given. Clients strip the environment, so every path in them is absolute."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

_CACHES = {".cache", "Caches", "archive-v0"}  # Where `uvx` and `pipx run` keep their environments.
_WORD = r"""(?:[^\s'"\\;&|]|'[^']*+'|"[^"]*+"|\\.)++"""
_STORE = rf"(?: --store[ =]{_WORD})?"
_HOOK = re.compile(rf"({_WORD})( -m perdure)?{_STORE} hook{_STORE}(?: \|\| true)?")


class Launcher(NamedTuple):
    program: list[str]
    store: str

    @property
    def server(self) -> dict[str, object]:
        return {"command": self.program[0], "args": [*self.program[1:], "--store", self.store, "mcp"]}

    @property
    def hook(self) -> str:
        """A hook that exits with 2 erases the user's prompt, and Python exits with 2 on a missing script."""
        return f"{shlex.join([*self.program, 'hook', '--store', self.store])} || true"

    def is_throw_away(self) -> bool:
        path = Path(self.program[0]).parent.resolve()
        return path.is_relative_to(Path(tempfile.gettempdir()).resolve()) or bool(_CACHES & set(path.parts))


def launcher_for(store: str) -> Launcher:
    return Launcher(_program(), os.path.abspath(os.path.expanduser(store)))


def is_own_hook(command: object) -> bool:
    """Whether a command runs some installation's `perdure hook` and nothing else."""
    match = _HOOK.fullmatch(command.strip()) if isinstance(command, str) else None
    return bool(match and (match[2] or os.path.basename(match[1].strip("'\"")) == "perdure"))


def _program() -> list[str]:
    """Links are not followed: `~/.local/bin/perdure` outlives the installation that it points to."""
    for script in (sys.argv[0], os.path.join(sysconfig.get_path("scripts"), "perdure")):
        if os.path.basename(script) == "perdure" and (found := shutil.which(script)):
            return [os.path.abspath(found)]
    return [sys.executable, "-m", "perdure"]
