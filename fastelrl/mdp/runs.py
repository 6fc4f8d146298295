"""Runs of episodes, which can stop after any step and carry on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping import layouts
from fastelrl._kernels.stepping.layouts import Episodes, Guide, Learning, Log, Rows, Rules, Table
from fastelrl.checks import Floats, Seed
from fastelrl.mdp.outcomes import ELSEWHERE
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from fastelrl.mdp.model import MDP

_tables: "WeakKeyDictionary[MDP, tuple[Table, Rules, int | None]]" = WeakKeyDictionary()


class Referee(Protocol):
    """A task on top of a world, as a run needs it."""

    n_stages: int
    world_rewards: bool

    def rules(self) -> Rules:
        """The verdicts on every outcome of an MDP."""

    def verdicts(self, state: int, action: int, next_state: int) -> NDArray:
        """The verdict of each stage on one step."""


def new_random_state(rng: Seed) -> NDArray[np.uint64]:
    """The whole state of the kernels' generator."""
    return np.random.default_rng(rng).integers(2**64, size=1, dtype=np.uint64)


def steps_per_call(values_per_step: int) -> int:
    """After this many steps a kernel returns to Python, which then sees Ctrl-C."""
    return 2**20 // values_per_step + 1


def blank_log(episodes: int) -> Log:
    episodes = checks.whole_number("episodes", episodes, 0, 2**62)
    checks.require_memory(22 * episodes, f"the history of {episodes:,} episodes")
    return Log(*[np.empty(episodes, kind) for kind in (np.int64, float, bool, np.int32)])


def blocks(log: Log, size: int) -> Iterator[Log]:
    """Views of `size` episodes at a time; at least one, even if it is empty."""
    if len(log.steps) <= size:
        yield log
    else:
        for first in range(0, len(log.steps), size):
            yield Log(*(column[first : first + size] for column in log))


def blank_rows(n_steps: int) -> Rows:
    checks.require_memory(21 * n_steps, f"{n_steps:,} steps")
    return Rows(*(np.empty(n_steps, kind) for kind in (np.int32, np.int32, float, np.int32, bool)))


class Run(ABC):
    """Episodes in one world. With no referee there is one stage, and the world's rewards count."""

    def __init__(
        self, log: Log | None, max_steps: int, random_state: NDArray, start: int | None = None
    ) -> None:
        """It has an episode for each entry of `log`, which it fills; with None, it has no end."""
        self._random_state = random_state
        self._episodes = Episodes(
            2**62 if log is None else len(log.steps),
            max_steps,
            -1 if start is None else start,
            np.zeros(1, layouts.CURSOR),
            log or blank_log(0),
        )

    @property
    def episode(self) -> int:
        """How many episodes are over."""
        return self._episodes.cursor.item()[0]

    @property
    def finished(self) -> bool:
        return self.episode == self._episodes.count

    def walk(self, guide: Guide, n_steps: int) -> Transitions:
        """Takes up to `n_steps` steps, and returns the world's side of them."""
        rows, taken = blank_rows(n_steps), 0
        chunk = steps_per_call(guide.policy.shape[2])
        while taken < n_steps and not self.finished:
            n_new = self._walk(guide, rows.part(taken, chunk))
            taken += n_new
            if n_new < chunk:
                break
        if taken < n_steps:
            rows = Rows(*(column[:taken].copy() for column in rows))
        return Transitions.from_parts(*rows)

    @abstractmethod
    def _walk(self, guide: Guide, rows: Rows) -> int:
        """Fills rows until they or the episodes run out, or the guide stops; returns how many."""

    @abstractmethod
    def train(self, learning: Learning, share: bool) -> None:
        """Q-learning to the end of the run; if `share`, each step teaches every stage."""


class TableRun(Run):
    """A run in an MDP, inside the kernels."""

    def __init__(
        self,
        mdp: "MDP",
        log: Log | None,
        max_steps: int,
        random_state: NDArray,
        referee: Referee | None = None,
        start: int | None = None,
    ) -> None:
        if mdp not in _tables:
            _tables[mdp] = _tabulate(mdp)
        table, no_rules, only_start = _tables[mdp]
        super().__init__(log, max_steps, random_state, only_start if start is None else start)
        rules = no_rules if referee is None else referee.rules()
        self._setting = (table, rules, self._episodes, random_state)

    def _walk(self, guide: Guide, rows: Rows) -> int:
        from fastelrl._kernels.stepping import loops

        return loops.walk(*self._setting, guide, rows)

    def sample(self, policy: Floats, n_steps: int) -> Transitions:
        """As `walk`, in a run with no task and no end; `policy` is (1, S, A) running totals."""
        from fastelrl._kernels.stepping import loops

        table, _, episodes, random_state = self._setting
        rows, chunk = blank_rows(n_steps), steps_per_call(policy.shape[2])
        ready = np.empty(table.n_states, layouts.STEP)
        ready["action"] = -1
        for first in range(0, n_steps, chunk):
            loops.sample(table, episodes, random_state, policy, ready, rows.part(first, chunk))
        return Transitions.from_parts(*rows)

    def train(self, learning: Learning, share: bool) -> None:
        from fastelrl._kernels.stepping import loops

        n_tables, _, n_actions = learning.q.shape
        kernel = loops.trainer(n_actions, self._setting[0].certain, share)
        n_steps = steps_per_call(n_actions * (n_tables if share else 1))
        while not self.finished:
            kernel(*self._setting, learning, n_steps)


def _tabulate(mdp: "MDP") -> tuple[Table, Rules, int | None]:
    """The sampler's table, the rules of having no task, and the start if there is only one."""
    from fastelrl._kernels.stepping.drawing import fill_aliases

    outcomes, first_states = mdp.outcomes, np.flatnonzero(mdp.initial)
    n_outcomes = len(outcomes.probability)
    slots = np.zeros(n_outcomes + len(first_states), layouts.SLOT)
    arrivals = np.where(outcomes.ends, ~outcomes.next_state, outcomes.next_state)
    unlisted = outcomes.next_state == ELSEWHERE
    arrivals[unlisted] = layouts.UNLISTED
    slots["arrival"][:n_outcomes], slots["arrival"][n_outcomes:] = arrivals, first_states
    starts = np.append(outcomes.starts, np.int32(len(slots)))
    chances = np.concatenate([outcomes.probability, mdp.initial[first_states]])
    fill_aliases(starts, chances, slots, np.empty(np.diff(starts).max(), np.int32))
    certain = n_outcomes == mdp.rewards.size and not mdp.reward_noise and not unlisted.any()
    rewards = checks.frozen(outcomes.reward.view())
    table = Table(starts, slots, rewards, mdp.n_states, certain, float(mdp.reward_noise))
    no_rules = Rules(np.zeros(n_outcomes, np.int32), np.zeros((1, 1), layouts.VERDICT), True)
    return table, no_rules, int(first_states[0]) if len(first_states) == 1 else None
