"""One small job of each kind, at sizes that divide by no number of devices."""

import jax
import numpy as np
import optax

import jaxbounds as jb

KEY = np.uint32([0, 7])  # a raw key, since a back end must not start before the hosts have met
MODEL = jb.neural.MLP((4, 2))
QUICK = {"delta": 0.05, "bound": jb.pacbayes.quadratic_upper}  # it compiles in half the time
RISKS = np.random.default_rng(0).uniform(0.1, 0.5, 101)


def env():
    return jb.online.Bernoulli(rewards=[0.5, 0.4, 0.2])


def examples(n=701):
    x = np.random.default_rng(0).normal(size=(n, 4)).astype(np.float32)
    return x, (x[:, 0] > 0).astype(np.int32)


def simulation(**options):
    settings = {"horizon": 200, "num_runs": 91, "num_records": 3, "log": True} | options
    runs = jb.online.simulate(KEY, jb.online.Exp3(), env(), **settings)
    return runs.counts, runs.pseudo_regret, runs.log.actions


def sweep(**options):
    policies = [jb.online.UCB1(c) for c in (0.1, 0.5, 1, 2, 4)]
    runs = jb.online.sweep(KEY, policies, [env()], horizon=50, num_runs=3, **options)
    return runs.counts, runs.pseudo_regret


def contexts(**options):
    policy = jb.online.Delayed(jb.online.LinearThompson(), 2)
    runs = jb.online.simulate(
        KEY, policy, jb.online.Linear(np.eye(2)), horizon=50, num_runs=3, **options
    )
    return runs.counts, runs.pseudo_regret


def audit(**options):
    def optimistic(mean, n):
        return mean + 0.3 / n**0.5

    settings = {"truth": 0.5, "n": 10, "delta": 0.05, "num_trials": 1001}
    result = jb.audit.simulate(KEY, optimistic, jax.random.uniform, **settings, **options)
    return result.num_failures, result.slack


def votes(**options):
    predictions, mask, unlabelled = np.random.default_rng(0).integers(2, size=(3, 5, 2501))
    stats = jb.vote.statistics(
        predictions, np.zeros(2501, int), mask=mask, unlabelled=unlabelled, **options
    )
    return jax.tree.leaves(stats)


def search(**options):
    fit = jb.pacbayes.minimize(RISKS, n=100, **QUICK, **options)
    return fit.certificate.value, fit.posterior.probs


def descent(**options):
    prior = np.append(np.full(100, 0.01), 0)
    return search(prior=prior, optimizer=optax.sgd(0.5), num_steps=20, **options)


def network_certificate(**options):
    prior = MODEL.prior(KEY)
    settings = {"prior": prior, "delta": 0.05, "num_draws": 70 * 701}
    certificate = jb.neural.certify(KEY, MODEL, prior, examples(), **settings, **options)
    return certificate.value, certificate.terms["empirical_risk"]


def network_recursion(data=None, **options):
    settings = {"num_stages": 2, "gamma": 0.5, "num_steps": 20, "batch_size": 31} | QUICK | options
    fit = jb.neural.recursive(KEY, MODEL, MODEL.prior(KEY), data or examples(), **settings)
    return fit.certificate.value, fit.posterior.mean


def finite_recursion(**options):
    losses = np.random.default_rng(0).random((101, 400)) < RISKS[:, None]
    fit = jb.pacbayes.recursive(KEY, losses, **{"delta": 0.05, "num_stages": 2} | options)
    return fit.certificate.value, fit.posterior.probs


# How far results may move with the devices: not at all, or by the rounding of sums.
TOLERANCES = {
    simulation: 0,
    sweep: 0,
    votes: 0,
    network_certificate: 0,
    audit: 1e-6,
    search: 1e-4,
    descent: 1e-4,
    network_recursion: 1e-3,
}


def assert_close(found, expected, tolerance=0):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100)
