"""Runs a kernel's PTX assembly on NumPy, with every thread's registers as one array each.

It follows NVIDIA's PTX manual, for the instructions that the kernels use. The approximate ones are
computed accurately, and a read or a write outside an argument is an error.
"""

import operator
import re

import numpy as np

_TYPES = {"pred": "?", "f32": "f4", "f64": "f8", "s32": "i4", "s64": "i8", "s16": "i2"}
_TYPES |= {f"{kind}{8 * size}": f"u{size}" for kind in "bu" for size in (2, 4, 8)}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_COMPARISONS |= {"ne": lambda x, y: (x < y) | (x > y), "nan": lambda x, y: (x != x) | (y != y)}
_COMPARISONS["num"] = lambda x, y: (x == x) & (y == y)
_ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "div": operator.truediv},
    **{"sqrt": np.sqrt, "ex2": np.exp2, "lg2": np.log2, "copysign": lambda x, y: np.copysign(y, x)},
    **dict.fromkeys(("mov", "cvta"), lambda x: x),
    **{"sin": np.sin, "cos": np.cos},
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x.astype(float)),
    "mad": lambda x, y, z: x * y + z,
    "clz": lambda x: 32 - np.frexp(x.astype(float))[1],
    "popc": np.bitwise_count,
}
# Threads run in lockstep here, so they need no barriers. Mosaic's prologue has the other two.
_IGNORED = {"bar", "pmevent", "fence", "elect"}
_SHARED_WORDS = 227 * 256


