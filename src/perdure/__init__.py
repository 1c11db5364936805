"""perdure: one local memory and search engine for AI agents and their people.

    with perdure.open("~/.perdure") as store:
        store.remember("Deploys wait for the nightly backup.")
        store.search("when do we deploy?")

The names here are the public interface. Everything in a package that starts with `_` is private.
"""

from perdure._base.errors import (
    Busy,
    Conflict,
    Damaged,
    Error,
    InvalidInput,
    ModelUnavailable,
    NotAllowed,
    NotFound,
    Notice,
    StorageFailed,
)

__version__ = "0.3.0"
__all__ = [
    "Agenda",
    "Answer",
    "BackupReport",
    "Briefing",
    "Busy",
    "CheckReport",
    "CodeMap",
    "Collection",
    "Conflict",
    "Damaged",
    "Definition",
    "Error",
    "Event",
    "Hit",
    "Hits",
    "ImportReport",
    "IndexReport",
    "InvalidInput",
    "Member",
    "Mention",
    "MigrationReport",
    "ModelUnavailable",
    "NotAllowed",
    "NotFound",
    "Notice",
    "Person",
    "PurgeReport",
    "Recalled",
    "Record",
    "Reference",
    "Relation",
    "RepairReport",
    "RescueReport",
    "RestoreReport",
    "Root",
    "Session",
    "Status",
    "StorageFailed",
    "Store",
    "Symbol",
    "Why",
    "check",
    "open",
    "project_of",
    "repair",
    "restore",
]

# The other names load on first use: a hook that only asks the daemon should not pay for the store.
_LAZY_NAMES = {
    "perdure._base.git": ("project_of",),
    "perdure._base.records": ("Collection", "Hit", "Hits", "Record", "Relation"),
    "perdure._ext.personal.series": ("Event",),
    "perdure._ext.personal.results": ("Agenda", "Answer", "Briefing", "Mention", "Person"),
    "perdure._core.admin": ("check", "repair", "restore"),
    "perdure._core.context.recall": ("Recalled",),
    "perdure._core.code.symbols": ("CodeMap", "Definition", "Reference", "Symbol"),
    "perdure._core.conversations.timeline": ("Session",),
    "perdure._core.history.why": ("Why",),
    "perdure._core.reports": (
        "BackupReport",
        "CheckReport",
        "ImportReport",
        "IndexReport",
        "MigrationReport",
        "PurgeReport",
        "RepairReport",
        "RescueReport",
        "RestoreReport",
        "Root",
        "Status",
    ),
    "perdure._core.team": ("Member",),
    "perdure._store": ("Store", "open"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure._base.git import project_of
    from perdure._base.records import Collection, Hit, Hits, Record, Relation
    from perdure._core.admin import check, repair, restore
    from perdure._core.code.symbols import CodeMap, Definition, Reference, Symbol
    from perdure._core.context.recall import Recalled
    from perdure._core.conversations.timeline import Session
    from perdure._core.history.why import Why
    from perdure._core.reports import (
        BackupReport,
        CheckReport,
        ImportReport,
        IndexReport,
        MigrationReport,
        PurgeReport,
        RepairReport,
        RescueReport,
        RestoreReport,
        Root,
        Status,
    )
    from perdure._core.team import Member
    from perdure._ext.personal.results import Agenda, Answer, Briefing, Mention, Person
    from perdure._ext.personal.series import Event
    from perdure._store import Store, open
else:

    def __getattr__(name):
        for module, names in _LAZY_NAMES.items():
            if name in names:
                globals()[name] = getattr(__import__(module, fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
