"""Adapter."""

from gpusync.programs.python.client import Client


def adapt(client: Client) -> None:
    pass
