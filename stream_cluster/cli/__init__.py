"""The command line. Heavy libraries are imported only once a command runs."""

from stream_cluster.cli.app import main

__all__ = ["main"]
