"""Bayesian MB-ELRL, and the same model without factors."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.atomic import Step
from fastelrl.checks import Floats, Seed
from fastelrl.lifelong.bayesian.assessment import (
    FLATTERY_ERROR,
    Assessment,
    bounded_plan,
    flattery,
    logged_behaviour,
    misfit,
    summarise,
    worth,
)
from fastelrl.lifelong.bayesian.checkpoint import Checkpoint, Progress
from fastelrl.lifelong.bayesian.posterior import Ignorance, Posterior
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.learner import Learner
from fastelrl.lifelong.ledger import NO_CELLS
from fastelrl.lifelong.mbelrl import Codes
from fastelrl.mdp.counts import Cells
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.storage import State
from fastelrl.tasks import Task

MAX_RANK = 64
N_JOLTS = 20


class _Hierarchical(Learner):
    """Takes what the tasks share as the prior of each one."""

    _max_rank = 0

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        *,
        gamma: float = 0.95,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        untried: str = "avoid",
    ) -> None:
        super().__init__(
            n_states, n_actions, gamma=gamma, initial=initial, available=available, untried=untried
        )
        self._progress = Progress()
        self._latest: Task | None = None
        self._online = self._settled = self._mark({}, self._progress)

    def _mark(self, cells: dict[Task, Cells], progress: Progress) -> Checkpoint:
        size = self.n_states, self.n_actions
        return Checkpoint(cells, progress, *size, self._max_rank, self._coding.states)

    def _prepare(self, task: Task, cells: Cells, replace: bool) -> list[Step]:
        ledger, online, settled = self._ledger, self._online, self._settled
        old = ledger.cells.get(task, NO_CELLS)
        progress = self._progress.after(old, cells, ledger.slots.n_slots)
        void = (replace and settled.has_rows_of(task)) or settled.n_actions != ledger.n_actions
        if void or progress.passes(online.online_limits):
            online = settled = self._mark({**ledger.cells, task: cells}, progress)
        elif progress.passes(settled.settled_limits):
            settled = self._mark({**ledger.cells, task: cells}, progress)
        changes = {"_progress": progress, "_latest": task, "_online": online, "_settled": settled}
        return [partial(vars(self).update, changes)]

    def _finish_fit(self) -> None:
        self._online = self._settled = self._mark(dict(self._ledger.cells), self._progress)

    def _posterior(
        self, task: Task | None, checkpoint: Checkpoint | None = None
    ) -> Posterior | Ignorance:
        if checkpoint is None:
            checkpoint = self._online if task is None or task == self._latest else self._settled
        cells = NO_CELLS if task is None else self._ledger.cells[task]
        basis = checkpoint.basis
        return Ignorance(self._ledger) if basis is None else Posterior(basis, self._ledger, cells)

    def _estimate(self, task: Task | None) -> Estimate:
        return self._posterior(task).mean(self._ledger.episodic)

    def _estimate_for_scoring(self, task: Task | None, episodic: bool) -> Estimate:
        return self._posterior(task).mean(episodic, scoring=True)

    def _learned_state(self) -> State:
        distinct = dict.fromkeys([self._online, self._settled])
        return {
            "progress": self._progress,
            "latest": self._latest,
            "checkpoints": [checkpoint.state(self._ledger) for checkpoint in distinct],
        }

    def _restore_learned(self, state: State) -> None:
        saved = [
            Checkpoint.restore(s, self._ledger, self._max_rank, self._coding.states)
            for s in state["checkpoints"]
        ]
        self._online, self._settled = saved[0], saved[-1]
        self._progress, self._latest = Progress(*map(float, state["progress"])), state["latest"]


class EmpiricalBayes(_Hierarchical):
    """Shrinks each task towards the tasks' mean, as far as the data show them to be alike.

    It is `BayesianMBELRL` with no factors: noise and variety are learned for each pair, and rewards
    may depend on the next state. See `Learner` for the arguments and methods.
    """


class BayesianMBELRL(_Hierarchical):
    """MB-ELRL with nothing to tune: it learns its rank, the noise, and how much to share.

    A task is the tasks' mean, plus a shared basis times the task's code, plus a departure of its
    own. So a model tends to the task's own frequencies and mean rewards as its rows grow.

    Args:
        max_rank: The most factors to use, from 0 to 64. Transitions and rewards share them.

    See `Learner` for the other arguments and methods.
    """

    def __init__(self, n_states: int, n_actions: int, *, max_rank: int = 8, **options: Any) -> None:
        self._max_rank = checks.whole_number("max_rank", max_rank, 0, MAX_RANK)
        super().__init__(n_states, n_actions, **options)

    @property
    def rank(self) -> int:
        """The number of factors that the data support."""
        return len(self.codes(None).transition) - 1

    @property
    def transition_basis(self) -> Floats:
        """(S*A*O, 1 + rank): the mean chance of each outcome, then each factor's effect on it.

        A pair's O outcomes are the states and, in episodic data, ending.
        """
        with self._lock:
            basis, ledger = self._settled.basis, self._ledger
            shape = ledger.n_pairs, ledger.n_outcomes, 1 + self.rank
            checks.require_memory(8.0 * np.prod(shape, dtype=float), "transition_basis")
            columns = np.zeros(shape)
            if basis is not None:
                columns[basis.reach.pair_of_slot, basis.reach.outcome] = basis.transition_columns()
            return columns.reshape(-1, shape[2])

    @property
    def reward_basis(self) -> Floats:
        """(S*A, 1 + rank): each pair's mean reward, then each factor's effect on it.

        What a factor earns by changing the next state is not counted.
        """
        with self._lock:
            basis, columns = self._settled.basis, np.zeros((self._ledger.n_pairs, 1 + self.rank))
            if basis is not None:
                columns[basis.reach.pair] = basis.reward_columns()
            return columns

    def codes(self, task: Task | None) -> Codes:
        """The task's weights on the columns of either basis: 1, then its code's posterior mean."""
        with self._lock:
            z = np.append(1.0, self._posterior(self._known(task), self._settled).code)
            return Codes(z, z.copy())

    def sample_model(self, task: Task | None, rng: Seed = None) -> MDP:
        """An `MDP` drawn from the task's posterior; with None, from that of a task not yet seen.

        It offers every available action, tried or not, and can reach states that no task has.
        """
        rng = np.random.default_rng(rng)
        with self._lock:
            task = self._known(task)
            drawn = self._posterior(task).draw(rng, exploring=True)
            return self._build_model(drawn, task, untried="allow")

    def assess(
        self,
        task: Task | None,
        policy: ArrayLike | None = None,
        *,
        baseline: ArrayLike | None = None,
        rng: Seed = None,
        n_draws: int = 200,
    ) -> Assessment:
        """What a policy is worth in the task, with a 90% interval, and whether it beats a baseline.

        A plan's value in its own model flatters it, so this evaluates it in posterior draws, takes
        off what planning gained from noise, and checks the result against the task's own rows. It
        allows for too few rows, and not for confounding or for a task that changes over time.
        At gamma = 1, a draw in which the policy never ends counts about a million steps.

        Args:
            policy: (S,) actions or (S, A) probabilities; by default `policy(task)`.
            baseline: Likewise; by default, the frequencies of the actions in the task's rows.
            n_draws: The number of models drawn.
        """
        rng, n_draws = np.random.default_rng(rng), checks.whole_number("n_draws", n_draws, 20)
        if not self.has_rewards:
            raise ValueError("assess needs rewards, and the rows had none: add a reward column")
        with self._lock:
            task = self._known(task)
            mean = self.model(task, untried="allow")
            chosen = action_probabilities(mean, self.policy(task) if policy is None else policy)
            if baseline is None:
                rival = logged_behaviour(self.visits(task), mean.available)
            else:
                try:
                    rival = action_probabilities(mean, baseline)
                except ValueError as error:
                    raise ValueError(f"baseline: {error}") from None
            return summarise(*self._draw_values(task, mean, [chosen, rival], rng, n_draws).T)

    def _draw_values(
        self, task: Task | None, mean: MDP, policies: list[Floats], rng: Generator, n_draws: int
    ) -> Floats:
        """(draws, policies) values in posterior draws, plus `misfit` and less `flattery`."""
        posterior, plan = self._posterior(task), self.policy(task)
        build = partial(self._build_model, task=task, untried="allow")
        drawn = (build(posterior.draw(rng, exploring=False)) for _ in range(n_draws))
        values = np.array([[worth(model, policy) for policy in policies] for model in drawn])

        cells = self._ledger.cells.get(task, NO_CELLS)  # type: ignore[arg-type]
        shift, error = np.transpose([misfit(mean, policy, cells) for policy in policies])
        values += shift + error * rng.standard_normal((n_draws, 1))

        doubts = rng.normal(1, FLATTERY_ERROR, (n_draws, 1))
        for first in range(N_JOLTS):
            jolted = posterior.jolt(rng)
            trial = build(jolted), bounded_plan(self._build_model(jolted, task))
            gains = [flattery(mean, policy, plan, *trial) for policy in policies]
            values[first::N_JOLTS] -= doubts[first::N_JOLTS] * gains
        return values

    def _settings(self) -> dict[str, Any]:
        return {"max_rank": self._max_rank}
