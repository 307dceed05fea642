import sys

import jax
import numpy as np
import optax
import pytest

import jaxbounds as jb
from benchmarks._memory import peak_memory
from jaxbounds._runtime import memory
from tests.scaling import jobs
from tests.scaling.jobs import KEY, env
from tests.scaling.processes import finish, started

pytestmark = pytest.mark.unoptimised
UCB1 = jb.online.UCB1()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"num_runs": 10**9, "num_records": 10**4},
            r"about 80,0\d\d GB .* num_runs or num_records",
        ),
        ({"num_runs": 10**6, "log": True}, r"log of 1,000,000 rounds.* leave out log=True"),
        ({"horizon": 2**31}, "overflow the 32-bit counters"),
    ],
)
@pytest.mark.gpu
def test_a_simulation_that_cannot_fit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jb.online.simulate(KEY, UCB1, env(), **{"horizon": 10**6} | options)


def test_other_jobs_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "_host_limits", lambda: [1e8])
    log = jb.offline.Log(actions=[0, 1], rewards=[0, 1], propensities=[0.5, 0.5])
    wide, risks = np.broadcast_to(True, (10**4, 10**4)), np.zeros(2 * 10**6, np.float32)
    bound, setting = jb.concentration.kl_upper, {"n": 10**9, "delta": 0.05}
    for call, advice in [
        (lambda: jb.vote.statistics(wide, wide[0], mask=wide), "fewer voters, or no mask"),
        (lambda: jb.vote.statistics(wide, wide[0]), "fewer voters or points"),
        (lambda: jb.offline.replay(KEY, UCB1, log, method="rejection", num_runs=10**7), "num_runs"),
        (
            lambda: jb.audit.simulate(KEY, bound, jax.random.uniform, truth=0.5, **setting),
            "reduce n",
        ),
        (lambda: jb.pacbayes.minimize(risks, optimizer=optax.lbfgs(), **setting), "less state"),
        (lambda: jobs.network_recursion(batch_size=10**9), "reduce batch_size"),
        (
            lambda: jb.optimize.descend(abs, 1.0, optimizer=optax.sgd(1), num_steps=10**9),
            "num_steps",
        ),
    ]:
        with pytest.raises(MemoryError, match=f"would need about .* may use 0.1 GB: .*{advice}"):
            call()


def a_million_runs():
    arms = jb.online.Bernoulli(rewards=np.linspace(0.1, 0.5, 10))
    jb.online.simulate(KEY, UCB1, arms, horizon=12, num_runs=10**6, num_records=2)
    print(peak_memory()["peak GB"])


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.exhaustive
def test_a_million_runs_of_ten_arms_take_under_two_gigabytes():
    with started(a_million_runs) as process:
        assert 0.05 < float(finish(process).split()[-1]) < 2
