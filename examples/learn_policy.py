"""Learns a softmax policy from a log, by descending a bound and by maximising plain IPS.

A labelled data set becomes the log: a weak classifier draws a class for each row, and is told only
whether it was right. The data set is the whole population, so every true value is exact. It is UCI
Pendigits if given its path, and otherwise scikit-learn's digits.
"""

import jax
import numpy as np
from _figures import command_line, panels
from _tables import DATA
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import euclidean_distances

import jaxbounds as jb

DELTA, SHARPNESS = 0.05, 2.5
RATES = {"bound": None, "IPS": 1e-6}  # The bound tends to IPS as its rate tends to 0.
COLUMNS = "logger", *(f"{name}: {x}" for name in RATES for x in ("value", "certified gain"))


def weak_logger(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns probabilities `[rows, arms]` that favour the nearest of one row of each class."""
    known = [rng.choice(x[y == arm]) for arm in range(y.max() + 1)]
    distances = euclidean_distances(x, known, squared=True) / x.var(0).sum()
    return softmax(-SHARPNESS * distances, axis=1)


def trial(x: np.ndarray, y: np.ndarray, size: int, noise: float, seed: int) -> list[float]:
    """Returns the figures of `COLUMNS`. Each reward is flipped with the chance `noise`."""
    rng = np.random.default_rng(seed)
    logger, rows = weak_logger(x, y, rng), rng.integers(len(x), size=size)
    means = np.where(y[:, None] == np.arange(logger.shape[1]), 1 - noise, noise)
    actions = rng.multinomial(1, logger[rows]).argmax(1)
    log = jb.offline.Log(
        actions=actions,
        rewards=rng.random(size) < means[rows, actions],
        propensities=logger[rows, actions],
        contexts=x[rows],
        num_arms=logger.shape[1],
    )
    figures = [(logger * means).sum(1).mean()]
    for rate in RATES.values():
        learnt = jb.offline.learn(jax.random.key(seed), log, delta=DELTA, logging="iid", rate=rate)
        figures += [(learnt.probs(x) * means).sum(1).mean(), learnt.certificate.value]
    return figures


def main() -> None:
    options = command_line(
        __file__,
        __doc__,
        data=DATA,
        rows={"type": int, "nargs": "+", "default": [10**3, 10**4, 10**5]},
        noise={"type": float, "nargs": "+", "default": [0, 0.2]},
        repeats={"type": int, "default": 3},
    )
    x, labels = options.data or load_digits(return_X_y=True)
    y = np.unique(labels, return_inverse=True)[1]
    with panels(options.plot, len(options.noise)) as all_axes:
        for axes, noise in zip(all_axes, options.noise, strict=True):
            title = f"{noise:.0%} of the rewards flipped"
            print(f"\n{title}, means of {options.repeats} logs\n   rows", *COLUMNS, sep="  ")
            table = []
            for size in options.rows:
                trials = [trial(x, y, size, noise, seed) for seed in range(options.repeats)]
                table.append(row := np.mean(trials, 0))
                cells = (f"{v:{len(name)}.3f}" for name, v in zip(COLUMNS, row, strict=True))
                print(f"{size:7,}", *cells, sep="  ")
            for name, column in zip(
                ("logger", *RATES), np.transpose(table)[[0, 1, 3]], strict=True
            ):
                axes.semilogx(options.rows, column, "o-", label=name)
            axes.set(title=title, xlabel="rows in the log", ylabel="true value")


if __name__ == "__main__":
    main()
