"""Algorithm 1 of Lee, Lee, Choi, Jang and Kim, "A Study on Application of Efficient Lifelong
Learning Algorithm to Model-based Reinforcement Learning".

It fits two ELLA models: a task's transitions are `softmax(L_p s_p)`, and its rewards
`L_r s_r`.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels import mbelrl as kernels
from fastelrl._kernels.cells import has_ending
from fastelrl._kernels.system import System
from fastelrl._kernels.terms import Terms
from fastelrl.atomic import Step
from fastelrl.checks import Floats
from fastelrl.ella.basis import MAX_RANK, SharedBasis, Sparsity
from fastelrl.lifelong.estimate import Estimate
from fastelrl.lifelong.intake import Experience
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import Cells, Counts, StateSize, check_cells
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.storage import State
from fastelrl.tasks import Task

Penalty: TypeAlias = float | tuple[float | None, float | None] | None

# Fixed penalties fail when rewards are small or states many, so these scale with the data.
SPARSITY_SHARE = 1e-4
BASIS_PENALTY_TIMES_PAIRS = 1e-4

# Indices into each (transition, reward) setting.
_TRANSITIONS, _REWARDS = 0, 1


class Codes(NamedTuple):
    """A task's weights on the columns of the two bases."""

    transition: Floats
    reward: Floats


class TransitionTerms(NamedTuple):
    """theta, (S*A*O,), and the blocks of D, (S*A, O, O), for O outcomes."""

    theta: Floats
    curvature: Floats


class MBELRL(Learner):
    """MB-ELRL as published. See `Learner` for the other arguments and the methods.

    It is an online algorithm: results depend on the order of the tasks, also in `fit`.

    Args:
        transition_rank, reward_rank: Columns in each basis. No one value suits all problems.
        sparsity: The Lasso penalty on codes; by default `1e-4 * theta' D theta` for each task.
        basis_penalty: The ridge on the bases; by default `1e-4 / (S * A)`. Either penalty may be
            a number or a (transition, reward) pair, used as it stands in the paper's objective.
        prior_count: Rows added to each visited pair, shared evenly among its outcomes.
    """

    def __init__(
        self,
        n_states: StateSize,
        n_actions: int,
        *,
        transition_rank: int,
        reward_rank: int,
        sparsity: Penalty = None,
        basis_penalty: Penalty = None,
        prior_count: float = 0.5,
        gamma: float = 0.95,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        untried: str = "avoid",
    ) -> None:
        super().__init__(
            n_states, n_actions, gamma=gamma, initial=initial, available=available, untried=untried
        )
        self._ranks = (
            checks.whole_number("transition_rank", transition_rank, maximum=MAX_RANK),
            checks.whole_number("reward_rank", reward_rank, maximum=MAX_RANK),
        )
        self._sparsity = _two_penalties("sparsity", sparsity, positive=False)
        self._basis_penalty = _two_penalties("basis_penalty", basis_penalty, positive=True)
        self._prior_count = _check_prior(prior_count)
        self._transitions = self._empty_basis(_TRANSITIONS)
        self._rewards = self._empty_basis(_REWARDS)

    @property
    def transition_basis(self) -> Floats:
        """L_p, (S*A*O, rank). A pair's O outcomes are the states and, in episodic data, ending."""
        with self._lock:
            system, store = self._transitions.system, self._store
            shape = store.n_pairs, store.n_outcomes, system.rank
            checks.require_memory(8.0 * np.prod(shape, dtype=float), "transition_basis")
            stored, sizes = system.basis(), system.sizes()
            first, visited = np.cumsum(sizes) - sizes, sizes > 0
            lumped = store.n_outcomes + 1 - sizes[visited]
            basis = np.zeros(shape)
            basis[visited] = (stored[first[visited]] / np.sqrt(lumped)[:, None])[:, None]
            cells, place = store.slots.cells(), store.slots.positions() + 1
            own = place < sizes[cells["pair"]]
            pair, outcome = cells["pair"][own], cells["outcome"][own]
            basis[pair, outcome] = stored[first[pair] + place[own]]
            return basis.reshape(-1, system.rank)

    @property
    def reward_basis(self) -> Floats:
        """L_r, (S*A, rank)."""
        with self._lock:
            system = self._rewards.system
            basis = np.zeros((system.n_blocks, system.rank))
            basis[system.sizes() > 0] = system.basis()
            return basis

    def codes(self, task: Task | None) -> Codes:
        """The task's (transition, reward) codes; with None, their means over the tasks."""
        with self._lock:
            task = self._known(task)
            return Codes(self._transitions.code(task), self._rewards.code(task))

    def _prepare(
        self, task: Task, cells: Cells, batch: Cells, experience: Experience, replace: bool
    ) -> list[Step]:
        system, old = self._transitions.system, self._store.cells.get(task)
        terms = self._transition_terms(system, cells)
        old_terms = None if old is None else self._transition_terms(system, old)
        old_rewards = None if old is None else kernels.reward_terms(old)
        return [
            *self._transitions.prepare(task, terms, old_terms),
            *self._rewards.prepare(task, kernels.reward_terms(cells), old_rewards),
        ]

    def _transition_terms(self, system: System, cells: Cells) -> Terms:
        slots, n_outcomes = self._store.slots, self._store.n_outcomes
        slot_of_cell = slots.reserve(cells)
        needed = kernels.bytes_needed(system, slots, cells, n_outcomes)
        checks.require_memory(needed, "MBELRL, with so many successors to a pair,")
        kernels.make_room(system, slots, cells, n_outcomes)
        return kernels.transition_terms(
            system, slots, cells, slot_of_cell, n_outcomes, self._prior_count
        )

    def _tidy(self) -> None:
        if self._transitions.system.needs_resumming or self._rewards.system.needs_resumming:
            self._rebuild()

    def _rebuild(self) -> None:
        cells, system = self._store.cells, self._empty_basis(_TRANSITIONS).system
        transitions = self._transitions.summed_into(
            system, lambda task: self._transition_terms(system, cells[task])
        )
        rewards = self._rewards.summed_into(
            self._empty_basis(_REWARDS).system, lambda task: kernels.reward_terms(cells[task])
        )
        vars(self).update(_transitions=transitions, _rewards=rewards)

    def _empty_basis(self, which: int) -> SharedBasis:
        n_pairs, sparsity = self._store.n_pairs, self._sparsity[which]
        penalty = self._basis_penalty[which] or BASIS_PENALTY_TIMES_PAIRS / n_pairs
        return SharedBasis(
            System(n_pairs, self._ranks[which], penalty),
            Sparsity(SPARSITY_SHARE, relative=True) if sparsity is None else Sparsity(sparsity),
        )

    def _estimate(self, task: Task | None) -> Estimate:
        store = self._store
        data, indptr, indices, spread, ending = kernels.predict_transitions(
            self._transitions.system,
            store.slots,
            self._transitions.code(task),
            store.n_states,
            store.n_outcomes,
        )
        rewards = kernels.predict_rewards(self._rewards.system, self._rewards.code(task))
        return Estimate(Dynamics(store.n_states, data, indptr, indices, spread), rewards, ending)

    def _settings(self) -> dict[str, Any]:
        return {
            "transition_rank": self._ranks[_TRANSITIONS],
            "reward_rank": self._ranks[_REWARDS],
            "sparsity": self._sparsity,
            "basis_penalty": self._basis_penalty,
            "prior_count": self._prior_count,
        }

    def _learned_state(self) -> State:
        return {"transitions": self._transitions.state(), "rewards": self._rewards.state()}

    def _restore_learned(self, state: State) -> None:
        self._transitions = self._empty_basis(_TRANSITIONS)
        self._rewards = self._empty_basis(_REWARDS)
        self._transitions.restore(state["transitions"], self.tasks)
        self._rewards.restore(state["rewards"], self.tasks)
        if self._rewards.system.sizes().max() > 1:
            raise ValueError("its reward basis has more than one row for a pair")


