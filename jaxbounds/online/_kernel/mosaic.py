"""The Pallas kernel, on Mosaic GPU. Its scalars are registers, of which each thread has its own."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mosaic
from jax.experimental.pallas import mosaic_gpu as pallas
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import llvm
from jaxlib.mlir.dialects import math as math_dialect

from jaxbounds.online._kernel import operations
from jaxbounds.online._kernel.arrays import Coordinate
from jaxbounds.online._kernel.threads import BLOCK_SIZE, WARP_SIZE, Memory, Thread

# The float32 instructions that XLA uses, but reading denormals as 0, as it does on a CPU.
_INSTRUCTIONS = {"sqrt": "sqrt.approx", "rsqrt": "rsqrt.approx", "div": "div.full"}
# These serve where the operation was traced with an `accuracy`.
_APPROXIMATE_INSTRUCTIONS = {"log": "lg2.approx", "sin": "sin.approx", "cos": "cos.approx"}
# The assembler overlaps independent work until it runs out of registers, which limits occupancy.
# It moves nothing across `pmevent`, which only signals a profiler, so one ends each window.
_SCHEDULING_WINDOW = 500  # operations
_SHARED_ADDRESS_SPACE = 3


class _GpuThread(Thread):
    platform = "cuda"

    def __init__(self, index_in_warp: Array, lane_count: int) -> None:
        self.lane_count = lane_count
        self.lane = index_in_warp & (lane_count - 1) if lane_count > 1 else 0
        self._first_lane = index_in_warp & (WARP_SIZE - lane_count)
        self._operation_count = 0
        self._logarithms: dict[
            int, tuple[Array, Array]
        ] = {}  # natural and binary, by the first's id
        self._member_mask = np.uint32(2**lane_count - 1) << self._first_lane.astype(jnp.uint32)

    def emit(self, equation: Any, inputs: list[Any]) -> Array:
        """Applies an equation by Pallas's own rule, unless it has none or a slow one."""
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        self._operation_count += 1
        if self._operation_count % _SCHEDULING_WINDOW == 0:
            _run_assembly("pmevent 0;", "=r,r", np.int32(0), has_side_effects=True)
        constants: list[Any] = [x if isinstance(x, np.generic) else None for x in inputs]
        if name == "mul" and id(inputs[0]) in self._logarithms and constants[1] is not None:
            return self._logarithms[id(inputs[0])][1] * (constants[1] * math.log(2))
        if name in operations.FROM_LIBRARY:
            build = getattr(math_dialect, operations.FROM_LIBRARY[name])
            return _inline(build, dtype, *(jnp.asarray(x, dtype) for x in inputs))
        is_approximate = isinstance(equation.params.get("accuracy"), lax.Tolerance)
        instructions = _APPROXIMATE_INSTRUCTIONS if is_approximate else _INSTRUCTIONS
        if dtype != jnp.float32 or name not in instructions:
            return super().emit(equation, inputs)
        instruction = instructions[name]
        if name == "div" and 2**-126 < abs(constants[1] or 0) < 2**126:
            return inputs[0] * (1 / constants[1])  # as XLA does
        if name == "div" and constants[0] == 1:
            instruction, inputs = "rcp.approx", inputs[1:]
        operands = ", ".join(f"${i}" for i in range(len(inputs) + 1))
        code = f"{instruction}.ftz.f32 {operands};"
        result = _run_assembly(code, "=f" + ",f" * len(inputs), *inputs)
        if name != "log":
            return result
        logarithm = result * math.log(2)
        self._logarithms[id(logarithm)] = logarithm, result
        return logarithm

    def hide_counter(self, value: Array) -> Array:
        """LLVM would otherwise expand Threefry's sums in terms of the counter, at a higher cost."""
        return (
            _run_assembly("mov.b32 $0, $1;", "=r,r", value) if value.dtype == jnp.uint32 else value
        )

    def shuffle(self, value: Array, lane: Coordinate) -> Array:
        """Returns the `value` of another lane of this run."""
        value, source = jnp.asarray(value), self._first_lane + lane
        if value.dtype.itemsize < 4:
            wide_dtype = jnp.float32 if jnp.issubdtype(value.dtype, jnp.floating) else jnp.int32
            result = self.shuffle(value.astype(wide_dtype), lane)
            return result != 0 if value.dtype == bool else result.astype(value.dtype)
        code, kind = "shfl.sync.idx.b32 $0, $1, $2, 31, $3;", "r"
        if value.dtype.itemsize == 8:
            halves = "".join(f"shfl.sync.idx.b32 {x}, {x}, $2, 31, $3;\n" for x in ("%lo", "%hi"))
            code = f"{{\n.reg .b32 %lo, %hi;\nmov.b64 {{%lo, %hi}}, $1;\n{halves}"
            code, kind = code + "mov.b64 $0, {%lo, %hi};\n}", "l"
        bits = lax.bitcast_convert_type(value, jnp.dtype(f"i{value.dtype.itemsize}"))
        operands = bits, source, self._member_mask
        result = _run_assembly(code, f"={kind},{kind},r,r", *operands, has_side_effects=True)
        return lax.bitcast_convert_type(result, value.dtype)

    def synchronize(self) -> None:
        """Waits for the other lanes of this run, and makes their writes visible."""
        if self.lane_count > 1:
            code, constraints = "bar.warp.sync $1;", "=r,r,~{memory}"
            _run_assembly(code, constraints, self._member_mask, has_side_effects=True)


