"""Runs `git` on a repository without the repository's configuration.

That configuration can name programs in many ways: fsmonitor, pagers, diff and filter drivers, signature
checks, hooks, and the fetches of a partial clone. No list of them stays complete. So git gets a temporary
common folder, which links to the objects and the refs and has a configuration of its own.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from perdure._base import git
from perdure._base.errors import Error

_LINKED = ("objects", "refs", "packed-refs", "reftable", "shallow")
_STORAGE_EXTENSIONS = ("objectformat", "refstorage")
_SECONDS = 300.0
_PARTIAL = "This is a partial clone, and perdure fetches nothing. Run `git log -p` on the file once."


class GitFailed(Error):
    """git is missing, or could not read the repository."""


class Git:
    def __init__(self, top: str, repository: str, scratch: str) -> None:
        self.top = top
        self.repository = repository
        self.scratch = scratch
        """A folder for files that git must read. It is removed afterwards."""
        self._environment = {
            # A relative entry would find a program in the checkout.
            "PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())),
            "LC_ALL": "C",
            "GIT_DIR": git.find_git_folder(top),
            "GIT_COMMON_DIR": scratch,
            "GIT_WORK_TREE": top,
            "GIT_INDEX_FILE": os.path.join(scratch, "index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
        }

    def is_partial(self) -> bool:
        """Whether the clone left out objects, which git would fetch when it needs them."""
        return any(Path(self.repository, "objects", "pack").glob("*.promisor"))

    def run(self, *arguments: str, stdin: str = "", seconds: float = _SECONDS) -> str:
        try:
            done = subprocess.run(
                ["git", "--no-pager", *arguments],
                input=stdin.encode(),
                capture_output=True,
                cwd=self.top,
                env=self._environment,
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(
                f"git {arguments[0]} took over {seconds:.0f} s in {self.top}. "
                "`git commit-graph write --changed-paths` there makes it faster."
            ) from None
        except OSError as error:
            raise GitFailed(f"git could not be started ({error.strerror}). Install it.") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300].rstrip(".")
            step = _PARTIAL if self.is_partial() else "`git fsck` checks the repository."
            raise GitFailed(f"git {arguments[0]} failed in {self.top} ({cause}). {step}")
        return done.stdout.decode(errors="replace")


@contextmanager
def open_git(top: str) -> Iterator[Git]:
    """`top` is the top folder of a checkout."""
    repository = git.resolve_repository(os.path.join(top, ".git"))
    if repository is None:
        raise GitFailed(f"{top} is not a git checkout.")
    extensions = git.read_extensions(repository)
    settings = ["[core]", "repositoryformatversion = 1", "quotepath = false", "[extensions]"]
    settings += [
        f"{key} = {extensions[key]}" for key in _STORAGE_EXTENSIONS if extensions.get(key, "").isalnum()
    ]
    with tempfile.TemporaryDirectory(prefix="perdure-git-") as scratch:
        for name in _LINKED:
            if os.path.exists(target := os.path.join(repository, name)):
                os.symlink(target, os.path.join(scratch, name))
        Path(scratch, "config").write_text("\n".join(settings) + "\n")
        yield Git(top, repository, scratch)
