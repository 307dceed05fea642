"""Every formula rounds outward on the default device, as judged in exact arithmetic."""

import jax
import pytest

from benchmarks.soundness import check_cases
from tests import catalogue

pytestmark = [pytest.mark.gpu, pytest.mark.exhaustive]

CASES = [
    pytest.param(package, index, id=f"{package}.{case}")
    for package, cases in catalogue.CASES.items()
    for index, case in enumerate(cases)
]


@pytest.mark.parametrize(("package", "index"), CASES)
def test_formula_rounds_outward(package, index, dtype):
    if index > 0 and jax.default_backend() == "cpu":
        pytest.skip("the package's own tests check this case on a CPU")
    row = check_cases(package, dtype.name, [catalogue.CASES[package][index]], num_batches=2)
    assert row["inputs"] > 0
    assert row["unsound"] == 0
