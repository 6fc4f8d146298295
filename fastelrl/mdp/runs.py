"""Runs of episodes, which can stop after any step and carry on."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping import layouts
from fastelrl._kernels.stepping.layouts import Episodes, Guide, Learning, Log, Rows, Rules, Table
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.mdp.history import History
from fastelrl.mdp.outcomes import ELSEWHERE
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from fastelrl.mdp.model import MDP

UNLIMITED = 2**62

_tables: "WeakKeyDictionary[MDP, tuple[Table, Rules, int | None]]" = WeakKeyDictionary()
_checksums: "WeakKeyDictionary[MDP | Referee, int]" = WeakKeyDictionary()


class Referee(Protocol):
    """A task on top of a world, as a run needs it."""

    n_stages: int
    world_rewards: bool

    def rules(self) -> Rules:
        """The verdicts on every outcome of an MDP."""

    def verdicts(self, state: int, action: int, next_state: int) -> NDArray:
        """The verdict of each stage on one step."""


class Budget(NamedTuple):
    """A run stops at `episodes` or at `steps`, whichever comes first. By default it never does."""

    max_steps: int
    episodes: int = UNLIMITED
    steps: int = UNLIMITED

    @classmethod
    def read(cls, episodes: int | None, steps: int | None, max_steps: int) -> Self:
        """From a user's arguments."""
        if episodes is None and steps is None:
            raise TypeError("give episodes or steps, to say how long the run is")
        if episodes is not None:
            episodes = checks.whole_number("episodes", episodes, 0, UNLIMITED - 1)
        if steps is not None:
            steps = checks.whole_number("steps", steps, 0, UNLIMITED - 1)
        elif episodes:
            checks.require_memory(22 * episodes, "the history of that many episodes")
        return cls(
            checks.whole_number("max_steps", max_steps, maximum=UNLIMITED),
            UNLIMITED if episodes is None else episodes,
            UNLIMITED if steps is None else steps,
        )

    @property
    def is_limited(self) -> bool:
        return min(self.episodes, self.steps) < UNLIMITED


class Unfinished(NamedTuple):
    """An episode that a budget in steps cut short. `checksum` identifies its world and task."""

    checksum: int
    step: int
    stage: int
    state: int


def new_random_state(rng: Seed) -> NDArray[np.uint64]:
    """The whole state of the kernels' generator."""
    return np.random.default_rng(rng).integers(2**64, size=1, dtype=np.uint64)


def steps_per_call(values_per_step: int) -> int:
    """After this many steps a kernel returns to Python, which then handles Ctrl-C."""
    return 2**20 // values_per_step + 1


def _blank_log(size: int) -> Log:
    return Log(*[np.empty(size, kind) for kind in (np.int64, float, bool, np.int32)])


_NO_LOG = _blank_log(0)


def blank_rows(n_steps: int) -> Rows:
    checks.require_memory(21 * n_steps, f"{n_steps:,} steps")
    return Rows(*(np.empty(n_steps, kind) for kind in (np.int32, np.int32, float, np.int32, bool)))


