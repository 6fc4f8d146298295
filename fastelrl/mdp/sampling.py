"""Drawing experience from a model."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Seed
from fastelrl.mdp.policies import running_totals
from fastelrl.mdp.runs import UNLIMITED, Budget, TableRun, new_random_state
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from fastelrl.mdp.model import MDP


def sample(
    mdp: "MDP", n_steps: int, policy: ArrayLike | None, horizon: int | None, rng: Seed
) -> Transitions:
    n_steps, horizon = check_lengths(n_steps, horizon)
    choices, horizon = running_totals(mdp, policy, horizon)
    run = TableRun(mdp, Budget(horizon), new_random_state(rng), mdp.available)
    return run.sample(choices, n_steps)


def check_lengths(n_steps: int, horizon: int | None) -> tuple[int, int]:
    horizon = (
        UNLIMITED if horizon is None else checks.whole_number("horizon", horizon, 1, UNLIMITED)
    )
    return checks.whole_number("n_steps", n_steps, 0, UNLIMITED), horizon
