"""Following the leader wins on random bits, and fails on a sequence where Hedge does not."""

import dataclasses

import jax
import jax.numpy as jnp
from _figures import command_line, panels

import jaxbounds as jb

CHANCES, HORIZON, RUNS = (1 / 4, 3 / 8, 7 / 16), 2000, 10
POLICIES = {
    "follow the leader": jb.online.FollowTheLeader(),
    "Hedge, simple": jb.online.Hedge(horizon=HORIZON, tuning="simple"),
    "Hedge, tight": jb.online.Hedge(horizon=HORIZON),
    "Hedge, anytime simple": jb.online.Hedge(tuning="simple"),
    "Hedge, anytime tight": jb.online.Hedge(),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bits:
    """An environment of one's own: guess a bit that is 1 with some chance below ½."""

    chance: float
    num_arms = 2

    @property
    def gaps(self) -> jax.Array:
        return jnp.array([0, 1 - 2 * self.chance])

    def num_words(self, num_arms: int) -> int:
        return 1

    def draw(self, round: jb.online.Round) -> jax.Array:
        bit = (round.bits[0] / 2.0**32 < self.chance).astype(jnp.int32)
        return jnp.stack([bit, 1 - bit])


def main() -> None:
    options, key = command_line(__file__, __doc__), jax.random.key(0)
    sizes = {"horizon": HORIZON, "num_runs": RUNS}
    bits = jb.online.sweep(key, POLICIES.values(), map(Bits, CHANCES), **sizes)
    sequence = jb.online.adversaries.against_follow_the_leader(horizon=HORIZON)
    hostile = jb.online.sweep(key, POLICIES.values(), [sequence], **sizes)
    problems = {f"Bits with mean {chance:g}": (bits, j) for j, chance in enumerate(CHANCES)}
    problems["The sequence against the leader"] = hostile, 0

    with panels(options.plot, 2, rows=2) as grid:
        for axes, (title, (runs, env)) in zip(grid, problems.items(), strict=True):
            jb.plot.regret(runs, names=list(POLICIES), env=env, ax=axes).set(title=title)
            regrets = runs.regret if runs is hostile else runs.pseudo_regret
            print(title)
            for name, regret in zip(POLICIES, regrets[:, env, :, -1], strict=True):
                print(f"  {name}: {regret.mean():.1f}")


if __name__ == "__main__":
    main()
