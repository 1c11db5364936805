"""Commands."""

from argparse import ArgumentParser, Namespace


def sessions_arguments(parser: ArgumentParser) -> None:
    pass


def sessions_command(arguments: Namespace) -> None:
    raise NotImplementedError
