"""Speed against hand-written baselines: `python -m benchmarks`, or `python -m benchmarks.TOPIC`."""

import os

# Otherwise the first process would take most of a GPU, and leave none for the jobs that it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
