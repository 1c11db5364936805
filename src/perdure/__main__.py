"""The `perdure` command."""

import gc
import os
import sys

from perdure._base.location import has_password

_HIDDEN = "_PERDURE_ARGUMENTS"


def main() -> int:
    # Imports and bulk writes create many objects but little garbage, so collect less often.
    gc.set_threshold(100_000)
    argv = _arguments()
    # Hooks bypass argparse: its exit code for a bad flag, 2, would erase the user's prompt.
    words = [word for before, word in zip(["", *argv], argv, strict=False) if before != "--store"]
    if [word for word in words if not word.startswith("-")][:1] == ["hook"] and not {"-h", "--help"} & {
        *argv
    }:
        from perdure._agents import hook

        return hook.run(argv)

    from perdure._cli.main import run

    code = run(argv)
    gc.freeze()  # Skip the collection at exit.
    return code


def _arguments() -> list[str]:
    """Any user can list processes, so if an argument contains a password, re-execute without showing it."""
    if hidden := os.environ.pop(_HIDDEN, None):
        import json

        return list(json.loads(hidden))
    argv = sys.argv[1:]
    shown = ["…" if has_password(word) else word for word in argv]
    if shown != argv:
        import json

        program = sys.orig_argv[1 : len(sys.orig_argv) - len(argv)]
        os.execve(
            sys.executable, [sys.executable, *program, *shown], os.environ | {_HIDDEN: json.dumps(argv)}
        )
    return argv


if __name__ == "__main__":
    sys.exit(main())
