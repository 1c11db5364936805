"""Opens a team's store with its private half, and sets that half up on a machine's first use."""

import os
import re
import shutil
from contextlib import ExitStack, suppress
from glob import escape, glob
from typing import cast

from perdure._base.errors import Busy, Error, NotAllowed
from perdure._base.location import TEAMS, TeamFolder, list_servers, locate_private_half
from perdure._core import state, tombstones
from perdure._core.split.namespaces import JOINED, LEAVING, SENDING, SETTINGS
from perdure._core.split.server import Server
from perdure._core.split.storage import SplitStorage
from perdure._core.split.subjects import SAVED, save_shared_subjects
from perdure._storage import halves
from perdure._storage.backends import open_storage
from perdure._storage.protocol import Storage, Unreachable

_SEARCH_CACHE = "searched"  # Where perdure 0.2 kept the files that were only searched.


def open_team_store(folder: str) -> Storage:
    """Only a first use, or a new password, needs the server."""
    with ExitStack() as cleanup:
        server, path = Server(folder), locate_private_half(folder)
        cleanup.callback(server.close)
        if not os.path.isdir(path) or (isinstance(folder, TeamFolder) and folder.url):
            with server.reach(insist=True):
                _prepare_folder(folder, path)
        own = open_storage(os.path.realpath(path))
        cleanup.callback(own.close)
        split = SplitStorage(server, own)
        storage = cast(Storage, split)
        with own.read() as reader:
            has_joined = JOINED.get(reader, "team")
        if not has_joined:
            _join(storage, own, split.server)
        if Server.patience is None:
            try:
                _catch_up(split, own)
            except NotAllowed as error:
                raise NotAllowed(
                    f"{error} Your private records need no login: use `--store {path}`."
                ) from None
        cleanup.pop_all()
        return storage


def _prepare_folder(folder: str, path: str) -> None:
    if os.path.isdir(path):
        return
    with suppress(FileExistsError, FileNotFoundError):  # Another process was faster.
        if other := _find_other_spelling(folder):
            shutil.rmtree(os.path.join(folder, _SEARCH_CACHE), ignore_errors=True)
            os.symlink(os.path.relpath(other, folder), path)
            return
        if os.path.isdir(cache := os.path.join(folder, _SEARCH_CACHE)):
            os.rename(cache, path)
    os.makedirs(path, 0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.symlink("../config.toml", os.path.join(path, "config.toml"))


def _find_other_spelling(folder: str) -> str | None:
    """The private half that this login already has for the same store, under another URL."""
    teams = os.path.dirname(folder)
    others = sorted(glob(f"{escape(teams)}/*/store")) if os.path.basename(teams) == TEAMS else []
    for other in map(os.path.dirname, others):
        with suppress(OSError, Error):
            if os.path.isdir(path := locate_private_half(other)) and _identify(other) == _identify(folder):
                return os.path.realpath(path)
    return None


def _identify(folder: str) -> tuple[str, list[str]]:
    with open(os.path.join(folder, "store"), encoding="utf-8") as file:
        return file.read(), re.findall(r"//([^@/]*)@|[?&]user=([^&]*)", list_servers(folder)[0].location)


def _join(storage: Storage, own: Storage, server: Storage) -> None:
    """Before any capture, take over this machine's settings, which perdure 0.2 kept on the server."""
    from perdure._core.migrate import inherit_privacy

    with server.read() as reader:
        settings = {name: reader.list_state(name, "/") for name in SETTINGS.intersection(reader.namespaces())}
        forgotten = tombstones.read_all(reader)
    inherit_privacy(storage)
    with own.write() as writer:
        if JOINED.get(writer, f"as {server.machine}"):
            return
        if JOINED.get(writer, "team"):  # What this home shares is already its own choice.
            settings.pop(state.SHARED.name, None)
        for namespace, values in settings.items():
            writer.set_state(namespace, values)
        JOINED.set(writer, {SAVED + one[1:]: True for one in settings.get(state.SHARED.name, ())})
        tombstones.merge(writer, forgotten)
        JOINED.set(writer, {"team": True, f"as {server.machine}": True, "tidied": not any(settings.values())})


def _catch_up(split: SplitStorage, private: Storage) -> None:
    """Do what waited for the server."""
    storage = cast(Storage, split)
    with halves.private(storage).read() as own:
        joined = JOINED.list(own)
        is_moving = LEAVING.list(own) or SENDING.list(own)
        is_forgetting = state.FORGETTING.list(own)
    if not split.refresh_rules():
        return
    with suppress(Busy, NotAllowed, Unreachable):  # The next opening tries again.
        if f"as {split.server.machine}" not in joined:  # An admin has handed this login another machine.
            _join(storage, private, split.server)
        with split.server.read() as reader:
            is_upgrade_due, model = state.is_upgrade_due(reader), reader.model()
        with halves.private(storage).read() as reader:
            own_model = reader.model()
        if model and model.fingerprint != (own_model and own_model.fingerprint):
            split.adopt_model(model)
        if is_upgrade_due:
            from perdure._core.upgrade import upgrade

            upgrade(halves.team(storage))
        if is_moving:
            from perdure._core import sharing

            sharing.finish_moves(storage)
        if is_forgetting:
            from perdure._core import forget

            forget.finish_forgetting(storage)
        save_shared_subjects(storage)
        if not joined.get("tidied"):
            _tidy_server(storage, split.server)


def _tidy_server(storage: Storage, server: Storage) -> None:
    """Remove the settings that `_join` took over, and take back the conversations with `ask`."""
    from perdure._core import sharing

    with server.write(wait=0) as writer:
        for namespace in SETTINGS.intersection(writer.namespaces()) - {state.SHARED.name}:
            writer.set_state(namespace, dict.fromkeys(writer.list_state(namespace, "/")))
    sharing.take_back_chats(storage)
    halves.private(storage).transact(lambda writer: JOINED.set(writer, {"tidied": True}))
