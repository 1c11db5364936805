"""The `perdure` command."""

import gc
import sys


def main() -> int:
    # Imports and bulk writes make many objects and little garbage. Looking for it slows them both.
    gc.set_threshold(100_000)
    argv = sys.argv[1:]
    # A hook never meets the argument parser: its exit code for a bad flag, 2, would erase the user's prompt.
    words = [word for before, word in zip(["", *argv], argv, strict=False) if before != "--store"]
    if [word for word in words if not word.startswith("-")][:1] == ["hook"] and not {"-h", "--help"} & {
        *argv
    }:
        from perdure._agents import hook

        return hook.run(argv)

    from perdure._cli.main import run

    code = run(argv)
    gc.freeze()  # Nor is there any need to collect on the way out.
    return code


if __name__ == "__main__":
    sys.exit(main())
