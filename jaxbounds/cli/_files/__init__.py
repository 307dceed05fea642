"""Reads tables as people save them. A cell is read, reported as left out, or named in an error."""

from jaxbounds._runtime import extras

for module in "pyarrow", "charset_normalizer":
    extras.require(module, "cli", "reading a file")
