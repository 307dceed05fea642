"""The mathematics in mpmath and SciPy, written without regard to how the package computes it."""

import mpmath
import numpy as np
from scipy import optimize, special

mp = mpmath.mp.clone()
mp.prec = 1200  # 1 − p is exact for every float64


def exact(x):
    return x if isinstance(x, mp.mpf) else mp.mpf(float(x))


def kl(p, q):
    p, q = exact(p), exact(q)
    pairs = [(a, b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0]
    return sum(a * mp.log(a / b) if b > 0 else mp.inf for a, b in pairs)


def kl_inverse(p, budget, side):
    """Bisects on the logarithm of the mass that remains, to about 50 digits."""
    p, budget = exact(p), exact(budget)
    source = 1 - p if side > 0 else p
    if budget == 0 or source == 0:
        return p

    def at(decay):
        return 1 - source * mp.exp(-decay) if side > 0 else source * mp.exp(-decay)

    low, high = mp.mpf(0), budget / source + 1
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (low, middle) if kl(p, at(middle)) > budget else (middle, high)
    return at(low)


def pac_bayes_budget(divergence, n, delta):
    return (exact(divergence) + mp.log(2 * mp.sqrt(n) / exact(delta))) / n


def scipy_kl_upper(p, budget):
    def excess(q):
        return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q) - budget

    top = 1 - 1e-16
    return 1.0 if p >= top or excess(top) < 0 else optimize.brentq(excess, p, top, xtol=1e-16)


def scipy_pac_bayes_kl(risk, divergence, n, delta):
    return scipy_kl_upper(risk, (divergence + np.log(2 * np.sqrt(n) / delta)) / n)


def gibbs_minimum(risks, prior, bound):
    """The least bound(risk, kl) over Gibbs posteriors, by a dense scan and then Brent's method."""
    risks, prior = np.asarray(risks, float)[prior > 0], prior[prior > 0] / prior.sum()

    def at(log_beta):
        weights = special.softmax(np.log(prior) - np.exp(log_beta) * (risks - risks.min()))
        return bound(weights @ risks, max(special.rel_entr(weights, prior).sum(), 0))

    grid = np.linspace(-5, 30, 351)
    best = grid[np.argmin([at(x) for x in grid])]
    limits = (best - 0.1, best + 0.1)
    return optimize.minimize_scalar(at, bounds=limits, options={"xatol": 1e-8}).fun


def assert_outward(value, truth, side, epsilons, scale=None):
    """Asserts that `value` is on the safe side of `truth`, and by no more than `epsilons`."""
    margin = side * (exact(value) - truth)
    assert margin >= 0, f"{value} is on the wrong side of {float(truth)}"
    assert margin <= epsilons * float(np.finfo(value.dtype).eps) * (scale or abs(truth))


def relaxed(form, p, budget, side):
    """The kl inverse, or one of its closed-form relaxations."""
    if form == "kl":
        return kl_inverse(p, budget, side)
    if form == "pinsker":
        return p + side * mp.sqrt(budget / 2)
    if side < 0:
        return p - mp.sqrt(2 * p * budget)
    if form == "quadratic":
        return (mp.sqrt(p + budget / 2) + mp.sqrt(budget / 2)) ** 2
    return p + mp.sqrt(2 * p * budget) + 2 * budget


def xi(n):
    with mp.workdps(50):
        scale = mp.sqrt(n)
        points = [0, *(scale * 2**j for j in range(8)), mp.inf]
        return mp.quad(lambda x: mp.exp(n * mp.log1p(x / n) - x), points)


def unexpected_radius(second_moment, b, divergence, n, delta, lam=None, simple=False):
    if lam is None:
        size = max(1, int(mp.ceil(mp.log(mp.sqrt(n / mp.log(1 / delta)) / 2, 2))))
        lam = [1 / (2**i * b) for i in range(1, size + 1)]
    return min(
        (x if simple else (-x * b - mp.log(1 - x * b)) / (x * b**2)) * second_moment
        + (divergence + mp.log(len(lam) / delta)) / (x * n)
        for x in lam
    )


def gaffke_tail(samples, u):
    """Returns P(Σ Dᵢ·(xᵢ − u) > 0), as a race between two sums of exponentials with no memory."""
    gaps = np.append(samples, 1.0) - u
    wins = [0.0] * (gaps < 0).sum() + [1.0]
    losing = (-gaps[gaps < 0]).tolist()
    for a in gaps[gaps > 0].tolist():
        for j in reversed(range(len(losing))):
            wins[j] = (a * wins[j + 1] + losing[j] * wins[j]) / (a + losing[j])
    return wins[0] * (u < 1)


def gaffke_upper(samples, delta):
    """For samples in [0, 1]."""
    if (least := min(samples)) == 1:
        return 1.0
    return optimize.brentq(lambda u: gaffke_tail(samples, u) - delta, least, 1, xtol=1e-16)


def clopper_pearson(errors, delta):
    count, n = np.sum(errors, -1), np.shape(errors)[-1]
    return np.where(count < n, special.betainccinv(count + 1, n - count, delta), 1)


def within_delta(failures, delta):
    """Returns whether so many failed trials are plausible if each fails with probability delta."""
    return special.bdtrc(np.sum(failures) - 1, len(failures), delta) > 0.01
