"""Contextual bandit labels in Vowpal Wabbit's text format, parsed as its own parser does.

The labels of a line are the words before the first bar, after the first tab if there is one. The
last word is a tag if it touches the bar or starts with an apostrophe. Each label is
`action[:cost[:probability]]`, and an action without a cost was available but not played.
"""

import re

import numpy as np
import pyarrow as pa

from jaxbounds.cli._files.table import Table

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_LABEL = re.compile(rf"([^:]+):({_NUMBER}):({_NUMBER})")
_CLOCK_SECONDS = re.compile(r"\d\d")  # as in 12:30:01


def is_vowpal_wabbit(data: bytes) -> bool:
    """Returns whether one of the first lines has a label whose third field is a probability."""
    for line in data[: 2**16].decode(errors="replace").split("\n"):
        for label in filter(None, map(_LABEL.fullmatch, _split_labels(line))):
            is_probability = 0 <= float(label[3]) <= 1 and not _CLOCK_SECONDS.match(label[3])
            is_example = "|" in line or (label[1].isdecimal() and line.split()[0] == label[0])
            if is_probability and is_example:
                return True
    return False


def read_vowpal_wabbit(data: bytes) -> Table:
    """Reads the played action of each line, with its cost and probability. Features are skipped."""
    actions, costs, probabilities, line_numbers = [], [], [], []
    for line_number, line in enumerate(data.decode().split("\n"), 1):
        if not line.strip():
            continue
        played = [word for word in _split_labels(line) if ":" in word]
        label = _LABEL.fullmatch(played[0]) if len(played) == 1 else None
        if label is None:
            raise ValueError(
                f"row {line_number} lacks the single action:cost:probability that each line must "
                f"have; its labels are {played!r:.60}"
            )
        actions.append(label[1])
        costs.append(float(label[2]))
        probabilities.append(float(label[3]))
        line_numbers.append(line_number)
    columns = [pa.array(column) for column in (actions, costs, probabilities)]
    table = Table(["action", "cost", "probability"], columns, np.array(line_numbers))
    table.origin = "vw"
    return table


def _split_labels(line: str) -> list[str]:
    prefix = line.partition("|")[0]
    # A tab in place of the space after a label has only one reading.
    prefix = prefix.partition("\t")[2] if ":" in prefix.partition("\t")[2] else prefix
    words = prefix.split()
    has_tag = len(words) > 1 and (not prefix[-1].isspace() or words[-1].startswith("'"))
    return words[:-1] if has_tag else words
