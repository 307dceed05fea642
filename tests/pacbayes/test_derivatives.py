"""Derivatives through `optimal_posterior`, against differences of whole searches."""

import functools

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import pacbayes as pb

pytestmark = [pytest.mark.exhaustive, pytest.mark.unoptimised]

SPLIT = functools.partial(pb.split_kl_upper, knots=[0, 0.5, 1])


@pytest.mark.parametrize(
    ("bound", "shape"),
    [(pb.kl_upper, (5,)), (SPLIT, (5, 2))],
    ids=["kl", "split-kl"],
)
def test_derivatives_in_the_risks_the_prior_and_n(bound, shape, x64, rng):
    scores, support = rng.random(5), np.arange(5) < 4

    def score(risks, logits, n):
        prior = jb.Categorical(logits, support)
        return pb.optimal_posterior(risks, n=n, delta=0.05, prior=prior, bound=bound).expect(scores)

    def of_one_task(risks, logits, n):
        return jax.vmap(score, (0, None, None))(risks[None], logits, n)[0]

    run = jax.jit(jax.value_and_grad(of_one_task, (0, 1, 2)))
    for risks in rng.uniform(0.2, 0.3, shape), np.full(shape, 0.25):
        point = risks, rng.normal(size=5), np.float64(100)
        for index, slope in enumerate(run(*point)[1]):
            step = 3e-3 * point[index] * rng.normal(size=slope.shape)
            ends = [
                run(*(x + sign * step if i == index else x for i, x in enumerate(point)))[0]
                for sign in (1, -1)
            ]
            assert np.sum(np.asarray(slope) * step) == pytest.approx(
                float(ends[0] - ends[1]) / 2, 0.02, 1e-8
            )

    saturated = run(np.ones(shape), np.zeros(5), np.float64(1))[1]
    assert all(np.isfinite(slope).all() for slope in saturated)


def test_derivatives_are_finite_where_the_best_tilt_is_infinite(rng):
    def risk(logits, risks):
        prior = jb.Categorical(logits)
        return pb.optimal_posterior(risks, n=30, delta=0.05, prior=prior).expect(risks)

    risks = np.tile(np.float32([0, 1, 1, 9, 20]) / 30, (500, 1))
    slopes = jax.jit(jax.vmap(jax.grad(risk)))(rng.normal(size=risks.shape), risks)
    assert np.abs(slopes).max() < 0.1
