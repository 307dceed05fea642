"""Lowers every jitted core for cuda and tpu. That shows it can run there, and not how well."""

import ast
import functools
import importlib
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params

import jaxbounds as jb
from jaxbounds import learners, neural, online, pacbayes, vote
from jaxbounds._inputs.delta import Delta
from jaxbounds._runtime import resharding
from jaxbounds._runtime.backend import Backend
from jaxbounds.concentration._betting import floored_lower
from jaxbounds.neural._examples import Examples
from jaxbounds.offline._replayer import Replayer, Rows
from jaxbounds.online import _assembly, _blocks, _streams, _tiling
from jaxbounds.online._rollout import Rollout
from jaxbounds.online._rules import Rules
from jaxbounds.pacbayes import _descent
from jaxbounds.pacbayes._alternation import alternation
from jaxbounds.pacbayes._gibbs import GibbsFamily
from jaxbounds.vote._certify import _evaluate
from tests.online import policies, test_regret_formulas
from tests.scaling import jobs

PACKAGE = Path(jb.__file__).parent
CASES = "concentration", "information", "pacbayes", "selection"
SIZES = {"horizon": 40, "num_runs": 2}


def formulas(key, x):
    cases = {}
    for name in CASES:
        cases |= {
            x.function: x for x in importlib.import_module(f"tests.{name}.test_formulas").CASES
        }
    regrets = {case[0]: case[1] for case in test_regret_formulas.CASES}
    results = [function(**arguments) for function, arguments in regrets.items()]
    for case in cases.values():
        arguments = case.arguments(np.random.default_rng(0), wild=False)
        results.append(case(arguments))
    return results


def inequalities(key, x):
    p, cov = x[0], jnp.diag(x[0])
    return (
        jax.grad(lambda p: (jb.kl_inverse_upper(p, p) + jb.kl_inverse_lower(p, p)).sum())(p),
        jb.concentration.betting_sequence(p, delta=0.05),
        jb.concentration.kl_sequence(p, delta=0.05),
        jb.concentration.gaffke_upper(p, delta=0.05),
        jb.concentration.binomial_interval(p.round(), n=10, delta=0.05),
        jb.offline.smoothed_lower(p, rate=1, delta=0.05),
        floored_lower(p, 0, None, Delta(p[0])),
        jb.information.full_gaussian_kl(p, cov, prior_mean=p, prior_cov=cov),
        online.regret.hedge_exact(losses=x, rate=1),
        jb.audit.simulate(
            key, jb.concentration.hoeffding_upper, jax.random.uniform, truth=p[0], n=9, delta=0.05
        ),
    )


def posteriors(key, x):
    rho, risks, setting = jb.Categorical(x[:, 1]), x[:, 0], {"n": 100, "delta": 0.05}
    bound = jax.tree_util.Partial(pacbayes.quadratic_upper, **setting)
    family = GibbsFamily.of(risks, rho, bound)
    split_kl = functools.partial(pacbayes.split_kl_upper, knots=[0, 0.2, 0.5, 1])
    return (
        rho.sample(key),
        pacbayes.optimal_posterior(risks, **setting),
        pacbayes.optimal_posterior(x, bound=split_kl, **setting),
        alternation(family, risks[0], risks[1], Delta(risks[2]), jnp.arange(2.0)),
        _descent._end_of_plateau(family, *_descent._limits(family)),
        jb.optimize.descend(
            lambda q: bound(q.expect(risks), kl=q.kl(rho)),
            rho,
            optimizer=optax.adam(1),
            num_steps=2,
        ),
    )


def votes(key, x):
    predictions = jnp.tile(x.T > 0.5, (11, 1))  # more voters than one product takes
    labels, weights = predictions[0], jb.Categorical(jnp.tile(x[0], 11))
    points = vote.statistics(predictions, labels, num_classes=2)
    pairs = points + vote.statistics(predictions, labels, mask=predictions, num_classes=2)
    bounds = [getattr(vote, name) for name in vote.__all__ if name.endswith("_upper")]
    tandem = jax.tree_util.Partial(vote.tandem_upper, delta=0.05, prior=None)
    return (
        [bound(pairs, weights, prior=weights, delta=0.05) for bound in bounds],
        vote.optimal_posterior(points, delta=0.05),
        vote.predict(predictions.astype(int), weights),
        _evaluate(tandem, pairs._rates(weights, weights)),
    )


def classical_learners(key, x):
    y = jnp.sign(x[:, 0] - 0.5)
    return (
        learners.optimal_weights(x, y, delta=0.05),
        learners.optimal_weights(x, y, delta=0.05, kernel=lambda a, b: (a * b).sum()),
        learners.linear_upper(y, x, y, delta=0.05, kernel=lambda a, b: (a * b).sum()),
        learners.lasso(x, y, noise_std=1, prior_scale=1),
        learners.nearest_neighbours(x, y, x),
        learners.perceptron(x, y, key=key),
        learners.least_squares(x, y),
        learners.bayesian_regression(x, y, noise_std=1, prior_std=1),
    )


