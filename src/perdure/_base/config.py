"""The few settings, from a store's optional config.toml."""

import os
from typing import Any, NamedTuple

from perdure._base.errors import InvalidInput


class Config(NamedTuple):
    model: str | None = None
    """A model's name on the hub, its folder, or NAME@URL on a server. None is the default model."""
    second_copy: str | None = None
    """A folder, best on another disk, in which the journal and the snapshots are kept as well."""
    llm_url: str | None = None
    """An OpenAI-compatible server that writes answers, like http://localhost:11434/v1."""
    llm_model: str | None = None
    distil: bool = False
    """Whether that server also summarises captured sessions."""
    replicas: str | None = None
    """The streaming replicas that a team's store is read from, as HOST:PORT with commas between them."""


def read_config(folder: str) -> Config:
    path = os.path.join(folder, "config.toml")
    settings = _read(path) if os.path.exists(path) else {}
    if model := os.environ.get("PERDURE_MODEL"):
        settings["model"] = _resolve_model(model, os.getcwd())
    elif "model" in settings:
        settings["model"] = _resolve_model(settings["model"], folder)
    if replicas := os.environ.get("PERDURE_REPLICAS"):
        settings["replicas"] = replicas
    if "second_copy" in settings:
        settings["second_copy"] = _resolve_replica_folder(settings["second_copy"], folder)
    return Config(**settings)


def read_configured_model(folder: str) -> str | None:
    """The model that config.toml names at this moment, whatever PERDURE_MODEL says."""
    path = os.path.join(folder, "config.toml")
    name = _read(path).get("model") if os.path.exists(path) else None
    return _resolve_model(name, folder) if name else None


def _resolve_replica_folder(setting: str, folder: str) -> str:
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(setting)))
    if "\0" in path or f"{os.path.realpath(path)}/".startswith(f"{folder}/"):
        raise InvalidInput(f"In {folder}/config.toml, second_copy must name a folder outside the store.")
    return path


def _read(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            settings = tomllib.loads(_decode(file.read()))
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path} cannot be read: {error}. Correct it or remove it.") from None
    for name, value in settings.items():
        if name not in Config._fields:
            raise InvalidInput(f"{path} sets {name!r}, but the settings are: {', '.join(Config._fields)}.")
        if isinstance(Config._field_defaults[name], bool):
            if not isinstance(value, bool):
                raise InvalidInput(f"In {path}, {name} must be true or false.")
        elif not isinstance(value, str) or not value:
            raise InvalidInput(f'In {path}, {name} must be a string, like {name} = "...".')
    return settings


def _resolve_model(name: str, base: str) -> str:
    """A name that is spelled as a path is a folder; any other is a name on the hub."""
    if name.startswith(("/", "~", ".")):
        return os.path.normpath(os.path.join(base, os.path.expanduser(name)))
    return name


def _decode(data: bytes) -> str:
    """Every command reads this file, so only a file that is not UTF-8 pays for detecting its encoding."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        from perdure._base.decoding import decode_as_is

        return decode_as_is(data)[0]