class Run(ABC):
    """Episodes in one world. With no referee there is one stage, and the world's rewards count.

    Attributes:
        available: (S, A). In a live environment it changes, as states show their action masks.
        steps: How many steps have been taken.
    """

    def __init__(
        self,
        budget: Budget,
        random_state: NDArray,
        available: Flags,
        referee: Referee | None,
        start: int | None = None,
    ) -> None:
        self.available, self.steps = available, 0
        self._budget, self._random_state, self._referee = budget, random_state, referee
        self._start = -1 if start is None else start
        self._cursor, self._log = np.zeros(1, layouts.CURSOR), _NO_LOG
        self._stop, self._earlier_steps = budget.steps, 0

    @property
    def episode(self) -> int:
        """How many episodes are over."""
        return self._cursor.item()[0]

    @property
    def episodes_left(self) -> int:
        return self._budget.episodes - self.episode

    @property
    def steps_left(self) -> int:
        return self._stop - self.steps

    @property
    def episodes_ahead(self) -> int:
        """How many episodes will surely be begun or carried on before the run is finished."""
        return min(self.episodes_left, -(-self.steps_left // self._budget.max_steps))

    @property
    def finished(self) -> bool:
        return self.steps == self._stop or self.episode == self._budget.episodes

    @property
    def is_in_an_episode(self) -> bool:
        return self._cursor.item()[1] > 0

    def legs(self, n_steps: int) -> Iterator[None]:
        """Divides the run: each time round, it is `finished` after at most `n_steps` more."""
        while not self.finished:
            self._stop = min(self.steps + n_steps, self._budget.steps)
            yield
            self._stop = self._budget.steps

    def walk(self, guide: Guide, n_steps: int, n_episodes: int = UNLIMITED) -> Transitions:
        """Takes up to `n_steps` steps, or until `n_episodes` end; returns the world's side."""
        n_steps, last = min(n_steps, self.steps_left), self.episode + n_episodes
        rows, taken = blank_rows(n_steps), 0
        chunk = steps_per_call(guide.policy.shape[2])
        while taken < n_steps and self.episodes_left and self.episode < last:
            part = rows.part(taken, chunk)
            n_new = self._walk(self._next(min(len(part.state), last - self.episode)), guide, part)
            taken, self.steps = taken + n_new, self.steps + n_new
            if n_new < chunk:
                break
        if taken < n_steps:
            rows = Rows(*(column[:taken].copy() for column in rows))
        return Transitions.from_parts(*rows)

    def sample(self, policy: Floats, n_steps: int) -> Transitions:
        """As `walk`, in a run with no task and no limit.

        `policy` is (1, S, A) running totals of chances, or has such a table for each step.
        """
        return self.walk(Guide(policy, False, by_step=True), n_steps)

    def history(self) -> History:
        """The episodes so far of a run with a limit, and the one that is under way."""
        n_over, step, stage, _, total = self._cursor.item()
        columns: Iterable[NDArray] = self._log
        if step and self.steps:
            last = zip(columns, (step, total, False, stage), strict=True)
            columns = [np.append(column[:n_over], entry) for column, entry in last]
        elif n_over < len(self._log.steps) or self._earlier_steps:
            columns = [column[:n_over].copy() for column in columns]
        steps, returns, terminated, stages = columns
        if self._earlier_steps:
            steps[:1] -= self._earlier_steps
        solved = None if self._referee is None else stages == self._referee.n_stages
        return History(steps, returns, terminated, solved)

    def unfinished(self) -> Unfinished | None:
        """The episode under way, if a later run can take it up."""
        return None

    def resume(self, unfinished: Unfinished) -> None:  # noqa: B027
        """Before the first step: takes up that episode, if it was in this world and task."""

    def _next(self, n_episodes: int) -> Episodes:
        """Up to this many further episodes, with room for them in the log."""
        count, size = min(self.episode + n_episodes, self._budget.episodes), len(self._log.steps)
        if self._budget.is_limited and size < count:
            longer = _blank_log(min(max(count, 2 * size), self._budget.episodes))
            for column, earlier in zip(longer, self._log, strict=True) if size else ():
                column[:size] = earlier
            self._log = longer
        return Episodes(count, self._budget.max_steps, self._start, self._cursor, self._log)

    @abstractmethod
    def _walk(self, episodes: Episodes, guide: Guide, rows: Rows) -> int:
        """Fills rows until they or the episodes run out, or the guide stops; returns how many."""

    @abstractmethod
    def train(self, learning: Learning, share: bool) -> None:
        """Q-learning, for the episodes that `learning` has rates for, or until the run finishes.

        If `share`, each step teaches every stage.
        """


class TableRun(Run):
    """A run in an MDP, inside the kernels."""

    def __init__(
        self,
        mdp: "MDP",
        budget: Budget,
        random_state: NDArray,
        available: Flags,
        referee: Referee | None = None,
        start: int | None = None,
    ) -> None:
        if mdp not in _tables:
            _tables[mdp] = _tabulate(mdp)
        self._table, no_rules, only_start = _tables[mdp]
        self._rules = no_rules if referee is None else referee.rules()
        self._subject = mdp if referee is None else referee
        start = only_start if start is None else start
        super().__init__(budget, random_state, available, referee, start)

    def unfinished(self) -> Unfinished | None:
        _, step, stage, state, _ = self._cursor.item()
        return Unfinished(self._checksum(), step, stage, state) if step else None

    def resume(self, unfinished: Unfinished) -> None:
        checksum, step, stage, state = unfinished
        fits = stage < self._rules.verdicts.shape[1] and state < self._table.n_states
        if fits and step < self._budget.max_steps and checksum == self._checksum():
            self._cursor[0], self._earlier_steps = (0, step, stage, state, 0.0), step

    def _checksum(self) -> int:
        if self._subject not in _checksums:
            fields = (self._rules.verdicts[name].copy() for name in layouts.VERDICT.names or ())
            checksum = 0
            for array in (self._table.aliases, self._table.rewards, self._rules.events, *fields):
                checksum = zlib.crc32(array.data, checksum)
            _checksums[self._subject] = checksum
        return _checksums[self._subject]

    def _walk(self, episodes: Episodes, guide: Guide, rows: Rows) -> int:
        from fastelrl._kernels.stepping import loops

        return loops.walk(self._table, self._rules, episodes, self._random_state, guide, rows)

    def sample(self, policy: Floats, n_steps: int) -> Transitions:
        from fastelrl._kernels.stepping import loops

        if len(policy) > 1:
            return super().sample(policy, n_steps)
        setting = self._table, self._next(UNLIMITED), self._random_state
        rows, chunk = blank_rows(n_steps), steps_per_call(policy.shape[2])
        ready = np.empty(self._table.n_states, layouts.STEP)
        ready["action"] = -1
        for first in range(0, n_steps, chunk):
            loops.sample(*setting, policy, ready, rows.part(first, chunk))
        return Transitions.from_parts(*rows)

    def train(self, learning: Learning, share: bool) -> None:
        from fastelrl._kernels.stepping import loops

        _, n_tables, _, n_actions = learning.tables.shape
        kernel = loops.trainer(n_actions, self._table.certain, share, learning.has_decay)
        if self.steps == 0:
            learning.restrict(self.available)
        chunk = steps_per_call(n_actions * (n_tables if share else 1))
        episodes = self._next(len(learning.alpha))
        setting = self._table, self._rules, episodes, self._random_state, learning
        while self.steps_left and self.episode < episodes.count:
            n_steps = min(chunk, self.steps_left)
            self.steps += n_steps - kernel(*setting, n_steps)


def _tabulate(mdp: "MDP") -> tuple[Table, Rules, int | None]:
    """The sampler's table, the rules of having no task, and the start if there is only one."""
    from fastelrl._kernels.stepping.drawing import fill_aliases

    outcomes, first_states = mdp.outcomes, np.flatnonzero(mdp.initial)
    n_outcomes = len(outcomes.probability)
    aliases = np.zeros(n_outcomes + len(first_states), layouts.ALIAS)
    arrivals = np.where(outcomes.ends, ~outcomes.next_state, outcomes.next_state)
    unlisted = outcomes.next_state == ELSEWHERE
    arrivals[unlisted] = layouts.UNLISTED
    aliases["arrival"][:n_outcomes], aliases["arrival"][n_outcomes:] = arrivals, first_states
    starts = np.append(outcomes.starts, np.int32(len(aliases)))
    chances = np.concatenate([outcomes.probability, mdp.initial[first_states]])
    fill_aliases(starts, chances, aliases, np.empty(np.diff(starts).max(), np.int32))
    certain = n_outcomes == mdp.rewards.size and not mdp.reward_noise and not unlisted.any()
    rewards = checks.frozen(outcomes.reward.view())
    table = Table(starts, aliases, rewards, mdp.n_states, certain, float(mdp.reward_noise))
    no_rules = Rules(np.zeros(n_outcomes, np.int32), np.zeros((1, 1), layouts.VERDICT), True)
    return table, no_rules, int(first_states[0]) if len(first_states) == 1 else None
