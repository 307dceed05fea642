"""The schemas of programs that write evaluation results, as their sources define them."""

import re
from collections.abc import Collection

from jaxbounds._tables.table import BaseTable

INSPECT_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
INSPECT_SCORE_PREFIX = "score_"
# The second field identifies the content, since the first restarts in each task.
KEY_FIELDS = {"harness": ("doc_id", "doc_hash"), "inspect": ("id", "task")}
_HARNESS_FIELDS = (
    "doc_id doc target arguments resps filtered_resps filter metrics doc_hash prompt_hash "
    "target_hash"
)


def is_harness(fields: Collection[str]) -> bool:
    """Returns whether `fields` are those of a sample of lm-evaluation-harness."""
    return "doc_id" in fields and any(x in fields for x in ("filtered_resps", "doc_hash", "doc"))


def apply_producer_schema(table: BaseTable) -> None:
    """Sets `table.origin` if the producer is known, and ignores all columns but its metrics."""
    names = table.names
    metrics = {name for name in names if name.startswith(INSPECT_SCORE_PREFIX)}
    if is_harness(names):
        table.origin, metrics = "harness", {*names} - {*_HARNESS_FIELDS.split()}
        if "metrics" in names:
            lists = " ".join(table.encode(names.index("metrics")).texts)
            metrics = metrics.intersection(re.findall(r"[^\s,'\"\[\]]+", lists)) or metrics
        metrics -= {"perplexity"}  # a log-likelihood, which has no lower limit
    elif table.origin == "inspect" or (metrics and {"total_time", "working_time"} & {*names}):
        table.origin = "inspect"
    else:
        return
    for column, name in enumerate(names):
        if name not in metrics:
            table.reasons.setdefault(column, "not a bounded metric")
