"""Runs `jaxbounds demo`, and saves its plot to results/ unless `--plot` says otherwise."""

import sys
from pathlib import Path

from jaxbounds.cli import main

if __name__ == "__main__":
    given = [part for argument in sys.argv[1:] for part in argument.split("=", 1)]
    plot = given[given.index("--plot") + 1] if "--plot" in given[:-1] else "results/demo.png"
    Path(plot).parent.mkdir(parents=True, exist_ok=True)
    sys.exit(main(["demo", "--plot", plot, *given]))
