"""What is still on the machine after a step of removing perdure, and how each part goes."""

import os
import warnings
from collections.abc import Iterator

from perdure._base.errors import Notice
from perdure._base.location import is_team_folder
from perdure._daemon import lifecycle
from perdure._search.models.model_files import cache_folder


def tell(folder: str, *first: str) -> None:
    """Nothing here is removed unasked: the store holds the user's data, and other stores share the models."""
    for part in (*first, *_parts(folder)):
        warnings.warn(f"What is left: {part}", Notice, stacklevel=3)


def _parts(folder: str) -> Iterator[str]:
    if daemon := lifecycle.holder(folder):
        yield f"the server, process {daemon['pid']}. `perdure daemon stop` ends it."
    if is_team_folder(folder):
        yield f"this machine's folder for the team's store, {folder}. Deleting it leaves the server's data."
    elif os.path.isdir(folder):
        yield f"the store in {folder}, with its backups. Delete that folder to be rid of it."
    if cache_folder().is_dir():
        yield f"the models in {cache_folder()}, which can be fetched again. Delete that folder too."
    yield "the program. Uninstall it as you installed it, such as with `uv tool uninstall perdure`."
