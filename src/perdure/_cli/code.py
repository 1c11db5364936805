"""Commands."""

from argparse import ArgumentParser, Namespace


def symbol_arguments(parser: ArgumentParser) -> None:
    pass


def symbol_command(arguments: Namespace) -> None:
    raise NotImplementedError


def map_arguments(parser: ArgumentParser) -> None:
    pass


def map_command(arguments: Namespace) -> None:
    raise NotImplementedError
