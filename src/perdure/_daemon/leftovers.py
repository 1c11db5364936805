"""What is still on the machine after a step of removing perdure, and how each part goes."""

import glob
import os
import shlex
import warnings
from collections.abc import Iterator

from perdure._base.errors import Notice
from perdure._base.location import TEAMS, is_team_folder, store_folder
from perdure._daemon import lifecycle
from perdure._embed.model_files import cache_folder


def tell(folder: str, *first: str) -> None:
    """Nothing here is removed unasked: the store holds the user's data, and other stores share the models."""
    for part in (*first, *_parts(folder)):
        warnings.warn(f"What is left: {part}", Notice, stacklevel=3)


def stores(folder: str) -> dict[str, str]:
    """This store and the others in the home folder, each with what a command needs added to mean it."""
    others = [store_folder("~/.perdure"), *sorted(glob.glob(f"{glob.escape(_teams())}/*/"))]
    options = {one: f" --store {shlex.quote(one)}" for one in map(os.path.normpath, others)}
    return options | {folder: ""}


def _teams() -> str:
    return os.path.realpath(os.path.expanduser(f"~/{TEAMS}"))


def _parts(folder: str) -> Iterator[str]:
    known = stores(folder)
    for one, option in known.items():
        if daemon := lifecycle.holder(one):
            yield f"the daemon, process {daemon['pid']}. `perdure daemon stop{option}` ends it."
    for one in known:
        if os.path.isdir(one) and not is_team_folder(one):
            yield f"the store in {one}, with its backups. Delete that folder to be rid of it."
    teams = {_teams()} | {one for one in known if is_team_folder(one) and os.path.dirname(one) != _teams()}
    for one in filter(os.path.isdir, sorted(teams)):
        yield f"{one}, with the URL of a team's store. Deleting that folder leaves the server's data."
    if cache_folder().is_dir():
        yield f"the models in {cache_folder()}, which can be fetched again. Delete that folder too."
    yield "the program. Uninstall it as you installed it, such as with `uv tool uninstall perdure`."
