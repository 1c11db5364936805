"""Signs in the web page without giving it the token.

`perdure ui` leaves a code in the store's folder, which only its owner can write to. The page trades the code
for a key that expires when the server stops, so a later process on the same port receives nothing useful.
"""

import hashlib
import secrets
import time
from contextlib import suppress
from pathlib import Path

from perdure._daemon import paths

CODE_SECONDS = 120

_keys: set[str] = set()


def new_code(folder: str) -> str:
    for old in Path(paths.run(folder)).glob("sign-in-*"):
        with suppress(FileNotFoundError):
            if not _is_fresh(old):
                old.unlink()
    code = secrets.token_urlsafe(24)
    _get_code_path(folder, code).touch(0o600)
    return code


def redeem(folder: str, code: str) -> str | None:
    """A new key, unless the code is unknown, old or used. Only one caller can remove its file."""
    file = _get_code_path(folder, code)
    try:
        is_fresh = _is_fresh(file)
        file.unlink()
    except FileNotFoundError:
        return None
    if not is_fresh:
        return None
    key = secrets.token_urlsafe(32)
    _keys.add(_digest(key))
    return key


def is_key(offered: object) -> bool:
    """Whether a bearer token is the key of a signed-in page. The auth middleware accepts such keys."""
    return isinstance(offered, str) and _digest(offered) in _keys


def revoke(key: str) -> None:
    _keys.discard(_digest(key))


def _get_code_path(folder: str, code: str) -> Path:
    return Path(paths.run(folder), f"sign-in-{_digest(code)}")


def _is_fresh(file: Path) -> bool:
    return abs(time.time() - file.stat().st_mtime) < CODE_SECONDS


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
