"""Folders where a database is not safe: SQLite needs one host's locks, and its files kept together."""

import os
import re
import sys

from perdure._base.paths import is_within

_NETWORK = (
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|davfs|9p|afs|ceph|lustre|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs)"
)
_CLIENTS = "Dropbox|OneDrive|Google ?Drive|iCloud ?Drive|Nextcloud|ownCloud"
_SYNCED = rf"({_CLIENTS})( [-(].*)?|Mobile Documents|CloudStorage"
_SYNC_MARKERS = (".stfolder", ".dropbox.cache")


def warning(folder: str) -> str | None:
    advice = "Move the store to a local disk; `second_copy` and `perdure backup` can use this place instead."
    mounts = [mount for mount in _mounts() if is_within(folder, mount[0])]
    _, kind = max(reversed(mounts), key=lambda mount: len(mount[0]), default=("", ""))
    if re.fullmatch(_NETWORK, kind):
        return f"{folder} is on a network file system ({kind}), where locks can fail and damage it. {advice}"
    above = folder
    while above != os.path.dirname(above):
        marked = any(os.path.exists(os.path.join(above, marker)) for marker in _SYNC_MARKERS)
        if marked or re.fullmatch(_SYNCED, os.path.basename(above), re.IGNORECASE):
            return f"{folder} is in the synced folder {above}, whose client can damage it. {advice}"
        above = os.path.dirname(above)
    return None


def _mounts() -> list[tuple[str, str]]:
    """Each mount point and its type of file system, as far as they can be learned."""
    try:
        if sys.platform == "darwin":
            import subprocess

            listing = subprocess.run(["/sbin/mount"], capture_output=True, text=True, errors="replace").stdout
            return re.findall(r" on (.+) \((\w+)", listing)
        with open("/proc/mounts", errors="replace") as table:
            return [(point.replace(r"\040", " "), kind) for _, point, kind, *_ in map(str.split, table)]
    except OSError:
        return []
