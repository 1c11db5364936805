"""Commands."""

from argparse import ArgumentParser, Namespace


def why_arguments(parser: ArgumentParser) -> None:
    pass


def why_command(arguments: Namespace) -> None:
    raise NotImplementedError
