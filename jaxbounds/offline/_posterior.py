"""PAC-Bayes bounds on the value of a mixture of many policies.

They hold under adaptive logging. Given the past, a policy's capped term lies in [0, 1] and has mean
at most m = value/W. The function exp(n·kl(mean‖m)), taken as 1 below m, is convex and increasing in
each term. So replacing the terms by independent coins of bias m, the last first, can only raise its
expectation, which Maurer's 2√n then bounds.
"""

__lazy_modules__ = ["optax"]

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import optax
from jax.sharding import Mesh

from jaxbounds import pacbayes
from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical
from jaxbounds.offline import _assumptions, _weights
from jaxbounds.offline._capped import Policies, capped_values
from jaxbounds.offline._improvement import IMPOSSIBLE
from jaxbounds.offline._log import (
    Log,
    check_log,
    describe_quantity,
    get_columns,
    get_metadata,
    require_order_of,
)
from jaxbounds.offline._rounding import describe_rounding
from jaxbounds.offline._weighted_rows import enter_float64
from jaxbounds.optimize import History


def maximize(
    log: Log,
    policies: Policies,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    cap: float | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> pacbayes.Fit:
    """Finds the mixture of policies with the highest lower bound on its value, and certifies it.

    The search is that of `pacbayes.minimize`, which takes `optimizer`, `num_steps`, `mesh` and
    `progress`. The other arguments, and the assumptions, are those of `certify`.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.6, 0.3, 0.1])
        >>> runs = jb.online.simulate(key, jb.online.Uniform(), env, horizon=9000, log=True)
        >>> policies = jax.random.dirichlet(jax.random.key(1), jnp.ones(3), (10_000,))
        >>> fit = jb.offline.maximize(jb.offline.Log.from_runs(runs), policies, delta=0.05, cap=3)
        >>> print(f"{fit.certificate.value:.1f} {fit.posterior.expect(policies)[0]:.1f}")
        0.5 1.0
    """
    problem = _Problem.read(log, policies, delta, prior, cap)
    options: dict[str, Any] = {"optimizer": optimizer, "num_steps": num_steps, "progress": progress}

    def fit(cap: float, values: HostArray) -> pacbayes.Fit:
        found = pacbayes.minimize(
            1 - values, n=len(log), delta=problem.share, prior=prior, mesh=mesh, **options
        )
        return pacbayes.Fit(
            posterior=found.posterior,
            certificate=problem.certificate(found.posterior, cap),
            history=History(cap * (1 - found.history.values)),
        )

    fits = [fit(cap, values) for cap, values in problem.values.items()]
    best = max(fits, key=lambda fit: fit.certificate.value)
    _warn_if_impossible(best.certificate)
    return best


def certify(
    posterior: Categorical | Numeric,
    log: Log,
    policies: Policies,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    cap: float | None = None,
) -> Certificate:
    """Bounds from below the mean reward of drawing a policy from any posterior, and following it.

    With weights w limited to W, min(w, W)·r/W lies in [0, 1], and W times its PAC-Bayes-kl lower
    bound is below the value. The law of contexts and rewards must not change, but the logging
    policy may have adapted. The note says so if the bound is no higher than what the logger earned.

    Args:
        posterior: A `Categorical`, or probabilities `[M]`, however they were chosen.
        log: The data.
        policies: M policies, chosen without the log. Either distributions over arms, `[M, arms]`
            or `[M, rows, arms]`, or a function `policies(contexts, actions)` that gives each
            policy's probability of the logged action in some rows, `[M, rows]`. It is called on
            a few rows at a time, and must treat each by itself.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`, chosen without the log. By default, uniform.
        cap: W, chosen without the log, such as K for a logger known to be uniform. By default it
            is the best of 1, 2, 4, … up to the number of rows, and each pays a share of δ.
    """
    problem = _Problem.read(log, policies, delta, prior, cap)
    require_order_of(log, policies=policies, posterior=posterior)
    certificates = [problem.certificate(posterior, cap) for cap in problem.values]
    best = max(certificates, key=lambda certificate: certificate.value)
    _warn_if_impossible(best)
    return best


def _warn_if_impossible(certificate: Certificate) -> None:
    if certificate.note == IMPOSSIBLE:
        warnings.warn(IMPOSSIBLE, stacklevel=3)


class _Problem(NamedTuple):
    """For each cap worth trying, the policies' capped values over it, and its share of δ."""

    values: dict[float, HostArray]
    prior: Any
    n: int
    delta: float
    share: float
    logger_mean: float
    log: Log

    @classmethod
    def read(
        cls, log: Log, policies: Policies, delta: float, prior: Any, cap: float | None
    ) -> "_Problem":
        require_concrete("a bound such as pacbayes.kl_lower", policies, delta, prior, cap)
        check_log(log)
        require_order_of(log, policies=policies, prior=prior)
        checks.check_scalar("delta", delta, DELTA)
        grid = [2.0**power for power in range(len(log).bit_length())]
        caps = grid if cap is None else [_weights.read_cap(cap)]
        share = math.nextafter(float(delta) / len(caps), 0)
        values = capped_values(log, policies, caps)
        with enter_float64(log):
            _assumptions.check_uniform_weights(log)
            _assumptions.check_arm_frequencies(log)
            logger_mean = float(get_columns(log).rewards.mean())
        return cls(values, prior, len(log), float(delta), share, logger_mean, log)

    def certificate(self, posterior: Categorical | Numeric, cap: float) -> Certificate:
        scaled = pacbayes.certify(
            posterior,
            self.values[cap],
            n=self.n,
            delta=self.share,
            prior=self.prior,
            bound=pacbayes.kl_lower,
        )
        value, others = math.nextafter(cap * scaled.value, 0), self.delta - self.share
        no_better = (
            f"That is no better than the logging policy, which earned {self.logger_mean:.4g} a row."
        )
        notes = (
            scaled.note,
            no_better * (value <= self.logger_mean),
            describe_rounding(get_metadata(self.log).rounding),
        )
        return dataclasses.replace(
            scaled,
            value=0.0 if value > 1 else value,
            note=IMPOSSIBLE if value > 1 else " ".join(filter(None, notes)),
            delta=self.delta,
            method=f"{scaled.method} on capped importance weights",
            quantity=describe_quantity(self.log, "value of the mixture of policies"),
            terms={
                "ips": cap * scaled.terms["empirical_risk"],
                "kl": scaled.terms["kl"],
                "cap": cap,
            },
            delta_spent={"this cap": self.share}
            | ({"other caps": others} if others > self.share / 2 else {}),
        )
