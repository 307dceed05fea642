"""Shares a simulation between two processes on this machine, as two hosts of a cluster would.

Both must print the result of one process alone. On a cluster, the launcher starts the processes,
and `jax.distributed.initialize()` needs no arguments.
"""

import argparse
import socket
import subprocess
import sys

import jax
import numpy as np

import jaxbounds as jb


def join(port: int, rank: int) -> jax.sharding.Mesh:
    """Returns the devices of both processes. It must come before any other use of JAX."""
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_platforms", "cpu")  # two processes cannot share one accelerator
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=rank,
        coordinator_bind_address=address,  # the default listens on every interface
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=15,  # after which a silent process ends the other
    )
    return jax.sharding.Mesh(jax.devices(), "devices")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def simulate(horizon: int, mesh: jax.sharding.Mesh | None = None) -> str:
    key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.5, 0.4, 0.3])
    runs = jb.online.simulate(key, jb.online.UCB1(), env, horizon=horizon, num_runs=1001, mesh=mesh)
    return f"the arms were played {np.sum(runs.counts.tolist(), 0).tolist()} times"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--horizon", type=int, default=100_000)
    parser.add_argument("--join", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.join:
        print(simulate(options.horizon, join(*options.join)))
        return

    command = [
        sys.executable,
        __file__,
        "--horizon",
        str(options.horizon),
        "--join",
        str(free_port()),
    ]
    hosts = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"]
    outputs = [host.communicate()[0] for host in hosts]
    if any(host.returncode for host in hosts):
        sys.exit("A process failed.")
    results = [output.splitlines()[-1] for output in outputs]
    for rank, result in enumerate(results):
        print(f"Process {rank} of 2: {result}")
    print(f"One process:    {(alone := simulate(options.horizon))}")
    if results != [alone, alone]:
        sys.exit("They differ.")
    print("All agree.")


if __name__ == "__main__":
    main()
