"""A model of what a disk holds after a power cut: what was synced, and any part of the rest."""

import os
import stat
from pathlib import Path

from tests.support.faults.seam import Watcher

SECTOR = 512


class Disk(Watcher):
    """Follows a folder. Each sector that was written since its file's last sync may or may not have arrived,
    and so may each change of a name since its folder's. That covers dropping, tearing and reordering.
    """

    def __init__(self, root, random, at_event=lambda event: None):
        self._root = os.stat(root).st_ino
        self._path, self._random, self._at_event = root, random, at_event
        self._descriptors = {}  # By inode. They keep the content of removed files, and inodes from reuse.
        self._folders = {self._root}
        self._durable = {}
        self._names = {}  # (folder, name): inode
        self._durable_names = {}
        self._pending = []  # Changes of names: (removed, added)

    def before(self, event):
        self._look()
        self._at_event(event)

    def synced(self, inode):
        self._look()
        if inode in self._folders:
            touching = [
                change for change in self._pending if any(key[0] == inode for part in change for key in part)
            ]
            for change in touching:
                self._make_durable(change)
        elif inode in self._descriptors:
            self._durable[inode] = self._content(inode)

    def _make_durable(self, change):
        """A change of a name comes after the earlier changes of that name."""
        if any(change is other for other in self._pending):
            keys = {*change[0], *change[1]}
            for earlier in list(self._pending):
                if earlier is change:
                    break
                if keys & {*earlier[0], *earlier[1]}:
                    self._make_durable(earlier)
            self._pending = [other for other in self._pending if other is not change]
            _apply(self._durable_names, change)

    def settle(self):
        """Make all pending writes durable, as the system eventually does."""
        self._look()
        for inode in (*self._folders, *self._names.values()):
            self.synced(inode)

    def _look(self):
        names = {}
        folders = [(self._root, self._path)]
        for folder, path in folders:
            for entry in os.scandir(path):
                if entry.name.endswith("-shm"):  # It is recreated, and closing it would drop SQLite's locks.
                    continue
                inode = names[folder, entry.name] = entry.inode()
                if inode not in self._descriptors:
                    self._descriptors[inode] = os.open(entry.path, os.O_RDONLY)
                if stat.S_ISDIR(os.fstat(self._descriptors[inode]).st_mode):
                    self._folders.add(inode)
                    folders.append((inode, entry.path))
        if names != self._names:
            removed = {key: inode for key, inode in self._names.items() if names.get(key) != inode}
            added = {key: inode for key, inode in names.items() if self._names.get(key) != inode}
            self._pending.append((removed, added))
            self._names = names

    def _content(self, inode):
        descriptor = self._descriptors[inode]
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0)

    def image(self):
        """One state in which a power cut now could leave the folder: content by path, None for a folder."""
        self._look()
        names = dict(self._durable_names)
        share = self._random.choice([0, 0.5, 1])
        for change in self._pending:
            if self._random.random() < share:
                _apply(names, change)
        image = {}
        folders = [(self._root, "")]
        for folder, path in folders:
            for (parent, name), inode in sorted(names.items(), key=lambda item: item[0][1]):
                if parent == folder and inode in self._folders:
                    image[path + name] = None
                    folders.append((inode, f"{path}{name}/"))
                elif parent == folder:
                    image[path + name] = self._mix(self._durable.get(inode, b""), self._content(inode))
        return image

    def _mix(self, old, new):
        share = self._random.choice([0, 0.5, 0.95, 1])
        if old == new or share == 1:
            return new
        # A file grows bit by bit, but is truncated in one step.
        size = self._random.choice(
            [len(old), len(new), self._random.randint(len(old), max(len(old), len(new)))]
        )
        mixed = bytearray(old[:size].ljust(size, b"\0"))
        for start in range(0, min(size, len(new)) if share else 0, SECTOR):
            sector = new[start : min(start + SECTOR, size)]
            if sector != old[start : start + SECTOR] and self._random.random() < share:
                mixed[start : start + len(sector)] = sector
        return bytes(mixed)

    def close(self):
        for descriptor in self._descriptors.values():
            os.close(descriptor)


def _apply(names, change):
    removed, added = change
    for key, inode in removed.items():
        if names.get(key) == inode:
            del names[key]
    names.update(added)


def write_image(image, folder):
    Path(folder).mkdir()
    for path, content in image.items():
        if content is None:
            Path(folder, path).mkdir()
        else:
            Path(folder, path).write_bytes(content)
