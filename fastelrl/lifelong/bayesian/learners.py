"""Bayesian MB-ELRL, and the same model without factors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.lifelong.bayesian.constants import LEAST_NOVELTY
from fastelrl.lifelong.bayesian.hierarchical import Hierarchical
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.mbelrl import Codes
from fastelrl.mdp.counts import StateSize
from fastelrl.mdp.model import MDP
from fastelrl.tasks import Task

MAX_RANK = 64


class EmpiricalBayes(Hierarchical):
    """Shrinks each task towards the tasks' mean, as far as the data show them to be alike.

    It is `BayesianMBELRL` with no factors. See that for `confidence`, and `Learner` for the other
    arguments and methods.
    """


class BayesianMBELRL(Hierarchical):
    """MB-ELRL with nothing to tune: it learns its rank, the noise, and how much to share.

    Logits and rewards are sums of effects. A task's are the tasks' mean, plus a shared basis times
    its code, plus departures of its own. So a model tends to the task's own frequencies and mean
    rewards as its rows grow.

    Args:
        max_rank: The most factors to use, from 0 to 64. Transitions and rewards share them.
        confidence: `policy` gives the plan whose gain over the logged practice has the best lower
            bound, at this confidence. With None, or `untried="allow"`, it is the model's optimum.

    See `Learner` for the other arguments and methods.
    """

    has_posterior = True

    def __init__(
        self,
        n_states: StateSize,
        n_actions: int,
        *,
        max_rank: int = 8,
        confidence: float | None = 0.95,
        gamma: float = 0.95,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        untried: str = "avoid",
    ) -> None:
        self._max_rank = checks.whole_number("max_rank", max_rank, 0, MAX_RANK)
        super().__init__(
            n_states,
            n_actions,
            gamma=gamma,
            initial=initial,
            available=available,
            untried=untried,
            confidence=confidence,
        )

    @property
    def rank(self) -> int:
        """The number of factors that the data support."""
        return len(self.codes(None).transition) - 1

    @property
    def transition_basis(self) -> Floats:
        """(S*A*O, 1 + rank): the chance of each outcome at code 0, then its slope by each factor.

        A pair's O outcomes are the states and, in episodic data, ending.
        """
        with self._lock:
            store = self._store
            n_numbers = float(store.n_pairs) * store.n_outcomes * (1 + self.rank)
            checks.require_memory(32 * n_numbers, "transition_basis")
            models = self._near_code_0()
            tables = [np.column_stack([each.dynamics.to_dense(), each.ending]) for each in models]
            return _linearised([table[:, : store.n_outcomes].ravel() for table in tables])

    @property
    def reward_basis(self) -> Floats:
        """(S*A, 1 + rank): each pair's mean reward at code 0, then its slope by each factor."""
        with self._lock:
            return _linearised([each.rewards for each in self._near_code_0()])

    def codes(self, task: Task | None) -> Codes:
        """The task's weights on the columns of either basis: 1, then its code's posterior mean."""
        with self._lock:
            posterior = self._posterior(self._known(task), self._settled)
            code = np.ones(1) if posterior is None else posterior.code
            return Codes(code.copy(), code.copy())

    def sample_model(self, task: Task | None, rng: Seed = None) -> MDP:
        """An `MDP` drawn from the task's posterior; with None, from that of a task not yet seen.

        It offers every available action, tried or not, and can reach states that no task has.
        """
        rng = np.random.default_rng(rng)
        with self._lock:
            task, store = self._known(task), self._store
            if posterior := self._posterior(task):
                elsewhere = rng.beta(LEAST_NOVELTY, np.maximum(store.slots.visits, LEAST_NOVELTY))
                drawn = posterior.draw(rng, elsewhere, store.episodic)
                if not np.ptp(drawn.rewards):  # what nobody has tried may still pay otherwise
                    untried = store.slots.visits == 0
                    drawn.rewards[untried] += rng.standard_normal(untried.sum())
            else:
                drawn = self._without_rows(rng.standard_normal(store.n_pairs))
            return self._build_model(drawn, task, untried="allow")

    def _near_code_0(self) -> list[Estimate]:
        """The model at code 0, and then a small step along each factor."""
        posterior = self._posterior(None, self._settled)
        if posterior is None:
            return [self._without_rows(0.0)]
        codes = _NUDGE * np.eye(len(posterior.code))
        codes[:, 0] = 1
        return [posterior.with_code(code) for code in codes]

    def _settings(self) -> dict[str, Any]:
        return {"max_rank": self._max_rank, **super()._settings()}


_NUDGE = 1e-6


def _linearised(values: list[Floats]) -> Floats:
    return np.column_stack([values[0], *((each - values[0]) / _NUDGE for each in values[1:])])
