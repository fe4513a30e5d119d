"""The ``ingest`` command, which loads files into a model."""

from eigenstream.cli.ingest.command import commands

__all__ = ["commands"]
