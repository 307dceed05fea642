"""Random ensembles, and the bounds on their votes in plain NumPy and SciPy, pair by pair."""

import dataclasses
import functools
import itertools

import numpy as np
from scipy import optimize, special

import jaxbounds as jb
from tests import oracles

# One size for most tests, so that they share compiled code. It spans two matrix products.
SIZE, DELTA = 40, 0.05
BOUNDS = [name for name in jb.vote.__all__ if name.endswith("_upper")]


@dataclasses.dataclass
class Ensemble:
    predictions: np.ndarray
    labels: np.ndarray
    mask: np.ndarray | None = None
    unlabelled: np.ndarray | None = None

    @classmethod
    def draw(cls, rng, n=2000, risks=(0.05, 0.3), held_out=0.7, unlabelled=0, classes=2):
        """Voters of unequal skill that err together on hard points."""
        size = n + unlabelled
        labels = rng.integers(classes, size=size)
        chances = np.linspace(*risks, SIZE)[:, None] ** rng.uniform(0.5, 1.5, size)
        wrong = rng.random((SIZE, size)) < chances
        votes = (labels + wrong * rng.integers(1, classes, (SIZE, size))) % classes
        mask = rng.random((SIZE, n)) < held_out if held_out < 1 else None
        return cls(votes[:, :n], labels[:n], mask, votes[:, n:] if unlabelled else None)

    def statistics(self, **options):
        return jb.vote.statistics(**vars_of(self), **options)

    @functools.cached_property
    def tables(self):
        """Each rate's matrix, and the least count behind its entries."""
        wrong, size = self.predictions != self.labels, len(self.predictions)
        mask = np.ones_like(wrong) if self.mask is None else self.mask
        extra = self.predictions[:, :0] if self.unlabelled is None else self.unlabelled
        pairs = np.zeros((5, size, size))
        for i, j in itertools.combinations_with_replacement(range(size), 2):
            both, count = mask[i] & mask[j], np.count_nonzero
            events = wrong[i] & wrong[j], wrong[i] ^ wrong[j], ~(wrong[i] | wrong[j])
            differ = count(both & (self.predictions[i] != self.predictions[j]))
            pairs[:, i, j] = pairs[:, j, i] = (
                *(count(event & both) / count(both) for event in events),
                (differ + count(extra[i] != extra[j])) / (count(both) + extra.shape[1]),
                count(both),
            )
        overlap = pairs[4].min()
        return {
            "L": (np.diag(pairs[0]), mask.sum(1).min()),
            **{name: (pairs[k], overlap) for k, name in enumerate("TXC")},
            "D": (pairs[3], overlap + extra.shape[1]),
        }

    def rate(self, name, rho):
        table = self.tables[name][0]
        return rho @ table if name == "L" else rho @ table @ rho

    def bound(self, name, rho, prior=None, delta=DELTA, form="kl", xi=False, offset=None):
        prior = np.full(len(rho), 1 / len(rho)) if prior is None else prior
        kl = max(special.rel_entr(rho, prior).sum(), 0)

        def end(rate, side, shares):
            p, n = min(self.rate(rate, rho), 1), self.tables[rate][1]
            moment = float(oracles.xi(n)) if xi else 2 * np.sqrt(n)
            budget = ((1 if rate == "L" else 2) * kl + np.log(moment * shares / delta)) / n
            if form == "lambda":
                return float(oracles.relaxed("quadratic", p, budget, side))
            upper = oracles.scipy_kl_upper(p if side > 0 else 1 - p, budget)
            return upper if side > 0 else 1 - upper

        match name.removesuffix("_upper"):
            case "first_order":
                return 2 * end("L", 1, 1)
            case "tandem":
                return 4 * end("T", 1, 1)
            case "disagreement":
                return 4 * end("L", 1, 2) - 2 * end("D", -1, 2)
            case "cantelli":
                t, low, high = end("T", 1, 2), end("L", -1, 2), end("L", 1, 2)
                return over_offsets(lambda c: t - 2 * c * (low if c >= 0 else high) + c**2, offset)
            case "cantelli_split_kl":
                t, x, clean = end("T", 1, 3), end("X", -1, 3), end("C", -1, 3)

                def numerator(c):
                    if c >= 0:
                        return c**2 + (1 - 2 * c) * t - c * x
                    return -c * (1 - c) + (1 - c) * t + c * clean

                return over_offsets(numerator, offset)
            case "cantelli_unexpected_bernstein":
                grid = np.atleast_1d(offset or 0)
                return min(self.bernstein(rho, c, 2 * kl, delta / len(grid)) for c in grid)
            case "c_bound_tandem":
                high = end("L", 1, 2)
                bottom = end("T", -1, 2) - high + 0.25
                top = end("T", 1, 2) - end("L", -1, 2) ** 2
                return min(top / bottom, 1) if high < 0.5 and bottom > 0 else 1
            case "c_bound_disagreement":
                high, bottom = end("L", 1, 2), 1 - 2 * end("D", -1, 2)
                return 1 - (1 - 2 * high) ** 2 / bottom if high < 0.5 and bottom > 0 else 1

    def bernstein(self, rho, c, kl, delta):
        values = np.array([(1 - c) ** 2, -c * (1 - c), c**2])
        rates = np.array([self.rate(name, rho) for name in "TXC"])
        n = self.tables["T"][1]
        radius = oracles.unexpected_radius(rates @ values**2, values[0], kl, n, delta)
        return float(rates @ values + radius) / (0.5 - c) ** 2


def vars_of(ensemble):
    return {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(ensemble)}


def over_offsets(numerator, offset):
    """The bound at an offset, or the least that a numerical search finds on either side of 0."""

    def at(c):
        return numerator(c) / (0.5 - c) ** 2

    if offset is not None:
        return at(offset)
    sides = (-100, 0), (0, 0.499)
    found = [optimize.minimize_scalar(at, bounds=s, options={"xatol": 1e-12}).fun for s in sides]
    return min(at(0), *found)
