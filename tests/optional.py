"""Packages that a bare checkout may lack. A test that uses one of them is then skipped by name."""

import importlib
import os
from importlib.util import find_spec

import pytest

READERS = "charset_normalizer", "clevercsv"
PACKAGES = {
    *READERS,
    "equinox",
    "flax",
    "matplotlib",
    "openpyxl",
    "pandas",
    "python_calamine",
    "tqdm",
}


def need_readers():
    for name in READERS:
        pytest.importorskip(name)


class Missing:
    """Stands for pandas or anything made with it, and skips the test that calls it."""

    def __getattr__(self, name):
        if name.startswith("_") or name == "pytestmark":
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **keywords):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("needs pandas")
        return self  # a parameter, for which `conftest.py` skips the test


pd = importlib.import_module("pandas") if find_spec("pandas") else Missing()
