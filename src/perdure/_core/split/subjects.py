"""Keeps the server's list of the subjects that a named machine shares."""

import os
from contextlib import suppress
from typing import cast

from perdure._base.errors import Busy, NotAllowed
from perdure._core import placement, privacy, state
from perdure._core.split.namespaces import JOINED
from perdure._core.split.storage import SplitStorage
from perdure._storage import halves
from perdure._storage.protocol import Storage, Unreachable

SAVED = "saved "  # In `JOINED`, it starts each subject that the server lists as shared.


def save_shared_subjects(storage: Storage) -> None:
    """List on the server what a named machine shares, so that a job with a new home goes on sharing it.

    A new home would not know of a pause or a record that was kept private. With either, nothing is listed.
    """
    if not storage.machine:
        return
    own = halves.private(storage)
    with own.read() as reader:
        saved = {one.removeprefix(SAVED) for one in JOINED.list(reader, SAVED)}
        wanted = set(state.SHARED.list(reader)) if os.environ.get("PERDURE_MACHINE") else set()
        if wanted and (privacy.read_off(reader) or privacy.read_gaps(reader) or placement.list_kept(reader)):
            wanted = set()
    if changes := {one: one in wanted or None for one in saved ^ wanted}:
        with suppress(Busy, NotAllowed, Unreachable):  # The next opening tries again.
            cast(SplitStorage, storage).server.transact(lambda writer: state.SHARED.set(writer, changes))
            own.transact(lambda writer: JOINED.set(writer, {SAVED + one: on for one, on in changes.items()}))