class _Threads:
    def __init__(self, arrays, num_blocks, block_size):
        self.size = num_blocks * block_size
        self.memory = [x.reshape(-1).view(np.uint32) for x in arrays]
        block, thread = np.divmod(np.arange(self.size, dtype=np.uint64), np.uint64(block_size))
        self.registers = {"%ctaid.x": block, "%tid.x": thread}
        self.shared = np.full(num_blocks * _SHARED_WORDS, 0xDEADBEEF, np.uint32)

    def read(self, name, kind):
        dtype = np.dtype(_TYPES[kind])
        if name[0] == "!":
            return ~self.read(name[1:], kind)
        if name.startswith("__dynamic_shmem"):
            name = "0"
        if name[0] == "%":
            bits = self.registers.get(name, np.full(self.size, 0xDEADBEEF, np.uint64))
        else:
            number = (
                int(name[2:], 16) if name[:2].lower() in ("0f", "0d") else int(name.strip("U"), 0)
            )
            bits = np.full(self.size, number % 2**64, np.uint64)
        return bits != 0 if kind == "pred" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, name, kind, value, active):
        value = np.broadcast_to(value, self.size).astype(_TYPES[kind])
        bits = value.view(f"u{value.itemsize}").astype(np.uint64)
        self.registers[name] = np.where(active, bits, self.read(name, "b64"))

    def locate(self, space, address, active):
        """Returns the array that an address is in, and each active thread's word of it."""
        base, _, offset = address.strip("[]").partition("+")
        addresses = self.read(base, "s64")[active] + int(offset or 0)
        if space == "shared":
            indices = addresses % 2**32 // 4
            assert (indices < _SHARED_WORDS).all()
            return self.shared, self.read("%ctaid.x", "s64")[active] * _SHARED_WORDS + indices
        numbers, offsets = np.divmod(addresses, 2**40)
        (number,) = set(numbers.tolist())
        return self.memory[number], offsets // 4

    def execute(self, op, words, operands, active):
        kind, (target, *sources) = words[-1] if words else None, operands
        if op == "ld" and words[0].startswith("param"):
            self.write(target, kind, int(re.findall(r"_(\d+)\]", sources[0])[0]) << 40, active)
        elif op == "ld":
            assert kind.endswith("32")
            array, indices = self.locate(words[0], operands[-1], active)
            value = np.zeros(self.size, "u4")
            for step, name in enumerate(operands[:-1]):
                # A vector load may run past the end, since buffers are padded to whole vectors.
                value[active] = array.take(indices + step, mode="clip" if step else "raise")
                self.write(name, "b32", value, active)
        elif op == "st":
            assert kind.endswith("32")
            array, indices = self.locate(words[0], target, active)
            for step, name in enumerate(sources):
                array[indices + step] = self.read(name, "b32")[active]
        elif op == "shfl":
            assert words[1] == "idx"
            lanes, mask = self.read(sources[1], "u32") & 31, self.read(sources[3], "u32")
            partners = np.arange(self.size) // 32 * 32 + lanes
            assert (active[partners] & (mask >> lanes & 1 == 1))[active].all()
            self.write(target, "b32", self.read(sources[0], "b32")[partners], active)
        elif op not in _IGNORED:
            self.write(target, *self.compute(op, words, sources), active)

    def compute(self, op, words, sources):
        """Returns the type and the value of a result."""
        kind = words[-1]
        x = [self.read(name, "pred" if "%p" in name else kind) for name in sources]
        match op:
            case "setp":
                unordered = words[0] not in _COMPARISONS
                value = _COMPARISONS[words[0][:2] if unordered else words[0]](*x[:2])
                value |= unordered and _COMPARISONS["nan"](*x[:2])
                return "pred", _ARITHMETIC[words[1]](value, x[2]) if x[2:] else value
            case "selp":
                return kind, np.where(x[2], *x[:2])
            case "cvt":
                value = _ROUNDINGS[words[0]](x[0]) if words[0] in _ROUNDINGS else x[0]
                if kind[0] == "f" and words[-2][0] != "f":
                    limits = np.iinfo(_TYPES[words[-2]])
                    value = np.nan_to_num(value.astype(float)).clip(limits.min, limits.max)
                return words[-2], np.nan_to_num(value).clip(0, 1) if "sat" in words else value
            case "fma":
                exact = x[0].astype(float) * x[1] + x[2]
                nearest = exact.astype(x[0].dtype)
                too_high = (words[0] in ("rm", "rz")) & (nearest > exact)
                return kind, np.where(too_high, np.nextafter(nearest, -np.inf), nearest)
            case "min" | "max":
                keeps_nan = "NaN" in words
                return kind, getattr(np, f"{op}imum" if keeps_nan else f"f{op}")(*x)
            case "mul" | "mad" if words[0] in ("wide", "hi"):
                if words[0] == "hi":
                    return kind, (x[0].astype(object) * x[1] >> int(kind[1:])) + sum(x[2:])
                wide = f"{kind[0]}{2 * int(kind[1:])}"
                addend = sum(self.read(name, wide) for name in sources[2:])
                return wide, x[0].astype(_TYPES[wide]) * x[1] + addend
            case "shl" | "shr":
                distance = self.read(sources[1], "u32").astype(x[0].dtype)
                return kind, x[0] << distance if op == "shl" else x[0] >> distance
            case "bfe" if kind[0] == "u":
                return kind, x[0] >> x[1] & (1 << x[2]) - 1
            case "shf":
                both = x[1].astype("u8") << 32 | x[0]
                return kind, both << (x[2] & 31) >> 32 if words[0] == "l" else both >> (x[2] & 31)
        return kind, _ARITHMETIC[op](*x)


def run(assembly, arrays, num_blocks, block_size):
    """Runs the kernel on `arrays`, which are its inputs and then its outputs, changed in place."""
    program, labels = [], {}
    body = re.split(r"\n\{\n", assembly)[1].split("\n}")[0]
    for line in map(str.strip, re.sub("//.*", "", body).splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(program)
        elif line[:1] not in ("", ".", "{", "}"):
            parts = re.findall(r"[^\s,;{}]+", line)
            guard = parts.pop(0)[1:] if line[0] == "@" else None
            op, *words = parts[0].split(".")
            program.append((guard, op, words, parts[1:]))
    threads = _Threads(arrays, num_blocks, block_size)
    # The threads that are furthest behind go first, so those that branch apart meet again.
    places = np.zeros(threads.size, int)
    with np.errstate(all="ignore"):
        while (place := places.min()) < len(program):
            guard, op, words, operands = program[place]
            active = places == place
            places += active
            active &= guard is None or threads.read(guard, "pred")
            if op in ("bra", "ret"):
                places[active] = labels[operands[0]] if operands else len(program)
            elif active.any():
                threads.execute(op, words, operands or [None], active)
