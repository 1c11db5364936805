"""The state that a team's store keeps only in its private half."""

import json
from typing import NamedTuple

from perdure._core import state
from perdure._core.muting import MUTES
from perdure._core.worktrees import WORKTREES


class Link(NamedTuple):
    """A relation between a private memory and one of the team's, in either direction."""

    collection: str
    holder: str
    type: str
    target: str

    @property
    def key(self) -> str:
        return json.dumps(self)


LINKS = state.Namespace("private link", Link)

LEAVING = state.Namespace("leaving", str)
"""The collection of each record that is being taken back from the team, by its id there."""
SENDING = state.Namespace("sending", str)
"""The same for each private record that is being shared."""

JOINED = state.Namespace("joined", bool)

SETTINGS = frozenset(
    one.name
    for one in (
        state.ROOTS,
        state.CAPTURE_OFF,
        state.CAPTURE_GAPS,
        state.CHECKOUTS,
        state.SHARED,
        state.UNSHARED,
        state.LIVE_SESSIONS,
        state.PLACES,
        state.FORGETTING,
        WORKTREES,
        MUTES,
        LINKS,
        LEAVING,
        SENDING,
        JOINED,
    )
)
