"""The long run of the fault harness: power cuts, failing disks and kills. It stops at the first failure."""

import argparse
import collections
import tempfile

from benchmarks import harness
from tests.support.faults import runs

KINDS = {"power": runs.power, "errors": runs.errors, "kills": runs.kills}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--faults", type=int, default=1, help="go on to further seeds until there were this many"
    )
    options = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    seed = options.seed
    while counts.total() < options.faults:
        with tempfile.TemporaryDirectory() as scratch:  # Syncs are modelled, so it may be in memory.
            counts += KINDS[options.kind](seed, scratch)
        harness.progress(f"seed {seed}: {counts.total():,} faults")
        seed += 1
    caption = (
        f"{options.kind}, seeds {options.seed} to {seed - 1}: {counts.total():,} faults, and no failure."
    )
    harness.print_table(
        caption, ["during", "faults"], [[name, f"{count:,}"] for name, count in sorted(counts.items())]
    )


if __name__ == "__main__":
    main()
