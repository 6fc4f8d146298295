"""The product of a world and a machine: the MDP whose state is a stage and a state of the world."""

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Rules
from fastelrl.checks import Flags
from fastelrl.mdp.model import MDP
from fastelrl.mdp.outcomes import Outcomes


def staged(outcomes: Outcomes, rules: Rules, stages: NDArray) -> tuple[NDArray, NDArray, Flags]:
    """The next stage, the whole reward and any ending, each (stages, outcomes)."""
    verdicts = rules.verdicts[:, stages].T
    next_stage, reward, done = (
        verdicts[field].take(rules.events, axis=1) for field in ("next_stage", "reward", "done")
    )
    if rules.world_rewards:
        reward += outcomes.reward
    return next_stage, reward, done | outcomes.ends


def product_mdp(world: MDP, rules: Rules, available: Flags, gamma: float) -> MDP:
    """Stage k in state s is state `k * S + s`. A step that ends the episode keeps its stage."""
    outcomes, n_states, n_stages = world.outcomes, world.n_states, rules.verdicts.shape[1]
    n_outcomes = len(outcomes.probability)
    size = checks.whole_number("the product's number of transitions", n_stages * n_outcomes)
    checks.require_memory(100 * size, f"a product with {size:,} transitions")
    stages = np.arange(n_stages, dtype=np.int32)[:, None]
    next_stage, reward, ends = staged(outcomes, rules, stages[:, 0])
    joint = Outcomes(
        np.append(stages * n_outcomes + outcomes.starts[:-1], np.int32(size)),
        np.tile(outcomes.probability, n_stages),
        (np.where(ends, stages, next_stage) * n_states + outcomes.next_state).ravel(),
        np.where(available.ravel()[outcomes.pair], reward, 0).ravel(),
        ends.ravel(),
    )
    transitions, rewards, ending = joint.to_matrices(n_stages * n_states)
    mdp = MDP(
        transitions,
        rewards.reshape(-1, world.n_actions),
        gamma,
        initial=np.pad(world.initial, (0, (n_stages - 1) * n_states)),
        ending=ending.reshape(-1, world.n_actions),
        available=np.tile(available, (n_stages, 1)),
        reward_noise=world.reward_noise * rules.world_rewards,
    )
    vars(mdp)["outcomes"] = joint  # A sampled step then pays its own edge, not the pair's mean.
    return mdp
