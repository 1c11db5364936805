"""Signs in the web page without giving it the token.

`perdure ui` leaves a code in the store's folder, which only its owner can write to. The page trades the code
for a secret, which it never sends back. Its key is the HMAC of a challenge that is new each time the server
starts. So the page outlives a restart, and a process that takes the port meanwhile receives nothing useful.
"""

import hashlib
import hmac
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from perdure._base.platform import FileLock, atomic_write
from perdure._daemon import paths

CODE_SECONDS = 120
SECRET_SECONDS = 7 * 86_400  # Since its last use.


def new_code(folder: str) -> str:
    for pattern, seconds in (("sign-in-*", CODE_SECONDS), ("page-*.secret", SECRET_SECONDS)):
        for old in Path(paths.run(folder)).glob(pattern):
            with suppress(FileNotFoundError):
                if not _is_fresh(old, seconds):
                    old.unlink()
    code = secrets.token_urlsafe(24)
    _get_code_path(folder, code).touch(0o600)
    return code


class SignIn:
    """All the pages of one port share a secret, so signing out in one tab signs out everywhere."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.challenge = secrets.token_hex(16)

    def redeem(self, code: str, port: int) -> str | None:
        """Return the secret, unless the code is unknown, old or used. Only one caller can remove its file."""
        file = _get_code_path(self._folder, code)
        try:
            is_fresh = _is_fresh(file, CODE_SECONDS)
            file.unlink()
        except FileNotFoundError:
            return None
        if not is_fresh:
            return None
        with FileLock(f"{paths.token(self._folder)}.lock") as lock:
            lock.acquire(wait=5)
            secret = self._read_secret(port) or secrets.token_hex(32)
            with atomic_write(str(self._get_secret_path(port))) as written:
                written.write(secret.encode())
        return secret

    def make_key(self, secret: str) -> str:
        return hmac.digest(secret.encode(), self.challenge.encode(), "sha256").hex()

    def is_key(self, offered: str, port: int) -> bool:
        secret = self._read_secret(port)
        if not (secret and hmac.compare_digest(_digest(offered), _digest(self.make_key(secret)))):
            return False
        with suppress(FileNotFoundError):  # Another tab has just signed out.
            os.utime(self._get_secret_path(port))
        return True

    def revoke(self) -> None:
        with FileLock(f"{paths.token(self._folder)}.lock") as lock:  # Or `redeem` may write a secret back.
            lock.acquire(wait=5)
            for file in Path(paths.run(self._folder)).glob("page-*.secret"):
                file.unlink(missing_ok=True)

    def _read_secret(self, port: int) -> str | None:
        file = self._get_secret_path(port)
        try:
            return file.read_text(errors="replace") if _is_fresh(file, SECRET_SECONDS) else None
        except FileNotFoundError:
            return None

    def _get_secret_path(self, port: int) -> Path:
        return Path(paths.run(self._folder), f"page-{port}.secret")


def _get_code_path(folder: str, code: str) -> Path:
    return Path(paths.run(folder), f"sign-in-{_digest(code)}")


def _is_fresh(file: Path, seconds: int) -> bool:
    return abs(time.time() - file.stat().st_mtime) < seconds


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
