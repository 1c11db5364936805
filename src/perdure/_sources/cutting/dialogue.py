"""Transcripts of people talking, as chat exports and meeting tools write them: `Name: words`, a line each."""

import re

from perdure._sources.cutting import spans

# Talk changes its subject every few turns, and one vector for several subjects is close to none of them.
WINDOW = 100 * spans.TOKEN

_SPEAKER = re.compile(rb"^(?:\[[^\]\n]{1,30}\] ?)?([^\s:#*>|-][^\n:]{0,29}): ", re.M)
_SAMPLE_BYTES = 4000
_TURNS_A_SPEAKER = 3


def is_dialogue(data: bytes, start: int, end: int) -> bool:
    """Whether most lines begin with one of a few names."""
    sample = data[start : min(end, start + _SAMPLE_BYTES)]
    turns = _SPEAKER.findall(sample)
    speakers = len(set(turns))
    if speakers < 2 or len(turns) < _TURNS_A_SPEAKER * speakers:
        return False
    return 2 * len(turns) > sum(1 for line in sample.split(b"\n") if line.strip())
