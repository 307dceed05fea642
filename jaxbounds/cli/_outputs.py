"""Saves the plot and the table of a report: all of them whole, or none."""

import collections
import contextlib
import errno
import io
import os
import sys
import warnings
from argparse import Namespace
from pathlib import Path

from jaxbounds._runtime import extras
from jaxbounds._storage.files import replacing
from jaxbounds.cli._report import Report

_PLOT_FORMATS = ".png", ".svg", ".pdf"
_STREAMS = "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"  # which may lead to a plain file


def check(options: Namespace) -> None:
    """Raises before any work is done, if what is asked for could not be saved."""
    if options.plot:
        extras.require("matplotlib", "plot", "--plot")
        if options.plot.suffix.lower() not in _PLOT_FORMATS:
            raise ValueError(f"--plot must end in {', '.join(_PLOT_FORMATS)}: {options.plot}")
    taken = [Path(file).resolve() for file in options.files]
    if twice := [path for path, count in collections.Counter(taken).items() if count > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    for path in filter(None, (options.plot, options.output, options.state)):
        if path.resolve() in taken or ("-" in options.files and _is_standard_input(path)):
            raise ValueError(f"{path} is given twice, and would be overwritten")
        stream = str(path) == "-" or path.absolute().as_posix().startswith(_STREAMS)
        if stream or (path.exists() and not path.is_file()):
            raise ValueError(f"{path} cannot be written, since it is not a plain file")
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path.parent))
        taken.append(path.resolve())
    if options.output and options.output.suffix.lower() in (".xlsx", ".json", ".parquet", ".tsv"):
        raise ValueError(f"--output writes CSV, so it cannot be named {options.output}")


def _is_standard_input(path: Path) -> bool:
    with contextlib.suppress(OSError):  # the path is new, or the input is no file
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    return False


def save(report: Report, options: Namespace) -> None:
    """Replaces no file until every one has been written beside it."""
    contents = {}
    if options.plot:
        contents[options.plot] = _picture(report, options.plot.suffix.lower()[1:])
    if options.output:
        contents[options.output] = report.as_csv()
    with contextlib.ExitStack() as drafts:
        for path, content in contents.items():
            file = drafts.enter_context(replacing(path))
            file.write(content)
            file.flush()
        if report.keep:
            report.keep()


def _picture(report: Report, format: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    picture, count = io.BytesIO(), len(report.panels)
    # A user's settings could hand the names in a file to LaTeX.
    with matplotlib.rc_context({"text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(1 + 5 * count, 4.2), layout="constrained")
        for draw, ax in zip(
            report.panels, figure.subplots(1, count, squeeze=False)[0], strict=True
        ):
            draw(ax)
        figure.savefig(picture, format=format, dpi=110)
    return picture.getvalue()
