"""Checks of what users' policies, environments and posteriors return."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def contract(rule: str) -> Iterator[None]:
    """Reports a failed chex assertion as bad input, under the rule that it breaks."""
    try:
        yield
    except AssertionError as error:
        raise ValueError(f"{rule}. {error}") from None


def uses_key(program: Any) -> bool:
    """Returns whether a traced function of a key reads it. Other randomness freezes in a trace."""
    (key,) = program.jaxpr.invars
    return any(x is key for step in program.eqns for x in step.invars)
