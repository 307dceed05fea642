"""Checks that the formulas are sound on this device, runs the topics briefly, and writes one file.

Further options, such as --scale, go to each topic.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TOPICS = (
    "kl_inverse",
    "inequalities",
    "bandits",
    "contexts",
    "stopping",
    "decisions",
    "logs",
    "posterior",
    "votes",
    "networks",
    "scaling",
    "command",
    "latency",
    "tightness",
)
ON_REQUEST = "gpu", "machine_code"


def run(topic: str, options: list[str]) -> dict[str, Any] | None:
    """Gives the topic a process of its own, since this one must not hold the device."""
    print(f"\n== {topic} ==", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "figures.json")
        command = [sys.executable, "-m", f"benchmarks.{topic}", "--brief", "--json", path, *options]
        return None if subprocess.run(command).returncode else json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--json", type=Path, default=Path("results/benchmarks.json"), metavar="FILE"
    )
    parser.add_argument(
        "--topics", nargs="+", choices=TOPICS + ON_REQUEST, default=TOPICS, metavar="TOPIC"
    )
    options, passed_on = parser.parse_known_args()
    options.json.parent.mkdir(parents=True, exist_ok=True)

    began = time.perf_counter()
    if (record := run("soundness", passed_on)) is None:
        sys.exit("The soundness check failed, so nothing was timed.")
    record |= {"seconds": {"soundness": time.perf_counter() - began}, "failed": []}
    for topic in options.topics:
        began = time.perf_counter()
        if (found := run(topic, passed_on)) is None:
            record["failed"].append(topic)
        else:
            record["tables"] |= found["tables"]
        record["seconds"][topic] = time.perf_counter() - began
        options.json.write_text(json.dumps(record, indent=2) + "\n")
    print(f"\nWrote {options.json} after {sum(record['seconds'].values()):.0f} s.")
    if record["failed"]:
        sys.exit(f"Failed: {', '.join(record['failed'])}")


if __name__ == "__main__":
    main()
