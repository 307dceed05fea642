"""Launches a function once for each run: in a Pallas kernel on a GPU, or in a loop on a CPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._runtime import jaxprs
from jaxbounds._runtime.devices import Device
from jaxbounds.online._kernel import arrays
from jaxbounds.online._kernel.arrays import Coordinate
from jaxbounds.online._kernel.operations import UnsupportedError

WARP_SIZE = 32
BLOCK_SIZE = 128  # threads, which is the warpgroup that Mosaic GPU launches
_MIN_COMPUTE_CAPABILITY = 9


@dataclasses.dataclass(frozen=True)
class Buffer:
    """A flat array in memory. Booleans are stored as int32.

    Attributes:
        reference: The JAX reference that contains it.
        locate: Maps an offset in the array to an index of `reference`.
        dtype: The type of the entries.
    """

    reference: Any
    locate: Callable[[Coordinate], Any]
    dtype: Any

    def load(self, offset: Coordinate) -> Array:
        """Returns one entry."""
        value = self.reference[self.locate(offset)]
        return value != 0 if self.dtype == bool else value

    def store(self, offset: Coordinate, value: Any) -> None:
        """Writes one entry."""
        self.reference[self.locate(offset)] = jnp.asarray(value, get_storage_dtype(self.dtype))


class Thread:
    """The operations that depend on the device, implemented here for one lane on a CPU.

    Attributes:
        lane_count: How many threads simulate a run. All compute the same values, except that they
            share long reductions and copies.
        lane: This thread's index among them.
    """

    platform = "cpu"
    lane_count = 1
    lane: Coordinate = 0

    def emit(self, equation: Any, inputs: list[Any]) -> Array:
        """Applies an elementwise equation to scalars."""
        if equation.params.get("accuracy") is not None:  # only a GPU has approximate instructions
            equation = equation.replace(params=equation.params | {"accuracy": None})
        return jaxprs.bind(equation, inputs)[0]

    def hide_counter(self, value: Array) -> Array:
        """Returns a loop's carried value, without letting the compiler see it as a counter."""
        return value

    def shuffle(self, value: Array, lane: Coordinate) -> Array:
        """Returns the `value` of another lane of this run."""
        return value

    def synchronize(self) -> None:
        """Waits for the other lanes of this run, and makes their writes visible."""

    def run_for_each(self, count: int, step: Callable[[Coordinate], None]) -> None:
        """Calls `step(offset)` for each offset below `count`, in one of the lanes."""
        remaining_count = count - jnp.int32(self.lane)
        slot_count = (remaining_count + self.lane_count - 1) >> (self.lane_count.bit_length() - 1)

        def run_slot(slot: Array, _: None) -> None:
            step(slot * self.lane_count + self.lane)

        self.synchronize()
        lax.fori_loop(jnp.int32(0), slot_count, run_slot, None)
        self.synchronize()


class Memory(NamedTuple):
    """The buffers of one run.

    Attributes:
        inputs: Its column of each per-run array.
        outputs: Its column of each result, uninitialised.
        constants: The arrays that all runs read.
        scratch: Its arrays in the GPU's shared memory, uninitialised.
    """

    inputs: list[Buffer]
    outputs: list[Buffer]
    constants: list[Buffer]
    scratch: list[Buffer]


class Kernel(NamedTuple):
    """A function to call for each run.

    Attributes:
        body: The function.
        outputs: The flat type of each of a run's results.
        scratch: Its arrays in shared memory, `[entries, columns]`. Each column is a buffer.
        lane_count: The number of threads for each run, on a GPU.
    """

    body: Callable[[Thread, Memory], None]
    outputs: Sequence[jax.ShapeDtypeStruct]
    scratch: Sequence[jax.ShapeDtypeStruct] = ()
    lane_count: int = 1


def require_device(device: Device) -> None:
    """Raises unless the kernel can run on this device."""
    _import_mosaic()  # Importing Pallas within a trace would keep that trace from being reused.
    capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    is_supported = capability.isdigit() and int(capability) >= _MIN_COMPUTE_CAPABILITY
    if not (is_supported or device.platform == "cpu"):
        raise UnsupportedError(
            f"needs an NVIDIA GPU from Hopper on, or a CPU, got {device.device_kind}"
        )


