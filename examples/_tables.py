"""Reads the data set that an example is pointed to, in any form that the command reads."""

import argparse
import contextlib
from collections.abc import Iterator

import numpy as np

import jaxbounds as jb
from jaxbounds.cli._files import formats, labels, logs, numbers
from jaxbounds.cli._parser import make_parser


def read_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features and labels of a table of numbers, with the labels last."""
    with _as_argument(name) as options:
        table = formats.read_table(options)
        *features, last = range(len(table.columns))
        if not features:
            raise table.error("it needs one or more features, and then a label")
        classes, codes = labels.read_labels(table, last)
        x = np.column_stack([numbers.read_numbers(table, column) for column in features])
        return x, np.array(classes, str)[codes]


def read_log(name: str) -> jb.offline.Log:
    """Reads the columns that `jaxbounds evaluate` would."""
    with _as_argument(name) as options:
        return logs.read_log(formats.read_table(options), options)[0]


@contextlib.contextmanager
def _as_argument(name: str) -> Iterator[argparse.Namespace]:
    try:
        yield make_parser().parse_args(["evaluate", "--", name])
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


DATA = {"type": read_table, "metavar": "FILE", "help": "a table of numbers, with the label last"}
LOG = {"type": read_log, "metavar": "FILE", "help": "a table of action, reward and propensity"}
