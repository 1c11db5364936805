"""Reads state from both halves. A machine's settings are only in the private one."""

from typing import Any

from perdure._base.paths import is_within
from perdure._core import placement, roots, state, tombstones
from perdure._core.split.base import BaseReader
from perdure._core.split.namespaces import SETTINGS

# The team's half obeys this machine's private values of these too.
_IN_BOTH = (state.TOMBSTONES.name, state.SHORT_NAMES.name)


class StateReader(BaseReader):
    def list_state(self, namespace: str, prefix: str = "") -> dict[str, Any]:
        if namespace in SETTINGS or self._half == "private":
            return self._settings.list_state(namespace, prefix)
        is_private = self._half == "both" and namespace == state.FILES.name and not self._has_root(prefix)
        theirs = self._team.list_state(namespace, prefix) if not is_private and self._team else {}
        if self._half == "team" and namespace not in _IN_BOTH:
            return theirs
        own = self._settings.list_state(namespace, prefix)
        return theirs | {name: _combine(namespace, name, one, theirs.get(name)) for name, one in own.items()}

    def get_state(self, namespace: str, name: str) -> Any:
        if namespace in SETTINGS or self._half == "private":
            return self._settings.get_state(namespace, name)
        if namespace == state.SHORT_NAMES.name:  # The name may be that of a paused project.
            return self.list_state(namespace).get(name)
        is_both = self._half == "both"
        own = self._settings.get_state(namespace, name) if is_both or namespace in _IN_BOTH else None
        if own is not None and own != tombstones.UNDONE and not _is_version(namespace, name):
            return own
        if is_both and (self._is_private_key(namespace, name) or not self._team):
            return own
        assert self._team
        return _combine(namespace, name, own, self._team.get_state(namespace, name))

    def _is_private_key(self, namespace: str, name: str) -> bool:
        if namespace == state.FILES.name:
            return not self._has_root(name)
        return bool(self._own and self._own.find(name, None, prefix=False, earlier=False))

    def _has_root(self, path: str) -> bool:
        found = roots.read_roots(self._settings)
        if path in ("", "/"):
            return True
        return any(is_within(path, root) for root in found) and not placement.has_private_name(path)

    def namespaces(self) -> list[str]:
        theirs = self._team.namespaces() if self._team else []
        return list(dict.fromkeys([*self._settings.namespaces(), *theirs]))


def _is_version(namespace: str, name: str) -> bool:
    return namespace == state.KIND_VERSIONS.name or (namespace, name) == (state.TOMBSTONES.name, "version")


def _combine(namespace: str, name: str, own: Any, theirs: Any) -> Any:
    if own is None or theirs is None:
        return theirs if own is None else own
    if _is_version(namespace, name):
        return own + theirs
    if namespace == state.TOMBSTONES.name:
        return max(own, theirs, key=lambda reason: (reason != tombstones.UNDONE, reason))
    return own
