"""A small job allocates nothing on the default device, so it reserves no memory of a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jaxbounds.cli import main
from tests.optional import need_readers

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def run_small_jobs(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != PREALLOCATE}
    command = [sys.executable, Path(__file__).with_name("small_jobs.py"), *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize(
    "has_commands",
    [pytest.param(False, marks=pytest.mark.gpu), pytest.param(True, marks=pytest.mark.exhaustive)],
)
def test_small_jobs_leave_the_default_device_unused(has_commands):
    if has_commands:
        need_readers()
    report = run_small_jobs(*["--commands"] * has_commands)
    assert not report["has_backend"]
    assert report["num_arrays"] > 0
    assert report["num_on_default_device"] == 0
    assert report["num_compilations"] == 0
    assert report["reserved_bytes"] == 0
    assert report["preallocate"] is None


@pytest.mark.parametrize(("setting", "expected"), [(None, "false"), ("true", "true")])
def test_main_disables_preallocation_by_default(monkeypatch, setting, expected):
    monkeypatch.setattr(os, "environ", {} if setting is None else {PREALLOCATE: setting})
    monkeypatch.setattr(sys, "argv", ["jaxbounds", "certify"])
    main()
    assert os.environ[PREALLOCATE] == expected
