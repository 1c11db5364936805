"""`Store`'s methods for the whole store: exports, imports, backups and migrations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from perdure._base.errors import InvalidInput
from perdure._base.location import store_folder
from perdure._core.lookup import Path
from perdure._storage import halves
from perdure._store.team import Team

if TYPE_CHECKING:
    from perdure._core.reports import (
        BackupReport,
        ImportReport,
        MigrationReport,
        Progress,
        RescueReport,
    )


class Transfer(Team):
    def export(self, file: Path | IO[bytes]) -> int:
        """Write every record as JSON Lines, as of one moment, and return how many there were."""
        from perdure._core import transfer

        return transfer.export(self._storage, file)

    def import_(
        self,
        file: Path | IO[bytes],
        *,
        embed: bool = True,
        forgotten: bool = False,
        progress: Progress | None = None,
    ) -> ImportReport:
        """Read records from JSON Lines. A bad line is rejected by number and the rest are stored.

        Records that were forgotten or purged in this store stay out, unless `forgotten` is true.
        """
        from perdure._core.transfer import Import

        report = Import(self._storage, forgotten=forgotten).run(file)
        return replace(report, pending=self._finish(embed, progress, report.warnings))

    def export_markdown(self, folder: Path, *, project: str | None = None) -> int:
        """Write sessions and memories as Markdown files that `index` reads back. Return how many.

        Secrets are masked. With a `project`, or inside a repository, only that project's records are written.
        """
        from perdure._core import transfer

        return transfer.export_markdown(self._storage, folder, project)

    def backup(self, destination: Path | None = None) -> BackupReport:
        """Take a verified snapshot while others write, into the store's backups or to `destination`."""
        from perdure._core import admin

        return admin.backup(self._storage, destination)

    def rescue(
        self,
        source: Path,
        *,
        into: str | None = None,
        embed: bool = True,
        plain: bool = False,
        unverified: bool = False,
        progress: Progress | None = None,
    ) -> RescueReport:
        """Copy what can be read from another program's store. Running it again adds nothing twice."""
        from perdure._ext.rescue import run

        report = run.rescue_into_store(
            self._storage, source, into=into, plain=plain, unverified=unverified, progress=progress
        )
        return replace(report, pending=self._finish(embed, progress, report.warnings))

    def export_to_chroma(self, folder: Path, *, progress: Progress | None = None) -> RescueReport:
        """Write every record into a new Chroma store."""
        from perdure._ext.rescue import run

        self._require_whole()
        return run.export_to_chroma(self._storage, folder, progress)

    def migrate(
        self, destination: Path, *, share: Iterable[str] = (), progress: Progress | None = None
    ) -> MigrationReport:
        """Copy everything into another store, a folder or a postgresql:// URL, and verify each record.

        A team gets conversations, mail, events and people only if they are shared, as by `share`.
        """
        from perdure._core import migrate, privacy

        subjects = privacy.validate_subjects(share)
        if store_folder(destination) == self._storage.folder:
            raise InvalidInput("The destination is this very store. Name another folder or URL.")
        with type(self)(destination) as other:
            if subjects:
                other.share(*subjects)
            return migrate.migrate(self._storage, other._storage, progress)

    def compact(self) -> None:
        """Free the space of forgotten records. In a local store, writers wait meanwhile."""
        self._storage.compact()

    def _require_whole(self) -> None:
        with halves.team(self._storage).read() as reader:
            reader.change()
