"""What a policy that wraps another takes from it."""

from typing import Any

from jax import Array

from jaxbounds.online import _members
from jaxbounds.online._protocols import Feedback, Policy


class Wrapper:
    """Needs what its `policy` needs."""

    policy: Policy

    @property
    def feedback(self) -> Feedback:
        """The feedback that the wrapped policy takes."""
        return self.policy.feedback

    @property
    def weights_losses(self) -> bool:
        """Whether a replay weights the wrapped policy's losses."""
        return getattr(self.policy, "weights_losses", False)

    @property
    def takes_any_scale(self) -> bool:
        """Whether the wrapped policy can learn from losses outside [0, 1]."""
        return getattr(self.policy, "takes_any_scale", False)

    def init(self, bits: Array) -> Any:
        """Returns the first state where there is no advice."""
        return self.init_with_advice(bits, None)  # type: ignore[attr-defined]

    def num_words(self, num_arms: int) -> int:
        """Returns what the wrapped policy needs."""
        return self.policy.num_words(num_arms)

    def check_advice(self, advice: Any, num_arms: int) -> None:
        """Raises if the wrapped policy cannot use the advice."""
        _members.check_advice(self.policy, advice, num_arms)