def transition_terms(
    counts: Counts, prior_count: float = 0.5, *, episodic: bool | None = None
) -> TransitionTerms:
    """A task's centred log-probabilities and half the Hessian of its mean loss, for `ELLA`.

    With `p = (N + prior_count / O) / (n_sa + prior_count)`, theta is `log p` less its mean, and a
    pair's block is `n_sa / (2 n) * (diag(p) - p p')`. Both are zero at a pair never visited.

    Args:
        episodic: Whether ending is an outcome, after the S states. By default it is if the counts
            have an ending; set it so that all tasks of a stream have the same shape.
    """
    checks.instance_of("counts", counts, Counts)
    prior_count = _check_prior(prior_count)
    cells = check_cells(counts.cells, counts.n_states, counts.n_actions)
    has_endings = has_ending(cells)
    if has_endings and episodic is not None and not episodic:
        raise ValueError("episodic is False, but the counts have endings")
    n_pairs = counts.n_states * counts.n_actions
    n_outcomes = counts.n_states + bool(has_endings or episodic)
    checks.require_memory(8 * n_pairs * n_outcomes**2, "the dense blocks of D")
    theta, curvature = np.zeros((n_pairs, n_outcomes)), np.zeros((n_pairs, n_outcomes, n_outcomes))
    kernels.dense_terms(cells, prior_count, theta, curvature)
    return TransitionTerms(theta.ravel(), curvature)


def _check_prior(prior_count: float) -> float:
    return checks.real_number("prior_count", prior_count, 1e-100, positive=True)


def _two_penalties(name: str, penalty: Any, *, positive: bool) -> tuple[float | None, ...]:
    values = list(penalty) if np.ndim(penalty) else [penalty, penalty]
    if len(values) != 2:
        raise ValueError(f"{name} must be a number or a (transition, reward) pair, not {penalty!r}")
    return tuple(
        None if value is None else checks.real_number(name, value, 0, positive=positive)
        for value in values
    )
