"""An `MDP` as the kernels read it."""

from fastelrl._kernels.planning.bellman import Model
from fastelrl.checks import Floats
from fastelrl.mdp import MDP

# At gamma = 1, a model in which every step may end counts as discounted up to this contraction.
MAX_CONTRACTION = 1 - 1e-4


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
    )


def is_discounted(model: Model) -> bool:
    return model.gamma < 1 or model.contraction <= MAX_CONTRACTION


def q_values(mdp: MDP, values: Floats) -> Floats:
    return model_of(mdp).q_values(values)
