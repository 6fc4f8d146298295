"""The records and bundles that the stepping kernels take. Importing this loads no Numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


def _record(*fields: tuple[str, str]) -> np.dtype:
    """Its fields are attributes in Python too, as they are in Numba."""
    return np.dtype((np.record, np.dtype(list(fields), align=True)))


# One outcome of a pair. A draw that lands here stays if 32 random bits are below `cut`, and
# otherwise moves to the outcome `alias`. An arrival is the next state, its complement (~) if the
# world ends there, or UNLISTED: any state but those of the pair's earlier outcomes.
ALIAS = _record(("cut", "u4"), ("alias", "i4"), ("arrival", "i4"), ("alias_arrival", "i4"))
UNLISTED = -(2**31)
STEP = _record(("action", "i4"), ("next_state", "i4"), ("reward", "f8"), ("ends", "?"))
# What a task makes of a step.
VERDICT = _record(("next_stage", "i4"), ("reward", "f8"), ("done", "?"))
# Where a run stands. `step` is 0 between episodes.
CURSOR = _record(
    ("episode", "i8"), ("step", "i8"), ("stage", "i8"), ("state", "i8"), ("total", "f8")
)
# The arguments of a single step.
REQUEST = _record(
    *[(name, "i8") for name in ("stage", "state", "action")],
    *[("reward", "f8"), ("next_state", "i8"), ("next_stage", "i8"), ("done", "?")],
)

# Places in an agent's settings, a plain array because that is the quickest for Python to pass.
# HANDOVER is the discount of a step that changes the stage, and STEPS counts all steps so far.
GAMMA, HANDOVER, STAGE_LIMIT, INITIAL_VALUE, STEPS = range(5)
# A rate has five: its value in this episode, what it falls with, and a Decay's three numbers.
ALPHA, EPSILON, N_SETTINGS = 5, 10, 15
PER_EPISODE, PER_STEP, PER_VISIT = range(3)


class Table(NamedTuple):
    """A world. `starts` bounds the outcomes of each pair, and then those of the start states."""

    starts: NDArray
    aliases: NDArray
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
    """What Q-learning reads and changes.

    `tables` is (2, stages, S, A): the action values, and each entry's number of updates, which is
    kept only while a rate falls with visits. `alpha` and `epsilon` have a value for each coming
    episode, or for each row that is replayed.
    """

    tables: NDArray
    settings: NDArray
    alpha: NDArray
    epsilon: NDArray

    @property
    def q(self) -> NDArray:
        return self.tables[0]

    @property
    def has_decay(self) -> bool:
        """Whether a rate changes within an episode."""
        return bool(self.settings[ALPHA + 1] or self.settings[EPSILON + 1])

    def restrict(self, available: NDArray | np.bool_) -> None:
        """Marks a world's unavailable actions with -inf, and frees those of an earlier world."""
        q = self.q
        if np.count_nonzero(masked := q == -np.inf):
            q[masked] = self.settings[INITIAL_VALUE]
        if np.count_nonzero(available) < available.size:
            q[:, ~available] = -np.inf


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
