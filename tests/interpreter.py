"""Runs a jaxpr on NumPy, so that a test can change its arithmetic and need compile nothing.

Like a GPU and unlike XLA's CPU code, it keeps denormals. It takes a GPU's branches too.
"""

import functools

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr
from scipy import special

# The operations that IEEE 754 or a device's library may leave inexact.
APPROXIMATE = {
    "atan2": np.arctan2,
    "div": np.divide,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": special.log1p,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sinh": np.sinh,
    "sqrt": np.sqrt,
}
_ELEMENTWISE = {
    **{name: getattr(np, name) for name in ("abs", "add", "ceil", "floor", "imag", "real", "sign")},
    **dict.fromkeys(["copy", "name", "stop_gradient"], lambda x: x),
    "and": np.bitwise_and,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "complex": lambda x, y: x + 1j * y,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "optimization_barrier": lambda *x: x,
    "or": np.bitwise_or,
    "rem": np.fmod,
    "select_n": lambda which, *x: np.where(which, *x[::-1]) if len(x) == 2 else np.choose(which, x),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "square": np.square,
    "sub": np.subtract,
}
_REDUCTIONS = {"and": np.all, "max": np.max, "min": np.min, "or": np.any, "sum": np.sum}
_CALLS = {"closed_call", "custom_jvp_call", "eval_jaxpr", "jit", "remat2"}
# JAX runs the rest, which round nothing that a device's library could change.
_LEFT_TO_JAX = {
    "cholesky",
    "dot_general",
    "eigh",
    "gather",
    "polynomial",
    "scatter",
    "split",
    "tile",
    "unstack",
}


def accurately(name, *operands):
    """Returns the result of an `APPROXIMATE` operation, in double precision."""
    return APPROXIMATE[name](*(x.astype(np.promote_types(x.dtype, float)) for x in operands))


def traced(function, *arguments):
    """Returns `function(*arguments)` as a function of what does the `APPROXIMATE` operations."""
    # The `lojax` form has no operations that JAX would expand only as it lowers them.
    closed = jax.jit(lambda *x: function(*x)).trace(*arguments).lojax.jaxpr
    pruned, _ = dce_jaxpr(closed.jaxpr, [True], instantiate=True)
    closed = ClosedJaxpr(pruned, closed.consts)

    def run(approximate=accurately):
        with np.errstate(all="ignore"):
            return _run(closed, approximate, *jax.tree.leaves(arguments))[0]

    return run


def _run(program, approximate, *arguments):
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", [])
    values = {}

    def read(var):
        return np.asarray(var.val, var.aval.dtype) if isinstance(var, Literal) else values[var]

    def write(variables, results):
        for var, x in zip(variables, results, strict=True):
            values[var] = np.asarray(x, var.aval.dtype)

    write([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments])
    for equation in jaxpr.eqns:
        result = _apply(equation, approximate, *map(read, equation.invars))
        write(equation.outvars, result if equation.primitive.multiple_results else [result])
    return list(map(read, jaxpr.outvars))


def _apply(equation, approximate, *x):
    name, params = equation.primitive.name, equation.params
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*x)
    if name in APPROXIMATE:
        return approximate(name, *x)
    if name in _CALLS:
        return _run(params.get("jaxpr") or params["call_jaxpr"], approximate, *x)
    match name:
        case "cond":
            return _run(params["branches"][x[0]], approximate, *x[1:])
        case "platform_index":
            return [names is None or "cuda" in names for names in params["platforms"]].index(True)
        case "while":
            return _while(approximate, x, **params)
        case "scan":
            return _scan(approximate, x, equation.outvars, **params)
        case "exp2":  # as JAX lowers it
            return approximate("exp", x[0] * x[0].dtype.type(np.log(2)))
        case "log2":
            logarithm = np.asarray(approximate("log", *x), x[0].dtype)
            return approximate("div", logarithm, np.asarray(np.log(2), x[0].dtype))
        case "integer_pow":
            power = functools.reduce(np.multiply, x * abs(params["y"]), np.ones_like(x[0]))
            return approximate("div", np.ones_like(power), power) if params["y"] < 0 else power
    return _rearrange(equation, *x)


def _rearrange(equation, *operands):
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    x = operands[0] if operands else None
    match name:
        case "convert_element_type" | "reshape" | "squeeze":
            return x.reshape(result.shape)
        case "bitcast_convert_type":
            return x.view(result.dtype)
        case "broadcast_in_dim":
            added = set(range(result.ndim)) - set(params["broadcast_dimensions"])
            return np.broadcast_to(np.expand_dims(x, tuple(added)), result.shape)
        case "concatenate":
            return np.concatenate(operands, params["dimension"])
        case "cumprod" | "cumsum" if not params["reverse"]:
            return getattr(np, name)(x, params["axis"])
        case "dynamic_slice":
            starts = np.clip(operands[1:], 0, np.subtract(x.shape, result.shape))
            return x[tuple(map(slice, starts, starts + result.shape))]
        case "iota":
            return np.indices(result.shape)[params["dimension"]]
        case "pad":
            padded, config = np.full(result.shape, operands[1]), params["padding_config"]
            sizes = zip(config, result.shape, strict=True)
            padded[tuple(slice(low, n - high, gap + 1) for (low, high, gap), n in sizes)] = x
            return padded
        case "round" if params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return np.rint(x)
        case "slice":
            strides = params["strides"] or [1] * x.ndim
            return x[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]
        case "stack":
            return np.stack(operands, params["axis"])
        case "transpose":
            return x.transpose(params["permutation"])
    if name.startswith("reduce_"):
        return _REDUCTIONS[name.removeprefix("reduce_")](x, params["axes"])
    if name not in _LEFT_TO_JAX:
        raise NotImplementedError(f"the interpreter has no rule for {name}")
    with jax.enable_x64(any(x.dtype.itemsize == 8 for x in operands)):
        return equation.primitive.bind(*operands, **params)


def _while(approximate, operands, cond_jaxpr, cond_nconsts, body_jaxpr, body_nconsts):
    end = cond_nconsts + body_nconsts
    state = operands[end:]
    # Under vmap the condition has an entry for each row, and rows that have ended are kept.
    while (going := _run(cond_jaxpr, approximate, *operands[:cond_nconsts], *state)[0]).any():
        following = _run(body_jaxpr, approximate, *operands[cond_nconsts:end], *state)
        state = [
            np.where(going.T, new.T, old.T).T for new, old in zip(following, state, strict=True)
        ]
    return state


def _scan(approximate, operands, outvars, jaxpr, length, reverse, **_):
    # JAX's releases record these counts differently, but only what is scanned over loses an axis.
    end = sum(x.ndim == y.ndim for x, y in zip(operands, jaxpr.in_avals, strict=True))
    num_carry = sum(x.aval.ndim == y.ndim for x, y in zip(outvars, jaxpr.out_avals, strict=True))
    num_consts, outputs = end - num_carry, [None] * length
    state = operands[num_consts:end]
    for i in reversed(range(length)) if reverse else range(length):
        row = [x[i] for x in operands[end:]]
        results = _run(jaxpr, approximate, *operands[:num_consts], *state, *row)
        state, outputs[i] = results[:num_carry], results[num_carry:]
    return [*state, *map(np.stack, zip(*outputs, strict=True))]
