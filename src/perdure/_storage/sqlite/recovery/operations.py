"""`Recovery` in `backends`, for a folder."""

import os

from perdure._storage import damage
from perdure._storage.protocol import Checked, Repaired, Restored, Split
from perdure._storage.sqlite import files
from perdure._storage.sqlite.recovery import check
from perdure._storage.sqlite.recovery import repair as mending


def examine(folder: str, cut: Split, *, deep: bool) -> Checked:
    findings = check.examine(folder, cut, deep=deep or damage.is_known(folder))
    # What is unfinished is finished by the next process.
    damage.record(folder, [one.text for one in findings if one.part != "unfinished"])
    problems = [one.text for one in findings]
    return Checked(problems, [risk] if (risk := files.warning(folder)) else [])


def repair(folder: str, cut: Split) -> Repaired:
    found, steps, losses = mending.repair(folder, cut)
    if not found:
        damage.record(folder, [])
    return Repaired(found, steps, losses + (examine(folder, cut, deep=False).problems if found else []))


def restore(folder: str, snapshot: str, cut: Split) -> Restored:
    path, rebuilt = mending.restore(folder, snapshot, cut)
    if damage.is_known(folder):
        examine(folder, cut, deep=True)
    return Restored(path, rebuilt.records, rebuilt.kept if os.path.exists(rebuilt.kept) else None)