def simulations(key, x):
    results = []
    for name, policy in policies.POLICIES.items():
        env = policies.environment(*policies.sequence(name, 40))
        results.append(online.simulate(key, policy, env, **SIZES))
    for policy, env in policies.FURTHER.values():
        results.append(online.simulate(key, policy, env, **SIZES))
    for options in {"delta": 0.1, "method": "top_two"}, {"budget": 9}:
        results.append(online.identify(key, online.Bernoulli(rewards=x[0]), **options))
    for env in (
        online.Bernoulli(rewards=x[0]),
        online.Beta(rewards=x[0], concentration=2),
        online.Discrete(losses=x),
    ):
        results.append(online.simulate(key, online.Uniform(), env, **SIZES, log=True))
    stacked = jax.tree.map(lambda x: jnp.asarray(x)[None], (online.UCB1(), jobs.env()))
    setting = jnp.array([20, 40]), Rules(False, False, 0), Backend("gpu"), (1, 1)
    grid = _tiling.tile(Rollout(jax.random.key_data(key), *stacked, *setting), (0, 0), (1, 1, 2))
    return results, grid.advance(grid.start(0, 2), 40)


def assembling_results(key, x):
    results = _assembly._insert_block(
        _assembly._allocate_results(x, (16,)), x, jnp.zeros(1, int), (4,)
    )
    mesh = jax.sharding.Mesh([jax.default_device.value], "rows")
    return (
        resharding._constrain(results, jax.NamedSharding(mesh, jax.P())),
        _blocks._reduce_flags((x > 0,)),
        _streams.make_env_roots(key, jnp.arange(2, dtype=jnp.uint32)),
    )


def agents_and_replay(key, x):
    agent = online.Agent(key, online.Decoupled(), num_arms=3)
    rows = Rows(jnp.zeros(len(x), int), x[:, 0], x[:, 1], None)
    replays = [Replayer.start(key, online.UCB1(), 3, 2, rejects) for rejects in (True, False)]
    choice = agent._act(None)
    return (
        agent._observe(),
        agent._update(choice, x[0, 0], None, None, 0),
        [r.play(rows, 0, 8) for r in replays],
    )


def recursions():
    """Those of an MLP, whose pre-activations are drawn, and of any other model."""
    mlp, plain = neural.MLP((3, 4, 2)), jb.Gaussian.around(jnp.zeros((3, 2)), std=1.0)
    return [
        neural.Recursion(jobs.KEY, model, prior, sizes=[8], delta=0.05)
        for model, prior in [(mlp, mlp.prior(jobs.KEY)), (lambda w, x: jnp.dot(x, w), plain)]
    ]


def certifying_networks(key, x, recursions):
    rows = Examples(jnp.resize(x, (512, 3)), jnp.zeros(512, int))
    prior = neural.MLP((3, 2)).prior(key)
    places = jnp.arange(3, dtype=jnp.uint32)
    totals = [r._estimator._total(key, r._prior, rows, places) for r in recursions]
    return totals, prior.sample(key), prior.kl(prior)


def training_networks(key, x, recursions):
    examples = Examples(np.zeros((8, 3), np.float32), np.zeros(8, np.int32))
    steps = [r._trainer.trace(key, examples) for r in recursions]
    return [
        jax.core.eval_jaxpr(step.jaxpr, step.consts, *map(blank(key), step.in_avals))
        for step in steps
    ]


def blank(key):
    return lambda like: key if like.dtype == key.dtype else jnp.zeros(like.shape, like.dtype)


ENTRIES = [
    formulas,
    inequalities,
    posteriors,
    votes,
    classical_learners,
    simulations,
    assembling_results,
    agents_and_replay,
    certifying_networks,
    training_networks,
]


def faults(module, feeds_a_bound=True):
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", module)
    rough = [line for line in products if line.count("HIGHEST") < 2 and "f32" in line]
    return re.findall(r"\w*callback\w*|[<x]f64>", module)[:1] + rough * feeds_a_bound


def lowered(function, *arguments):
    traced = jax.jit(function)
    exported = jax.export.export(traced, platforms=["cuda", "tpu"])(*arguments)
    return exported.mlir_module(), traced.trace(*arguments).jaxpr


def jitted_within(jaxpr, seen):
    """Yields the file and name of each traced function."""
    for equation in jaxpr.eqns:
        for inner in jaxprs_in_params(equation.params):
            if id(inner) not in seen:
                seen.add(id(inner))
                yield inner.debug_info.func_filename, inner.debug_info.func_name
                yield from jitted_within(inner, seen)


def jitted_in_source():
    return {
        (str(path), node.name)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any("jax.jit" in ast.unparse(x) for x in node.decorator_list)
    }


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_every_core_lowers_without_callbacks_float64_or_rough_products(as_accelerator):
    covered, found = set(), {}
    with as_accelerator():
        key, x, built = jax.random.key(0), jnp.full((8, 3), 0.5), recursions()
        for entry in ENTRIES:
            function = (
                functools.partial(entry, recursions=built)
                if "networks" in entry.__name__
                else entry
            )
            module, program = lowered(function, key, x)
            covered |= set(jitted_within(program, set()))
            found[entry.__name__] = faults(module, entry is not training_networks)
    assert {name: lines for name, lines in found.items() if lines} == {}
    elsewhere = {"_measure_agreement"}  # Pallas cannot be exported, so tests/cuda compiles it.
    assert {name for _, name in jitted_in_source() - covered} <= {"_probe"} | elsewhere


@pytest.mark.parametrize(
    "faulty",
    [lambda x: x @ x, lambda x: x.astype(float), lambda x: jax.pure_callback(abs, x, x)],
    ids=["product", "float64", "callback"],
)
def test_each_fault_would_be_noticed(faulty, x64):
    try:
        noticed = faults(lowered(faulty, np.eye(2, dtype=np.float32))[0])
    except NotImplementedError as error:  # export itself refuses callbacks
        noticed = "callback" in str(error)
    assert noticed
