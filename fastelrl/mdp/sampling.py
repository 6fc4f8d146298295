"""Drawing experience from a model."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Seed
from fastelrl.mdp.policies import action_probabilities
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from fastelrl.mdp.model import MDP


def sample(
    mdp: "MDP", n_steps: int, policy: ArrayLike | None, horizon: int | None, rng: Seed
) -> Transitions:
    from fastelrl._kernels.stepping import walk

    n_steps = checks.whole_number("n_steps", n_steps, 0, 2**62)
    checks.require_memory(40 * n_steps, f"a sample of {n_steps:,} steps")
    horizon = n_steps if horizon is None else checks.whole_number("horizon", horizon)
    choices = action_probabilities(mdp, policy).cumsum(axis=1).ravel()
    generator = np.random.default_rng(rng)
    table = mdp.outcomes
    pairs, outcomes = np.empty((2, n_steps), np.int32)
    walk(
        table.starts,
        table.cumulative,
        table.next_state,
        table.ends,
        mdp.initial.cumsum(),
        choices,
        horizon,
        generator.integers(2**64, size=1, dtype=np.uint64),
        pairs,
        outcomes,
    )
    reward = table.reward[outcomes]
    if mdp.reward_noise:
        reward += generator.normal(0, mdp.reward_noise, n_steps)
    state, action = np.divmod(pairs, mdp.n_actions)
    return Transitions.from_parts(
        state, action, reward, table.next_state[outcomes], table.ends[outcomes]
    )
