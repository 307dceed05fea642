"""Checks in exact arithmetic that every formula rounds outward on this device.

The cases and oracles are those of the tests. With --brief it checks one side of each bound, and a
--scale below 1 checks that share of them. It always checks both kl inverses, also for slack.
"""

import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jaxbounds as jb
from benchmarks._harness import HostArray, Report, Row, float_types
from jaxbounds._runtime.workers import num_cores
from tests import catalogue
from tests.cases import Case
from tests.oracles import exact, kl

INVERSES = {1: jb.kl_inverse_upper, -1: jb.kl_inverse_lower}
SIDE = re.compile("_(upper|lower|interval)$")
EDGES = itertools.product([0, 1e-30, 1e-9, 0.5, 1 - 1e-7, 1], [0, 1e-20, 1e-9, 1, 87, np.inf])
EDGES = np.array(list(EDGES)).T


def extreme_inputs(size: int) -> HostArray:
    rng = np.random.default_rng(0)
    small = 10 ** rng.uniform(-8, 0, size)
    p = np.concatenate([rng.random(size), 10 ** rng.uniform(-37, 0, size), small, 1 - small])
    return np.hstack([[p, 10 ** rng.uniform(-20, 3, len(p))], EDGES])


def judge(inputs: HostArray, outputs: HostArray, side: int) -> Row:
    """Counts the unsound and the loose inverses, by exact values of the monotone kl(p‖·)."""
    info, unsound, loose = np.finfo(outputs.dtype), 0, 0
    slack = 1 + 32 * exact(info.eps)
    for row in zip(*inputs.tolist(), outputs.tolist(), strict=True):
        p, budget, q = map(exact, row)
        if not (0 <= q <= 1 and side * (q - p) >= 0 and (q == (side > 0) or kl(p, q) >= budget)):
            unsound += 1
            continue
        inner = q / slack if side > 0 else max(q / (2 - slack), exact(info.tiny))
        loose += side * (inner - p) > 0 and kl(p, inner) > budget * slack
    return {"inputs": len(outputs), "unsound": unsound, "looser than 32 eps": loose}


def check_inverses(size: int, dtypes: list[str]) -> Iterator[Row]:
    inputs = extreme_inputs(size)
    for dtype, (side, inverse) in itertools.product(dtypes, INVERSES.items()):
        with jax.enable_x64(dtype == "float64"):
            given = inputs.astype(dtype)
            found = judge(given, np.asarray(inverse(*given)), side)
        yield {"function": f"{inverse.__name__}, {dtype}", "cases": 1} | found


def evaluate(case: Case, arguments: dict[str, HostArray], dtype: str) -> HostArray:
    with jax.enable_x64(dtype == "float64"):
        return np.asarray(case(arguments))


def check_cases(label: str, dtype: str, cases: list[Case], num_batches: int) -> Row:
    """Counts the unsound results, and prints each with its arguments."""
    rng, size, unsound = np.random.default_rng(0), 0, 0
    inputs = [case.batches(rng, num_batches) for case in cases]
    # Compiling takes most of the time, and leaves this thread free for the oracles.
    with ThreadPoolExecutor(num_cores()) as pool:
        outputs = pool.map(evaluate, cases, inputs, itertools.repeat(dtype))
        for case, arguments, values in zip(cases, inputs, outputs, strict=True):
            size, vacuous = size + values.size, case.is_vacuous(arguments, values)
            for row, value in np.ndenumerate(values):
                if not (vacuous[row] or case.holds(arguments, row, value)):
                    unsound += 1
                    given = {name: x[row].tolist() for name, x in arguments.items()}
                    print(f"  {label}.{case} gives {value!r} for {given}")
    found = {"inputs": size, "unsound": unsound, "looser than 32 eps": None}
    return {"function": f"{label}, {dtype}", "cases": len(cases)} | found


def briefly(cases: list[Case], dtype: str) -> list[Case]:
    """Returns one side of each bound, or of one in five for float64, where devices agree more."""
    firsts = {SIDE.sub("", case.function.__name__): case for case in reversed(cases)}
    return list(firsts.values())[:: 5 if dtype == "float64" else 1]


def check_formulas(
    dtypes: list[str], scale: float, is_brief: bool, shard: int = 0, num_shards: int = 1
) -> Iterator[Row]:
    """Yields a row for each package and each of `dtypes`. Shard 0 also checks the kl inverses."""
    num_inputs, num_batches = (250, 1) if is_brief else (1000, 4)
    if shard == 0:
        yield from check_inverses(max(1, round(num_inputs * scale)), dtypes)
    for (name, cases), dtype in itertools.product(catalogue.CASES.items(), dtypes):
        cases = briefly(cases, dtype) if is_brief else cases
        if cases := cases[shard : round(len(cases) * scale) : num_shards]:
            yield check_cases(name, dtype, cases, max(1, round(num_batches * scale)))


def main() -> None:
    report = Report(__doc__)
    rows = list(check_formulas(float_types(), report.options.scale, report.options.brief))
    report.table("Soundness of the formulas", rows)
    report.save()
    if failed := [row["function"] for row in rows if row["unsound"]]:
        raise SystemExit(f"Unsound on this device: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
