"""The `jaxbounds` command. It reads files and prints results, and the library does the rest."""

from jaxbounds.cli._main import main

__all__ = ["main"]
