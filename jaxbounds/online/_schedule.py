"""The rounds at which results are recorded."""

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import increasing_rounds
from jaxbounds._numerics.floats import HostArray, Numeric

_DEFAULT_RECORDS = 100


def count_records(horizon: int, num_records: int | None, record_at: Numeric) -> int:
    """Returns how many there are, without listing any that the caller has not."""
    if record_at is not None:
        return len(rounds_to_record(horizon, num_records, record_at))
    wanted = _DEFAULT_RECORDS if num_records is None else num_records
    return min(checks.whole_number("num_records", wanted, 1), horizon)


def rounds_to_record(horizon: int, num_records: int | None, record_at: Numeric) -> HostArray:
    """Returns them in increasing order, ending with the horizon."""
    if record_at is None:
        count = count_records(horizon, num_records, None)
        return (np.arange(1, count + 1) * horizon // count).astype(np.int32)
    if num_records is not None:
        raise ValueError("give at most one of num_records= and record_at=")
    if checks.is_traced(record_at):
        raise ValueError("record_at must be concrete, but is traced")
    rounds = np.atleast_1d(np.asarray(checks.as_real("record_at", record_at), np.float64))
    if rounds.ndim != 1:
        raise ValueError(f"record_at must have one axis, but has shape {rounds.shape}")
    checks.check("record_at", rounds, increasing_rounds(horizon, f"the horizon {horizon}"))
    return np.union1d(rounds, horizon).astype(np.int32)
