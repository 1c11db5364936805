"""Chroma's own tests, from its installed package, against `perdure serve` or against `chroma run`."""

import argparse

from benchmarks import harness
from tests.support import chroma_suite
from tests.support.server import chroma_server, perdure_server

FILES = [
    *(f"property/test_{name}.py" for name in ("add", "embeddings", "filtering", "collections")),
    "property/test_collections_with_database_tenant.py",
    "client/test_database_tenant.py",
    "configurations/test_collection_configuration.py",
    *(f"api/test_{name}.py" for name in ("collection", "delete_database", "list_databases", "limit_offset")),
]
OUTCOMES = ("passed", "failure", "error", "skipped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=FILES, help="below chromadb/test")
    parser.add_argument("--chroma", action="store_true", help="test Chroma's own server")
    parser.add_argument("-k", default="not python_sqlite and not async_integration", help="as in pytest")
    options = parser.parse_args()
    rows = []
    for file in options.files:
        with harness.scratch() as folder:
            ours = perdure_server(folder / "store", "--no-auth", "--allow-reset")
            with chroma_server(folder) if options.chroma else ours as server:
                counts, report = chroma_suite.run(
                    server, folder, file, "-k", options.k, "--hypothesis-seed=0"
                )
        harness.progress(report if counts["failure"] or counts["error"] else report.splitlines()[-1])
        rows.append([file, *(str(counts[outcome]) for outcome in OUTCOMES)])
    harness.print_table(f"Against {'Chroma' if options.chroma else 'perdure'}.", ["", *OUTCOMES], rows)


if __name__ == "__main__":
    main()
