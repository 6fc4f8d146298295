"""The records and bundles that the stepping kernels take. Importing this loads no Numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# One outcome of a pair. A draw that lands here stays if 32 random bits are below `cut`, and
# otherwise moves to the outcome `alias`. An arrival is the next state, its complement (~) if the
# world ends there, or UNLISTED: any state but those of the pair's earlier outcomes.
SLOT = np.dtype(
    [("cut", "u4"), ("alias", "i4"), ("arrival", "i4"), ("alias_arrival", "i4")], align=True
)
UNLISTED = -(2**31)
STEP = np.dtype(
    [("action", "i4"), ("next_state", "i4"), ("reward", "f8"), ("ends", "?")], align=True
)
# What a task makes of a step.
VERDICT = np.dtype([("next_stage", "i4"), ("reward", "f8"), ("done", "?")], align=True)
# Where a run stands. `step` is 0 between episodes.
CURSOR = np.dtype(
    [("episode", "i8"), ("step", "i8"), ("stage", "i8"), ("state", "i8"), ("total", "f8")]
)


class Table(NamedTuple):
    """A world. `starts` bounds the slots of each pair, and then those of the start states."""

    starts: NDArray
    slots: NDArray
    rewards: NDArray
    n_states: int
    certain: bool  # Every pair has one outcome, with one next state and no noise.
    reward_noise: float


class Rules(NamedTuple):
    """A task. Each outcome has an event, and `verdicts[event, stage]`; event 0 changes nothing."""

    events: NDArray
    verdicts: NDArray
    world_rewards: bool
    discounts_handover: bool = False


class Log(NamedTuple):
    """How each episode went; `stages` has its last one."""

    steps: NDArray
    returns: NDArray
    terminated: NDArray
    stages: NDArray


class Episodes(NamedTuple):
    """A run stops once `count` episodes are over. `log` has an entry for each, or is empty."""

    count: int  # type: ignore[assignment]
    max_steps: int
    start: int  # -1 draws one.
    cursor: NDArray
    log: Log


class Learning(NamedTuple):
    """`alpha` and `epsilon` have one value for each episode, or for each row that is replayed."""

    q: NDArray
    alpha: NDArray
    epsilon: NDArray
    gamma: float
    handover: float  # The discount of a step that changes the stage.


class Guide(NamedTuple):
    """How a walk chooses its actions.

    `policy` is (stages, S, A): action values if `greedy`, and otherwise each state's running totals
    of probabilities. If `by_step`, it has a table for each step of an episode, not for each stage.

    `tries` is empty, or says for each pair how many more tries it needs. Such an under-sampled pair
    is tried before the policy is asked, and counted down. Once one needs no more, the policy is out
    of date: the walk stops at the next state with no under-sampled pair, or with the episode.
    """

    policy: NDArray
    greedy: bool
    tries: NDArray = np.zeros(0)
    by_step: bool = False


class Rows(NamedTuple):
    """The columns of `Transitions`."""

    state: NDArray
    action: NDArray
    reward: NDArray
    next_state: NDArray
    terminated: NDArray

    def part(self, first: int, size: int) -> "Rows":
        if size >= len(self.state) and not first:
            return self
        return Rows(*[column[first : first + size] for column in self])
