"""Loops as people compile them with numba, written with care."""

import math

import numba
import numpy as np

from benchmarks._harness import HostArray


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def numba_bisection(ps: HostArray, budgets: HostArray) -> HostArray:
    result = np.empty_like(ps)
    for i in numba.prange(len(ps)):
        p, low, high = ps[i], ps[i], 1.0
        least = p * math.log(p) + (1 - p) * math.log(1 - p) - budgets[i]
        for _ in range(53):
            q = (low + high) / 2
            outside = p * math.log(q) + (1 - p) * math.log(1 - q + 1e-300) < least
            low, high = (low, q) if outside else (q, high)
        result[i] = high
    return result


@numba.njit(inline="always")
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Steps SplitMix64, and returns its state and a value in [0, 1)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, np.int64(bits >> np.uint64(11)) * 2.0**-53


@numba.njit(parallel=True, fastmath=True)
def ucb1_numba(means: HostArray, c: float, horizon: int, num_runs: int) -> HostArray:
    """Shares √(c·ln t) between runs, and caches each arm's mean and 1/√N."""
    num_arms = len(means)
    counts = np.zeros((num_runs, num_arms), np.int64)
    scales = np.sqrt(c * np.log(np.arange(1, horizon + 1)))
    for run in numba.prange(num_runs):
        plays, sums = np.zeros(num_arms, np.int64), np.zeros(num_arms)
        averages, widths = np.zeros(num_arms), np.zeros(num_arms)
        state = np.uint64(run) << np.uint64(32)
        for t in range(horizon):
            arm = t
            if t >= num_arms:
                arm, top = 0, -1.0
                for other in range(num_arms):
                    index = averages[other] + scales[t] * widths[other]
                    if index > top:
                        arm, top = other, index
            state, draw = _uniform(state)
            sums[arm] += draw < means[arm]
            plays[arm] += 1
            averages[arm], widths[arm] = sums[arm] / plays[arm], 1 / np.sqrt(plays[arm])
        counts[run] = plays
    return counts


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def klucb_numba(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    """Solves only for arms that beat the best index so far, from the last arm played on.

    Each arm's entropy is cached, so that test needs no logarithm. Newton's method starts from the
    arm's last index.
    """
    num_arms = len(means)
    counts = np.zeros((num_runs, num_arms), np.int64)
    levels = np.log(np.arange(1, horizon + 1))
    for run in numba.prange(num_runs):
        wins, losses, fits = np.zeros(num_arms), np.zeros(num_arms), np.zeros(num_arms)
        indices, state, arm = np.full(num_arms, 0.9), np.uint64(run) << np.uint64(32), 0
        for t in range(horizon):
            first, log_top, log_rest = arm, -1e9, 0.0
            for turn in range(num_arms if t >= num_arms else 0):
                i = first + turn - num_arms * (first + turn >= num_arms)
                s, f, least = wins[i], losses[i], fits[i] - levels[t]
                if f == 0:
                    arm = i
                    break
                if turn == 0 or s * log_top + f * log_rest > least or s > (s + f) * indices[arm]:
                    q, step = max(indices[i], (s + 0.5) / (s + f + 0.5)), 1.0
                    while abs(step) > 1e-6:
                        log_top, log_rest = math.log(q), math.log(1 - q)
                        step = (s * log_top + f * log_rest - least) / (f / (1 - q) - s / q)
                        q = min(q + step, (1 + q) / 2)
                    arm, indices[i] = i, q
            if t < num_arms:
                arm = t
            state, draw = _uniform(state)
            wins[arm] += draw < means[arm]
            losses[arm] += draw >= means[arm]
            s, f = wins[arm], losses[arm]
            fits[arm] = s * math.log(max(s, 1) / (s + f)) + f * math.log(max(f, 1) / (s + f))
        counts[run] = wins + losses
    return counts


@numba.njit(fastmath=True, error_model="numpy")
def _fill_gammas(gammas: HostArray, d: HostArray, c: HostArray, state: np.uint64) -> np.uint64:
    """Draws as Marsaglia and Tsang do, with their squeeze, from pairs of the polar method."""
    done = 0
    while done < len(gammas):
        state, u = _uniform(state)
        state, v = _uniform(state)
        square = (2 * u - 1) ** 2 + (2 * v - 1) ** 2
        if not 0 < square < 1:
            continue
        scale = math.sqrt(-2 * math.log(square) / square)
        for x in ((2 * u - 1) * scale, (2 * v - 1) * scale):
            if done < len(gammas) and c[done] * x > -1:
                cube = (1 + c[done] * x) ** 3
                state, w = _uniform(state)
                if w < 1 - 0.0331 * x**4 or (
                    math.log(w) < x * x / 2 + d[done] * (1 - cube + math.log(cube))
                ):
                    gammas[done] = d[done] * cube
                    done += 1
    return state


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def thompson_numba(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    """Caches the constants of each Gamma draw, and compares the arms without dividing."""
    num_arms = len(means)
    counts = np.zeros((num_runs, num_arms), np.int64)
    for run in numba.prange(num_runs):
        d, c = np.full(2 * num_arms, 2 / 3), np.full(2 * num_arms, 1 / math.sqrt(6))
        gammas, state = np.empty(2 * num_arms), np.uint64(run) << np.uint64(32)
        for _ in range(horizon):
            state = _fill_gammas(gammas, d, c, state)
            arm = 0
            for i in range(1, num_arms):
                if gammas[2 * i] * gammas[2 * arm + 1] > gammas[2 * arm] * gammas[2 * i + 1]:
                    arm = i
            state, draw = _uniform(state)
            side = 2 * arm + (draw >= means[arm])
            d[side] += 1
            c[side] = 1 / math.sqrt(9 * d[side])
            counts[run, arm] += 1
    return counts
