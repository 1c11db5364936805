"""Another program's settings file, replaced whole or not at all."""

import codecs
import os
import stat
import tempfile
from pathlib import Path


class SettingsFile:
    """A file as it was when read. A link is followed, so that a dotfiles repository keeps its hold."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._bytes = self._read()
        self.existed = self._bytes is not None
        self._encoding = "utf-8-sig" if (self._bytes or b"").startswith(codecs.BOM_UTF8) else "utf-8"
        self.text = (self._bytes or b"").decode(self._encoding)

    def check_writable(self) -> None:
        """A rename would get past a read-only file, which its owner made so on purpose."""
        if self.existed and not os.access(self._path, os.W_OK):
            raise PermissionError("it is read-only")

    def replace(self, text: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=self._path.parent, prefix=f".{self._path.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.write(text.encode(self._encoding))
                if self.existed:
                    status = self._path.stat()
                    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
                    if os.geteuid() == 0:
                        os.fchown(descriptor, status.st_uid, status.st_gid)
                file.flush()
                os.fsync(descriptor)
            if self._read() != self._bytes:
                raise OSError("another program changed it just now")
            os.replace(draft, self._path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None
