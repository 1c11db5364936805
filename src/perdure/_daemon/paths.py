"""The paths of a daemon's files. They depend on the store's path, never on the environment."""

import os
import stat

# A socket's path may have 104 bytes on macOS, with its final zero.
_SOCKET_PATH_BYTES = 103


def run(folder: str) -> str:
    return os.path.join(folder, "run")


def lock(folder: str) -> str:
    """The daemon holds this lock while it runs. The file contains its process id, version and URL."""
    return os.path.join(folder, "run", "daemon.lock")


def start_lock(folder: str) -> str:
    """A daemon holds this lock while it starts, then empties the file. Content left in it means failure."""
    return os.path.join(folder, "run", "start.lock")


def token(folder: str) -> str:
    return os.path.join(folder, "run", "token")


def port(folder: str) -> str:
    """The background daemon's last port. It takes the same again, so that an open page finds it."""
    return os.path.join(folder, "run", "port")


def log(folder: str) -> str:
    return os.path.join(folder, "run", "daemon.log")


def socket(folder: str) -> str:
    """The socket is in the store's folder, unless that path is too long for a socket."""
    path = os.path.join(folder, "run", "daemon.sock")
    if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES:
        return path
    identity = os.stat(run(folder))
    return os.path.join(_private_folder(), f"{identity.st_dev:x}-{identity.st_ino:x}.sock")


def _private_folder() -> str:
    """Not under $TMPDIR, which differs between a terminal and the programs that an editor starts."""
    path = f"/tmp/perdure-{os.getuid()}"
    if not os.path.lexists(path):
        os.makedirs(path, mode=0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a folder that only this user can open")
    return path


def make_run(folder: str) -> None:
    for path in (folder, run(folder)):  # One by one: makedirs gives its mode to the last folder alone.
        os.makedirs(path, mode=0o700, exist_ok=True)