def launch(kernel: Kernel, inputs: Sequence[Array], constants: Sequence[Array]) -> list[Array]:
    """Returns the outputs, `[entries, runs]`, given inputs of that layout and flat constants."""
    dtypes = [x.dtype for x in inputs], [x.dtype for x in constants]
    stored = jax.tree.map(
        lambda x: x.astype(get_storage_dtype(x.dtype)), (inputs, [x[None] for x in constants])
    )
    results = _make_launcher(kernel, *dtypes)(*stored)
    return [x.astype(like.dtype) for x, like in zip(results, kernel.outputs, strict=True)]


def _make_launcher(
    kernel: Kernel, input_dtypes: list[Any], constant_dtypes: list[Any]
) -> Callable[..., list[Array]]:
    """Returns a function of the inputs and of constants `[groups, entries]`, for groups of runs."""

    def run_body(thread: Thread, run: Array, references: Memory) -> None:
        def make_column(reference: Any, column: Coordinate, dtype: Any) -> Buffer:
            return Buffer(reference, lambda offset: (offset, column), dtype)

        def make_constant(reference: Any, dtype: Any) -> Buffer:
            group_count = reference.shape[0]
            run_count = references.inputs[0].shape[1]  # type: ignore[attr-defined]
            group, _ = arrays.unravel(run, (group_count, run_count // group_count))
            return Buffer(reference, lambda offset: (group, offset), dtype)

        inputs = zip(references.inputs, input_dtypes, strict=True)
        outputs = zip(references.outputs, kernel.outputs, strict=True)
        scratch = zip(references.scratch, kernel.scratch, strict=True)
        memory = Memory(
            [make_column(x, run, dtype) for x, dtype in inputs],
            [make_column(x, run, like.dtype) for x, like in outputs],
            list(map(make_constant, references.constants, constant_dtypes)),
            [make_column(x, i, like.dtype) for x, like in scratch for i in range(like.shape[1])],
        )
        kernel.body(thread, memory)

    def to_storage_type(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, get_storage_dtype(x.dtype))

    @jax.custom_batching.custom_vmap
    def launch_runs(inputs: list[Array], constants: list[Array]) -> list[Array]:
        outputs, scratch = jax.tree.map(to_storage_type, (kernel.outputs, kernel.scratch))
        arguments = run_body, outputs, scratch, kernel.lane_count
        return lax.platform_dependent(
            inputs,
            constants,
            cuda=functools.partial(_import_mosaic().launch, *arguments),
            default=functools.partial(_launch_on_cpu, *arguments),
        )

    @launch_runs.def_vmap
    def launch_batch(size: int, is_batched: Any, inputs: Any, constants: Any) -> Any:
        """Joins the batch's runs. A block for each member would leave most of its threads idle."""

        def broadcast(x: Array, has_batch_axis: bool) -> Array:
            return x if has_batch_axis else lax.broadcast(x, [size])

        def join_runs(x: Array, has_batch_axis: bool) -> Array:
            return lax.collapse(broadcast(x, has_batch_axis).swapaxes(0, 1), 1)

        def join_groups(x: Array, has_batch_axis: bool) -> Array:
            is_common = not has_batch_axis and len(x) == 1
            return x if is_common else lax.collapse(broadcast(x, has_batch_axis), 0, 2)

        joined_inputs = list(map(join_runs, inputs, is_batched[0]))
        outputs = launch_runs(joined_inputs, list(map(join_groups, constants, is_batched[1])))
        return [x.reshape(len(x), size, -1).swapaxes(0, 1) for x in outputs], [True] * len(outputs)

    return launch_runs


def get_storage_dtype(dtype: Any) -> Any:
    """Returns the type in which a buffer stores entries of `dtype`."""
    return jnp.dtype(jnp.int32 if dtype == jnp.bool_ else dtype)


def _import_mosaic() -> Any:
    from jaxbounds.online._kernel import mosaic  # it imports this module

    return mosaic


def _launch_on_cpu(
    run_body: Callable[..., None],
    outputs: Sequence[Any],
    scratch: Sequence[Any],
    lane_count: int,
    inputs: Sequence[Array],
    constants: Sequence[Array],
) -> list[Array]:
    run_count = inputs[0].shape[1]
    output_references = [jax.new_ref(jnp.zeros((x.size, run_count), x.dtype)) for x in outputs]
    scratch_references: Any = [jax.new_ref(jnp.zeros(x.shape, x.dtype)) for x in scratch]
    references = Memory(inputs, output_references, constants, scratch_references)  # type: ignore

    def simulate_run(run: Array, _: None) -> None:
        run_body(Thread(), run, references)

    lax.fori_loop(jnp.int32(0), jnp.int32(run_count), simulate_run, None)
    return [x[...] for x in output_references]
