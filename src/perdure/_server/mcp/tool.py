"""The base class of MCP tools: a model of the arguments, with `run`. The agent reads its docstring."""

import json
import os
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Self

from mcp import types
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from perdure._base.errors import InvalidInput
from perdure._base.git import project_or_folder
from perdure._base.paths import real_path, unqualify
from perdure._base.records import Record
from perdure._base.validation import abbreviate
from perdure._core.projects import short_name
from perdure._daemon.relay import IDEMPOTENT_TOOLS, READ_ONLY_TOOLS
from perdure._server.service import Service
from perdure._store import Store


class Caller:
    """One call's view of the store, from the agent's working folder. Over HTTP there is none."""

    def __init__(self, service: Service, working_folder: str | None) -> None:
        self.service = service
        # A desktop app starts its servers in / or in the home folder, and works on neither.
        self.folder = (
            None if working_folder in ("/", os.path.realpath(os.path.expanduser("~"))) else working_folder
        )
        self.store: Store = service.store.for_agent(self.folder)
        self._project = self.folder and project_or_folder(self.folder)

    def project(self) -> str | None:
        return self._project

    def resolve_project(self, name: str | None = None) -> str | None:
        """Identify a project for the store. Prefer its folder, which stays valid if its name changes."""
        if name is None or (self._project and name.lower() == short_name(self._project)):
            return self.folder
        return self.path(name) if name.startswith((".", "/", "~")) else name

    def path(self, path: str) -> str:
        if not path or (self.folder is None and not os.path.isabs(os.path.expanduser(path))):
            raise InvalidInput(f"{abbreviate(path)} cannot be resolved by the server. Give an absolute path.")
        return real_path(os.path.join(self.folder or "/", os.path.expanduser(path)))

    def ids(self, name: str) -> list[str]:
        """Return the ids that a name may mean. Hits show files below the working folder by relative paths."""
        return [name, self.path(name)] if self.folder and name else [name]

    def short(self, id: str) -> str:
        """In a team's store too, `get` takes the path of this machine's file for its id."""
        id = unqualify(self.store.machine, id)
        return id.removeprefix(f"{self.folder}/") if self.folder else id

    def record(self, name: str, collection: str | None) -> Record:
        for id in sorted(self.ids(name), key=self.store.holds_privately, reverse=True):
            if record := self.store.get(id, collection):
                return record
        return self.store.resolve(name, collection)

    def read(self, name: str, collection: str | None) -> Record:
        """Like `record`, but a file comes from the agent's own checkout, as it is now."""
        if self.folder and name and "\0" not in name:
            self.store.refresh_own_file(self.path(name))
        record = self.record(name, collection)
        self.store.require_own_checkout(record)
        return record


def _as_list(value: object, *, commas: bool = False) -> object:
    """Models often send a list as its JSON, or one item bare."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if not commas:
        return [value]
    return [item for part in value.strip(" []").split(",") if (item := part.strip(" \t\n'\""))]


Names = Annotated[list[str], BeforeValidator(lambda value: _as_list(value))]
Words = Annotated[list[str], BeforeValidator(lambda value: _as_list(value, commas=True))]


class Tool(BaseModel):
    # A misspelt filter that was dropped would widen a search.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    destructive: ClassVar[bool] = False
    always_loaded: ClassVar[bool] = False
    """Claude Code hides the other tools until the model searches for them."""

    def run(self, caller: Caller) -> str:
        raise NotImplementedError

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """Some models fill in every optional argument, with null or with nothing."""
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        given = {
            name: one for name, one in arguments.items() if name not in optional or one not in (None, "")
        }
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = " ".join(cls._problem(dict(one)) for one in error.errors()[:5])
            raise InvalidInput(problems) from None

    @classmethod
    def _problem(cls, error: dict[str, Any]) -> str:
        name = error["loc"][0]
        if error["type"] == "extra_forbidden":
            return f"There is no argument {abbreviate(name)}. Use {', '.join(cls.model_fields) or 'none'}."
        if error["type"] == "missing":
            return f"The argument {name} is required."
        return f"The argument {name} cannot be {abbreviate(error['input'])}. {error['msg']}."

    @classmethod
    def listing(cls) -> types.Tool:
        name, full = cls.__name__.lower(), cls.model_json_schema()
        schema = {
            "type": "object",
            "properties": {key: _flatten_schema(one) for key, one in full["properties"].items()},
        }
        hints = types.ToolAnnotations(
            read_only_hint=name in READ_ONLY_TOOLS,
            destructive_hint=cls.destructive,
            idempotent_hint=name in IDEMPOTENT_TOOLS,
            open_world_hint=False,
        )
        return types.Tool(
            name=name,
            description=" ".join(full["description"].split()),
            input_schema=schema | ({"required": full["required"]} if "required" in full else {}),
            annotations=hints,
            _meta={"anthropic/alwaysLoad": True} if cls.always_loaded else None,
        )


def _flatten_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Simplify a schema: every client supports plain types, and each character costs tokens."""
    merged = schema.get("anyOf", [{}])[0] | schema
    return {key: merged[key] for key in ("type", "items", "enum", "description") if key in merged}
