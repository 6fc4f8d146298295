"""An `MDP` as the kernels read it."""

from fastelrl._kernels.planning.bellman import Model
from fastelrl.checks import Floats
from fastelrl.mdp import MDP


def model_of(mdp: MDP, rewards: Floats | None = None, gamma: float | None = None) -> Model:
    rows = mdp.dynamics
    return Model(
        rows.data,
        rows.indptr,
        rows.indices,
        rows.spread,
        mdp.choice_rewards if rewards is None else rewards,
        mdp.ending,
        mdp.gamma if gamma is None else gamma,
        rows.squares,
    )


def q_values(mdp: MDP, values: Floats) -> Floats:
    return model_of(mdp).q_values(values)
