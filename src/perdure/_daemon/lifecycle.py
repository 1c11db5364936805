"""Starts and stops the daemon. A daemon is identified by the lock it holds, so there is no stale state."""

from __future__ import annotations

import json
import os
import sys
import time

import perdure
from perdure._base.errors import Busy
from perdure._base.platform import try_lock
from perdure._daemon import paths
from perdure._daemon.client import Unreachable, connect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The descriptor on which a new daemon inherits the start lock.
START_LOCK_DESCRIPTOR = 3
# After a failed start, automatic starts pause for this long. Explicit commands still try.
_RETRY_SECONDS = 30.0
_START_SECONDS = 30.0
_ANSWER_SECONDS = 2.0
# A daemon gives its work eight seconds to end. One that takes longer than this is stuck.
_STOP_SECONDS = 10.0
_POLL_SECONDS = 0.01


def find_daemon(folder: str) -> dict[str, Any] | None:
    """Return the running daemon's `pid`, `version`, `url` and `foreground`, whether or not it answers."""
    for _ in range(50):
        try:
            with open(paths.lock(folder), "rb") as file:
                if try_lock(file.fileno(), shared=True):
                    return None
                signature: dict[str, Any] = json.loads(file.read())
                return signature
        except OSError:
            return None
        except ValueError:  # It has the lock, but has not written its details yet.
            time.sleep(0.001)
    return None


def start(folder: str, *, wait: bool = False, force: bool = False) -> None:
    """Make sure that a daemon of this version or a newer one runs. Failures are raised only with `wait`.

    `force` tries even if a daemon has just failed to start.
    """
    try:
        _spawn_once(folder, force)
        if wait:
            _await_answer(folder)
    except OSError as error:
        if wait:
            raise Unreachable(f"No daemon can start for {folder} ({error}). Check that folder.") from None


def is_acceptable(daemon: dict[str, Any] | None) -> bool:
    """Only an older daemon is replaced, or two installations would keep stopping each other's.

    A foreground server is never replaced, whatever its version.
    """
    return daemon is not None and (
        daemon["foreground"] or _parse_version(daemon["version"]) >= _parse_version(perdure.__version__)
    )


def _parse_version(version: str) -> tuple[list[int], bool, str]:
    """A release comes after its previews, such as 1.2.0rc1."""
    preview = version.lstrip("0123456789.")
    return [int(part) for part in version.removesuffix(preview).split(".") if part], not preview, preview


def _spawn_once(folder: str, force: bool) -> bool:
    """Return False if it is not tried because a start has just failed."""
    if is_acceptable(find_daemon(folder)):
        return True
    paths.make_run(folder)
    lock = os.open(paths.start_lock(folder), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not try_lock(lock) or is_acceptable(find_daemon(folder)):
            return True
        last = os.fstat(lock)
        if last.st_size and abs(time.time() - last.st_mtime) < _RETRY_SECONDS and not force:
            return False
        os.pwrite(lock, b"starting\n", 0)
        _spawn(folder, lock)
        return True
    finally:
        os.close(lock)


def build_environment() -> dict[str, str]:
    """Return this process's environment with absolute paths, for a server that runs in another folder."""
    variables = dict(os.environ)
    if variables.get("PERDURE_MODEL", "").startswith("."):
        variables["PERDURE_MODEL"] = os.path.abspath(variables["PERDURE_MODEL"])
    if cache := variables.get("PERDURE_MODEL_CACHE"):
        variables["PERDURE_MODEL_CACHE"] = os.path.abspath(os.path.expanduser(cache))
    return variables


def _spawn(folder: str, lock: int) -> None:
    """Start it through a shell that exits at once, so that the daemon is not a child of the caller."""
    import subprocess  # os.posix_spawn is lighter, but makes no new session in conda-forge's Python.

    # subprocess cannot renumber a descriptor, so the lock is passed as standard input.
    script = f'exec {START_LOCK_DESCRIPTOR}<&0 </dev/null; exec "$@" &'
    log = os.open(paths.log(folder), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        subprocess.call(
            ["/bin/sh", "-c", script, "sh", sys.executable, "-P", "-m", "perdure._server", folder],
            stdin=lock,
            stdout=log,
            stderr=log,
            cwd="/",
            env=build_environment(),
            start_new_session=True,
        )
    finally:
        os.close(log)


def _is_starting(folder: str) -> bool:
    try:
        with open(paths.start_lock(folder), "rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except OSError:
        return False


def _await_answer(folder: str) -> None:
    """A killed daemon refuses connections at once, but holds its lock until its memory is freed."""
    deadline = time.monotonic() + _START_SECONDS
    first_asked: dict[int, float] = {}  # By process id.
    while (now := time.monotonic()) < deadline:
        if not _is_starting(folder):
            daemon = find_daemon(folder)
            if daemon is None:  # The old daemon has exited, or the new one has failed.
                if not _spawn_once(folder, force=False):
                    break
            elif is_responding(folder, _ANSWER_SECONDS):
                return
            elif os.path.exists(paths.socket(folder)) and find_daemon(folder) == daemon:
                pid = daemon["pid"]
                if time.monotonic() - first_asked.setdefault(pid, now) >= _ANSWER_SECONDS:
                    raise Unreachable(
                        f"The daemon, process {pid}, does not answer. Run `perdure daemon restart`."
                    )
        time.sleep(_POLL_SECONDS)
    raise Unreachable(f"The daemon did not start. {paths.log(folder)} says why.")


def is_responding(folder: str, timeout: float) -> bool:
    """Whether a daemon of any version answers a ping."""
    try:
        connect(folder, {"method": "ping", "params": {}}, timeout=timeout)[0].close()
    except Unreachable:
        return False
    return True


def stop(folder: str) -> int | None:
    """End the daemon, even one that is still starting, and return its process id if there was one."""
    deadline = time.monotonic() + _START_SECONDS
    while _is_starting(folder) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    daemon = find_daemon(folder)
    return terminate(folder, daemon["pid"]) if daemon else None


def terminate(folder: str, pid: int) -> int:
    """Ask the daemon to exit, resuming it if it is suspended, and then kill it. No data is lost."""
    import signal

    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        if _signal_and_wait(folder, pid, signals):
            return pid
    raise Busy(f"The daemon, process {pid}, does not end even when killed. Check the disk of {folder}.")


def _signal_and_wait(folder: str, pid: int, signals: tuple[int, ...]) -> bool:
    try:
        for number in signals:
            os.kill(pid, number)
    except ProcessLookupError:
        pass
    except PermissionError:
        raise Busy(f"The daemon, process {pid}, belongs to another user. Stop it as that user.") from None
    deadline = time.monotonic() + _STOP_SECONDS
    while (daemon := find_daemon(folder)) and daemon["pid"] == pid:
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
