"""Memories that are learnt from conversations."""

from perdure._storage.protocol import Storage


def learn_due(storage: Storage) -> int:
    return 0
