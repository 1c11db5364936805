"""Memories that are learnt from conversations."""

from perdure._storage.protocol import Storage

# Said at a session's start. Most rules have no cue word, so only the agent that hears one can tell.
REMINDER = (
    "When the user states a rule, preference or decision that will outlast this task, or you find a gotcha, "
    "save it with perdure's remember tool, and supersede the memory that it replaces."
)


def learn_due(storage: Storage) -> int:
    return 0