class _SharedArray:
    """A run's `[entries, columns]` in shared memory, stored as `[warps, entries, runs, columns]`.

    In that layout, the threads of a warp read from distinct banks.

    Args:
        base: The address of the shared memory.
        start: The offset of the array in it, in bytes.
        like: The type of one run's array.
        run_in_block: The index of the run in its block.
        runs_per_warp: The number of runs in a warp, a power of two.
    """

    def __init__(
        self, base: Array, start: int, like: Any, run_in_block: Array, runs_per_warp: int
    ) -> None:
        self._start, self._dtype = start, like.dtype
        self._row_bytes = like.shape[1] * like.dtype.itemsize
        self._stride = runs_per_warp * self._row_bytes
        warp = run_in_block >> (runs_per_warp.bit_length() - 1)
        run_offset = (run_in_block & (runs_per_warp - 1)) * self._row_bytes
        self._address = base + warp * (like.shape[0] * self._stride) + run_offset

    def __getitem__(self, index: tuple[Coordinate, int]) -> Array:
        row, column = index

        def load(address: Any, offset: Any) -> Any:
            element_type = mosaic.utils.dtype_to_ir_type(self._dtype)
            pointer, alignment = self._locate(address, offset, column)
            return llvm.load(element_type, pointer, alignment=alignment)

        return _inline(load, self._dtype, self._address, jnp.int32(row * self._stride))

    def __setitem__(self, index: tuple[Coordinate, int], value: Array) -> None:
        row, column = index

        def store(address: Any, offset: Any, register: Any) -> None:
            pointer, alignment = self._locate(address, offset, column)
            llvm.store(register, pointer, alignment=alignment)

        _inline(store, None, self._address, jnp.int32(row * self._stride), value)

    def _locate(self, address: Any, row_offset: Any, column: int) -> tuple[Any, int]:
        """Returns a pointer and its alignment, which lets LLVM merge the accesses to a row."""
        pointer = llvm.inttoptr(llvm.PointerType.get(_SHARED_ADDRESS_SPACE), address)
        for offset in row_offset, self._start + column * self._dtype.itemsize:
            pointer = mosaic.utils.getelementptr(pointer, [offset], ir.IntegerType.get_signless(8))
        return pointer, self._dtype.itemsize if column else self._row_bytes


