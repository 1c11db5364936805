"""Commands."""

from argparse import ArgumentParser, Namespace


def recalled_arguments(parser: ArgumentParser) -> None:
    pass


def recalled_command(arguments: Namespace) -> None:
    raise NotImplementedError
