"""A bound keeps its name, side and statistics, and a wrapper cannot make it say something false."""

import copy
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import pacbayes as pb
from jaxbounds.extend import Bound
from tests.oracles import scipy_pac_bayes_kl

pytestmark = pytest.mark.unoptimised

UNCHECKED = "user-supplied, validity unchecked"
WRAPPERS = {
    "jit": jax.jit,
    "jit of partial": lambda f: jax.jit(functools.partial(f, xi=False)),
    "partial of jit": lambda f: functools.partial(jax.jit(f, static_argnames="xi"), xi=False),
    "jit of jit": lambda f: jax.jit(jax.jit(f)),
    "pytree partial": jax.tree_util.Partial,
}
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def certify(bound, risk=0.1, **options):
    return pb.certify([1.0], [risk], n=1000, delta=0.05, bound=bound, **options)


def square_root(risk, *, kl, n, delta, range=(0, 1)):
    return risk + (range[1] - range[0]) * jnp.sqrt((kl + np.log(2 * n**0.5 / delta)) / (2 * n))


@each_wrapper
def test_a_lower_bound_stays_one(wrap):
    assert certify(wrap(pb.kl_lower)) == certify(pb.kl_lower)
    assert "at least 0.06795" in str(certify(wrap(pb.kl_lower)))
    with pytest.raises(ValueError, match="must be an upper bound"):
        pb.minimize([0.1], n=1000, delta=0.05, bound=wrap(pb.kl_lower))


@each_wrapper
def test_the_range_reaches_the_bound(wrap):
    certificate = certify(wrap(pb.kl_upper), range=(0, 10))
    assert certificate.value == pytest.approx(10 * scipy_pac_bayes_kl(0.01, 0, 1000, 0.05))
    assert (round(certificate.value, 3), certificate.method) == (0.269, "PAC-Bayes-kl")


@each_wrapper
def test_a_vote_bound_keeps_its_rates_and_its_classes(wrap):
    stats = jb.vote.statistics(np.arange(1000) % 10 == np.c_[0:5], np.zeros(1000))
    bound = jb.vote.disagreement_upper
    expected = jb.vote.certify(stats, delta=0.05, bound=bound)
    assert jb.vote.certify(stats, delta=0.05, bound=wrap(bound)) == expected
    with pytest.raises(ValueError, match="only for two classes"):
        jb.vote.certify(jb.vote.statistics([[0, 1]], [1, 2]), delta=0.05, bound=wrap(bound))


@pytest.mark.parametrize("module", [pb, jb.vote])
def test_every_built_in_bound_describes_itself_and_pickles(module):
    steps = "change_of_measure", "markov"
    names = [x for x in module.__all__ if x.endswith(("_upper", "_lower"))]
    for name in (name for name in names if not name.startswith(steps)):
        bound = getattr(module, name)
        assert (Bound.of(jax.jit(bound)), bound.side) == (bound, name.rpartition("_")[2])
        assert bound.name
        assert bound.statistics
        assert pickle.loads(pickle.dumps(bound)) is copy.deepcopy(bound) is bound


@pytest.mark.parametrize("risk", [0, 0.1])
@pytest.mark.parametrize("hide", [jax.checkpoint, lambda f: lambda risk, **rest: f(risk, **rest)])
def test_a_hidden_lower_bound_is_refused(hide, risk):
    with pytest.raises(ValueError, match="other side of the empirical risk"):
        certify(hide(pb.kl_lower), risk)


def test_a_hidden_lower_bound_on_other_statistics_is_refused():
    def hidden(moments, **rest):
        return pb.unexpected_bernstein_lower(moments, **rest)

    with pytest.raises(ValueError, match="other side"):
        pb.certify_terms({"risk": 0.1, "second_moment": 0.1}, kl=1, n=99, delta=0.1, bound=hidden)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_wrapper_that_drops_the_range_is_refused(wrap):
    with pytest.raises(ValueError, match=r"whole range \[0, 10\]"):
        certify(wrap(lambda risk, **rest: pb.kl_upper(risk, **rest)), range=(0, 10))


def test_a_wrapper_cannot_borrow_a_built_in_name():
    @functools.wraps(pb.kl_upper)
    def halved(risk, **rest):
        return (risk + pb.kl_upper(risk, **rest)) / 2

    assert certify(halved).method == UNCHECKED
    assert certify(Bound(halved, "PAC-Bayes-kl")).method == f"PAC-Bayes-kl: {UNCHECKED}"


def test_a_bound_of_ones_own_is_told_the_range_or_tells_it():
    def wide(risk, *, kl, n, delta, range=(0, 10)):
        return square_root(risk, kl=kl, n=n, delta=delta, range=range)

    for certificate in (
        certify(square_root, 0.9, range=(0, 10)),
        certify(functools.partial(square_root, range=(0, 10)), 0.9),
        certify(wide, 0.9),
    ):
        assert certificate.value == pytest.approx(0.9 + np.sqrt(np.log(40 * 1000**0.5) / 20))
        assert (certificate.range, certificate.note) == ((0, 10), "")
    untold = certify(lambda risk, **rest: wide(risk, **rest), 0.9, range=(0, 10))
    assert (untold.value, untold.note) == (
        certificate.value,
        "The bound was not given the range [0, 10].",
    )


def test_a_declared_bound_gives_its_side_statistics_and_events():
    @Bound.named("mine", side="lower", statistics=("risk", "variance"), events=("a", "b"))
    def mine(moments, *, kl, n, delta):
        assert sorted(moments) == ["risk", "variance"]
        return moments["risk"] - moments["variance"] - kl / n

    moments = {"risk": [0.5], "variance": [0.125], "second_moment": [0.375]}
    found = pb.certify([1], moments, n=10, delta=0.1, bound=jax.jit(mine), range=(0, 1))
    assert (found.side, found.value) == ("lower", pytest.approx(0.375))
    assert (found.method, found.delta_spent) == (f"mine: {UNCHECKED}", {"a": 0.05, "b": 0.05})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bound(square_root, "x", side="up"), "side must be"),
        (lambda: Bound(square_root, "x", statistics="risk"), "tuples of names"),
        (lambda: certify(Bound(square_root, "x", statistics=["risks"])), "a PAC-Bayes bound"),
        (lambda: certify(jax.jit(jb.vote.tandem_upper)), "a PAC-Bayes bound"),
        (lambda: certify(jax.jit(functools.partial(pb.kl_upper, n=10**9))), "fixes"),
    ],
)
def test_a_bad_description_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
