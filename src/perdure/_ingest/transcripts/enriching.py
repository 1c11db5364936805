"""Adds times, branches, outcomes and decisions to a session that format 1 stored without them."""

from collections.abc import Callable, Iterable

from perdure._ingest.transcripts.recording import Recorder
from perdure._ingest.transcripts.turns import Turn, render


def enrich(stored: str, turns: Iterable[Turn], admit: Callable[[Turn], bool]) -> str:
    """Write the stored turns again from their transcript. The text is unchanged from where the two differ.

    Format 1 kept no record of pauses, but a pause shows as a turn that the text lacks. So something new is
    added only if the text has both the turn before it and the turn after it, and no new request is between.
    """
    recorder, position, speaker = Recorder(), 0, ""
    texts: list[str] = []
    between: list[Turn] | None = None
    for turn in turns:
        if not turn.text:
            if turn.speaker != "Assistant" and turn.words:
                between = None
            elif between is not None and (turn.words or turn.outcomes):
                between.append(turn)
            continue
        plain = render(Turn(turn.speaker, turn.text), speaker)
        if not stored.startswith(plain, position):
            between, recorder.calls = None, []
            continue
        texts += map(recorder.record, [*filter(admit, between or ()), turn])
        position, speaker, between = position + len(plain), turn.speaker, []
    return "".join(texts) + stored[position:]
