"""What the examples share: a figure that is saved where `--plot` says."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def command_line(script: str, description: str | None, **options: Any) -> argparse.Namespace:
    """Reads `--plot`, and `options` for `add_argument`. One named `file` is positional."""
    parser = argparse.ArgumentParser(description=description)
    default = Path("results", Path(script).stem + ".png")
    parser.add_argument("--plot", type=Path, default=default, metavar="FILE")
    for name, settings in options.items():
        parser.add_argument(name if name == "file" else f"--{name}", **settings)
    return parser.parse_args()


@contextlib.contextmanager
def panels(path: Path, count: int, rows: int = 1) -> Iterator[list[Axes]]:
    """Yields rows of `count` axes as one list, and saves them with their legends."""
    figure = Figure(figsize=(1.5 + 4 * count, 3.8 * rows), layout="constrained")
    yield list(figure.subplots(rows, count, squeeze=False).flat)
    for axes in figure.axes:
        shown = len(axes.get_legend().get_texts()) if axes.get_legend() else 0
        if len(axes.get_legend_handles_labels()[1]) > shown:
            axes.legend(fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Saved the plot to {path}")
