"""`Recovery` in `backends`, for a folder."""

import os

from perdure._storage.protocol import Cut, Examined, Repaired, Restored
from perdure._storage.sqlite import places
from perdure._storage.sqlite.recovery import check
from perdure._storage.sqlite.recovery import repair as mending


def examine(folder: str, cut: Cut, *, deep: bool) -> Examined:
    problems = [finding.text for finding in check.examine(folder, cut, deep=deep)]
    return Examined(problems, [risk] if (risk := places.warning(folder)) else [])


def repair(folder: str, cut: Cut) -> Repaired:
    found, steps, losses = mending.repair(folder, cut)
    return Repaired(found, steps, losses + (examine(folder, cut, deep=False).problems if found else []))


def restore(folder: str, snapshot: str, cut: Cut) -> Restored:
    path, rebuilt = mending.restore(folder, snapshot, cut)
    return Restored(path, rebuilt.records, rebuilt.kept if os.path.exists(rebuilt.kept) else None)
