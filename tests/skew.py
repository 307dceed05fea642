"""Float32 arithmetic that errs as far as CUDA's may, in directions that a seed chooses."""

import zlib

import numpy as np

from tests.interpreter import accurately

# Units in the last place from the correctly rounded result, from the table of single-precision
# functions in the CUDA C++ Programming Guide. Division and roots are the fast ones, as in XLA.
ULPS = {
    "atan2": 3,
    "div": 2,
    "erf": 2,
    "erfc": 4,
    "exp": 2,
    "expm1": 1,
    "log": 1,
    "log1p": 1,
    "pow": 4,
    "rsqrt": 2,
    "sinh": 3,
    "sqrt": 1,
}
# CUDA has no figure for complex functions, which XLA builds from two or three real ones.
COMPLEX_ULPS = 4
LARGER, SMALLER, MIXED = range(3)
_INFINITY = np.float32(np.inf).view(np.int32)


def skewed(seed):
    """Returns arithmetic for the interpreter, in which equal operands give equal results.

    The seed `LARGER` enlarges every result, `SMALLER` shrinks it, and `MIXED` lets each entry's
    operands choose. Any other seed treats each kind of operation in one of those three ways.
    """

    def approximate(name, *operands):
        value = accurately(name, *operands)
        if operands[0].dtype not in (np.float32, np.complex64):
            return value
        signs = _signs(seed, name, operands) * ~_is_exact(name, *operands)
        if np.iscomplexobj(value):
            steps = COMPLEX_ULPS * signs
            return _moved(value.real, steps) + 1j * _moved(value.imag, steps * (-1) ** (seed // 2))
        return _moved(value, ULPS[name] * signs)

    return approximate


def _signs(seed, name, operands):
    salt = int(np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0])
    if (manner := seed if seed <= MIXED else salt % 3) != MIXED:
        return 1 if manner == LARGER else -1
    word = np.uint32(salt)
    for x in operands:
        word = (word ^ np.asarray(x.real, np.float32).view(np.uint32)) * np.uint32(0x9E3779B1)
        word = (word ^ word >> 15) * np.uint32(0x85EBCA6B)
    return np.where(word >> 31, 1, -1)


def _is_exact(name, x, y=None):
    """Marks the exact results other than zeros, infinities and NaN."""
    if name == "div" and not y.ndim and not np.iscomplexobj(y):
        return abs(np.frexp(y)[0]) == 0.5  # XLA multiplies by the reciprocal of a constant
    if name == "pow":
        return (x == 1) | (y == 0)
    return np.isinf(x) | (x == 0)


def _moved(value, steps):
    """Rounds to float32, and then changes the magnitude by so many units in the last place."""
    nearest = np.asarray(value, np.float32)
    bits = np.clip(np.asarray(abs(nearest)).view(np.int32) + steps, 0, _INFINITY)
    moved = np.copysign(np.asarray(bits, np.int32).view(np.float32), nearest)
    return np.where(np.isfinite(nearest) & (nearest != 0), moved, nearest)