def _get_opaque_address(reference: Any) -> Array:
    """Returns the address of a reference to shared memory, without its provenance.

    Mosaic declares that memory as an empty object. Given that provenance, LLVM moves loads past
    the stores that they depend on, and out of the loop over rounds.
    """

    def emit(context: Any, memory: Any) -> Any:
        address = llvm.ptrtoint(ir.IntegerType.get_signless(32), mosaic.utils.memref_ptr(memory))
        return mosaic.FragmentedArray.splat(address, (), is_signed=True)

    result = pallas.ShapeDtypeStruct((), np.dtype(np.int32), layout=pallas.Layout.WG_SPLAT(()))
    address = pallas.inline_mgpu(arg_types=[pallas.RefType()], return_type=result)(emit)(reference)
    return _run_assembly("mov.b32 $0, $1;", "=r,r", address)


def launch(
    run_body: Callable[..., None],
    outputs: Sequence[Any],
    scratch: Sequence[Any],
    lane_count: int,
    inputs: Sequence[Array],
    constants: Sequence[Array],
) -> list[Array]:
    """Returns the outputs, `[entries, runs]`, which `run_body` fills for each run."""
    run_count, runs_per_block = inputs[0].shape[1], BLOCK_SIZE // lane_count
    byte_counts = (x.size * x.dtype.itemsize * runs_per_block for x in scratch)
    *starts, total_bytes = itertools.accumulate((-(-n // 16) * 16 for n in byte_counts), initial=0)

    def simulate_runs(*references: Any) -> None:
        thread_index = _inline(mosaic.thread_idx, jnp.int32)
        run_in_block = thread_index >> (lane_count.bit_length() - 1)
        run = lax.axis_index("block") * runs_per_block + run_in_block
        base = _get_opaque_address(references[-1])
        shared: list[Any] = [
            _SharedArray(base, start, like, run_in_block, WARP_SIZE // lane_count)
            for start, like in zip(starts, scratch, strict=True)
        ]
        remaining = iter(references)
        groups = ([next(remaining) for _ in x] for x in (inputs, constants, outputs))
        own_inputs, own_constants, own_outputs = groups
        memory = Memory(own_inputs, own_outputs, own_constants, shared)
        thread = _GpuThread(thread_index & (WARP_SIZE - 1), lane_count)
        pl.when(run < run_count)(lambda: run_body(thread, run, memory))

    options: dict[str, Any] = {
        "out_type": [jax.ShapeDtypeStruct((x.size, run_count), x.dtype) for x in outputs],
        "scratch_types": [pallas.SMEM((max(total_bytes // 4, 1),), jnp.int32)],
        "grid": (-(-run_count // runs_per_block),),
        "grid_names": ("block",),
        # Runs share nothing, so each may branch independently and needs no barrier with another.
        "compiler_params": pallas.CompilerParams(
            lowering_semantics=pallas.LoweringSemantics.Lane, unsafe_no_auto_barriers=True
        ),
    }
    return list(pallas.kernel(simulate_runs, **options)(*inputs, *constants))


def _run_assembly(code: str, constraints: str, *inputs: Any, **options: Any) -> Array:
    """Returns the result of inline PTX, which has the type of its first input."""

    def build(*operands: Any) -> Any:
        return llvm.inline_asm(operands[0].type, operands, code, constraints, **options)

    return _inline(build, inputs[0].dtype, *map(jnp.asarray, inputs))


def _inline(build: Callable[..., Any], dtype: Any, *inputs: Array) -> Array:
    """Returns what `build` makes in MLIR from registers: a number, or None for no dtype."""

    def emit(context: Any, *arrays: Any) -> Any:
        value = build(*(x.registers.item() for x in arrays))
        if dtype is None:
            return None
        return mosaic.FragmentedArray.splat(value, (), is_signed=mosaic.utils.is_signed(dtype))

    scalar = pallas.Layout.WG_SPLAT(())
    result = None if dtype is None else pallas.ShapeDtypeStruct((), dtype, layout=scalar)
    return pallas.inline_mgpu(arg_types=[scalar] * len(inputs), return_type=result)(emit)(*inputs)
