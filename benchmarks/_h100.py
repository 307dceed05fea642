"""Compiles for an NVIDIA H100 with no GPU at hand, and reads what the compilers wrote.

It needs the packages that `.ci/cuda` installs.
"""

import contextlib
import dataclasses
import importlib
import math
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

PACKAGES = "jax_cuda13_plugin", "nvidia"
_LARGE = r"\[[\d,]*\d{6}"  # a shape with an axis of 100,000 or more
_NAME = "NVIDIA H100 80GB HBM3"
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "driver_version": '"13.0.0"',
    "runtime_version": '"13.0.0"',
}
_TARGET = (
    f"gpu_device_info {{ {' '.join(f'{name}: {x}' for name, x in _DEVICE.items())} }} "
    f'platform_name: "CUDA" device_description_str: "{_NAME}" '
    "dnn_version_info { major: 9 minor: 10 }"
)


@dataclasses.dataclass(frozen=True)
class Stretch:
    """The main part of a program, or the body of a loop, without the loops within it.

    Attributes:
        launches: The kernels and copies that the host starts.
        passes: Those of them that read or write a large array.
        waits: The branches and the loops of unknown length, for which it must read a result.
    """

    launches: int
    passes: int
    waits: int


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A Pallas kernel.

    Attributes:
        ptx: Its assembly.
        buffers: Which of the call's inputs and outputs each of its parameters is.
    """

    ptx: str
    buffers: list[int]

    @classmethod
    def read(cls, assembly: Path) -> "Kernel":
        """Finds the buffers in the host's code, which loads each from an array of pointers."""
        host, launch = assembly.with_suffix(".mlir-passes.log").read_text().split("launch_func")[:2]
        host = host.rpartition("IR Dump")[2]
        loads = dict(re.findall(r"(%\w+) = llvm.load (%\w+)", host))
        places = dict(re.findall(r"(%\w+) = llvm.getelementptr %\w+\[(\d+)\]", host))
        pointers = re.findall(r"(%\w+) : !llvm.ptr", launch.partition("\n")[0])
        return cls(assembly.read_text(), [int(places.get(loads[x], 0)) for x in pointers])


@dataclasses.dataclass(frozen=True)
class Build:
    """What a function was compiled to.

    Attributes:
        hlo: XLA's program, after all its passes.
        pallas: Its Pallas kernels.
        seconds: The time to trace, lower and compile.
    """

    hlo: str
    pallas: list[Kernel]
    seconds: float

    def main(self) -> Stretch:
        return self._stretch("ENTRY ")

    def counted_loops(self) -> list[Stretch]:
        """Returns the body of each loop whose length is known, which the host need not test."""
        bodies = re.findall(r" while\(.*body=(%[\w.-]+).*known_trip_count", self.hlo)
        return [self._stretch(f"{name} ") for name in bodies]

    def _stretch(self, start: str) -> Stretch:
        lines = self.hlo.split(f"\n{start}")[1].split("\n}")[0]
        launches = re.findall(r"= .* (?:fusion|fusion-start|custom-call|copy|sort)\(.*?\)", lines)
        large = set(re.findall(rf"(%[\w.-]+) = \w+{_LARGE}", lines))
        passes = [
            x for x in launches if re.search(_LARGE, x) or large & set(re.split("[ ,()/]", x))
        ]
        waits = re.findall(r" (?:conditional|while)\((?!.*known_trip_count)", lines)
        return Stretch(len(launches), len(passes), len(waits))


@dataclasses.dataclass(frozen=True)
class MachineCode:
    """The simulator's kernel in sm_90 machine code.

    Attributes:
        registers: For each thread.
        spilled_bytes: For each thread.
        loop: The instructions of the loop over rounds, with each inner loop once.
        pair_instruction_count: The instructions outside it that run once for two rounds.
    """

    registers: int
    spilled_bytes: int
    loop: list[str]
    pair_instruction_count: int

    @property
    def instructions_per_round(self) -> int:
        return len(self.loop) + math.ceil(self.pair_instruction_count / 2)


def build(function: Callable[..., Any], *arguments: Any) -> Build:
    """Compiles a function for arguments of these shapes and types."""
    jax.devices("cpu")  # this loads the plugins
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    sharding = jax.sharding.make_single_device_sharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        jax.eval_shape(lambda *x: x, *arguments),
    )
    with tempfile.TemporaryDirectory() as folder, _as_h100(folder):
        began = time.perf_counter()
        compiled = jax.jit(function).lower(*shapes).compile({"xla_gpu_cuda_data_dir": str(_cuda())})
        seconds = time.perf_counter() - began
        pallas = list(map(Kernel.read, Path(folder).glob("*.ptx")))
    return Build(compiled.as_text(), pallas, seconds)


def assemble(kernel: Kernel) -> MachineCode:
    """Runs NVIDIA's assembler, and disassembles the result."""
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(kernel.ptx)
        usage = _run("ptxas", "--gpu-name=sm_90a", "--verbose", "--output-file", binary, source)
        listing = _run("nvdisasm", "--print-code", binary)
    instructions, labels, loops = [], {}, []
    for line in listing.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif found := re.match(r"\s+/\*\w+\*/\s+(?:@\S+ )?([\w.]+)", line):
            instructions.append(found[1])
            if (jump := re.search(r"BRA.*\((\.L\w+)\)", line)) and jump[1] in labels:
                loops.append(range(labels[jump[1]], len(instructions)))
    (registers,) = re.findall(r"Used (\d+) registers", usage)
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", usage)))
    # The code after the last exit handles diverged warps, and its jumps back are not loops.
    end = len(instructions) - instructions[::-1].index("EXIT")
    if re.findall(r"(\S+) +EXIT", listing)[-1].startswith("@"):  # a loop's test, before its jump
        end = instructions.index("BRA", end) + 1
    loop = range(end)
    nest = []
    for _ in "records", "pairs", "rounds":
        inner = (x for x in loops if x != loop and loop.start <= x.start and x.stop <= loop.stop)
        nest.append(loop := max(inner, key=len))
    _, pairs, rounds = nest
    round_loop = instructions[rounds.start : rounds.stop]
    return MachineCode(int(registers), spills, round_loop, len(pairs) - len(rounds))


@contextlib.contextmanager
def _as_h100(folder: str) -> Iterator[None]:
    """Tells Pallas what it compiles for, and has it leave its assembly in the folder."""
    device = jax.sharding.AbstractDevice(_NAME, None, "gpu")
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    settings = {"MOSAIC_GPU_DUMP_TO": folder, "MOSAIC_GPU_DUMP_PTX": "1"}
    settings["MOSAIC_GPU_CUDA_ROOT"] = str(_cuda())
    importlib.import_module("jax.experimental.mosaic.gpu")  # or it would overwrite that later
    # Where llvm-symbolizer is installed, XLA waits up to 30 s for stack traces that it discards.
    settings["LLVM_DISABLE_SYMBOLIZATION"] = "1"
    with mock.patch.dict(os.environ, settings), jax.sharding.use_abstract_mesh(mesh):
        yield


def _cuda() -> Path:
    return Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))


def _run(tool: str, *arguments: Any) -> str:
    done = subprocess.run([_cuda() / "bin" / tool, *arguments], capture_output=True, check=True)
    return (done.stdout + done.stderr).decode()
