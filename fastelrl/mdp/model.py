"""A finite Markov decision process."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from fastelrl import checks
from fastelrl._kernels.arrays import freeze
from fastelrl._kernels.model import Matrix, Model
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.mdp import building, gym, sampling, search
from fastelrl.mdp.compact import build, row_table, tabulate
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.pairs import feasible_pairs, listed_pairs, masked_rewards, no_action, read_indices
from fastelrl.mdp.transitions import Transitions


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MDP:
    """A finite MDP. It checks and copies its input, and cannot be changed afterwards.

    It keeps only the available actions, and each distinct row of the transitions once.

    Args:
        transitions: (S, A, S), or (S*A, S) with row `s*A + a`, which may be SciPy sparse.
            Rows within 1e-5 of a distribution are renormalised in float64.
        rewards: (S, A), (S,), or one for each transition, shaped like `transitions`. A reward of
            -inf makes its action unavailable.
        gamma: The discount, from 0 to 1.
        initial: (S,) start distribution; uniform by default.
        terminal: (S,) bool. Entering such a state ends the episode, and its own value is 0.
        ending: (S, A) chance that the step ends the episode. A row and its ending sum to 1.
        available: (S, A) bool. Rows of unavailable actions and terminal states may hold anything.
        reward_noise: Standard deviation of normal noise that is added to sampled rewards.

    Attributes:
        n_states, n_actions, gamma, initial, available, reward_noise: As given.
        rewards: (S, A) expected rewards.
        ending: (S, A) chance of ending, which includes that of entering a terminal state.
        states, actions: The labels of a model that `from_function` made; otherwise None.
    """

    n_states: int
    n_actions: int
    gamma: float
    reward_noise: float
    compact: Model  # what the planner reads
    _list_outcomes: Callable[[], Outcomes]
    states: tuple[Hashable, ...] | None = None
    actions: tuple[Hashable, ...] | None = None
    _masked_rewards: Floats | None = None

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        gamma: float,
        *,
        initial: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        ending: ArrayLike | None = None,
        available: ArrayLike | None = None,
        reward_noise: float = 0.0,
    ) -> None:
        rows, shape = building.read_transitions(transitions)
        self._read_tables(
            rows, False, shape, rewards, gamma, initial, terminal, ending, available, reward_noise
        )

    @classmethod
    def from_actions(
        cls,
        matrices: Any,
        rewards: Any,
        gamma: float,
        *,
        initial: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        ending: ArrayLike | None = None,
        available: ArrayLike | None = None,
        reward_noise: float = 0.0,
    ) -> Self:
        """The model with an (S, S) matrix for each action. Other arguments are as in `MDP`.

        Args:
            matrices: An (A, S, S) array, or a list of matrices, dense or sparse.
            rewards: (S, A), (S,), or one for each transition, laid out like `matrices`.
        """
        rows, shape = building.read_actions("matrices", matrices)
        rewards = building.by_state(rewards, shape)
        mdp = cls.__new__(cls)
        mdp._read_tables(
            rows, True, shape, rewards, gamma, initial, terminal, ending, available, reward_noise
        )
        return mdp

    @classmethod
    def from_pairs(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        transitions: Any,
        rewards: ArrayLike,
        gamma: float,
        *,
        n_actions: int | None = None,
        initial: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        ending: ArrayLike | None = None,
        reward_noise: float = 0.0,
    ) -> Self:
        """The model with only these L state-action pairs. Other arguments are as in `MDP`.

        Args:
            states, actions: (L,) integers, in any order. A terminal state needs no pair.
            transitions: (L, S), dense or sparse.
            rewards, ending: (L,).
            n_actions: By default, one more than the highest action.
        """
        rows = building.read_matrix("transitions", transitions)
        if rows.ndim != 2 or 0 in rows.shape:
            raise ValueError(f"transitions must be (L, S), a row for each pair, not {rows.shape}")
        size = rows.shape[:1]
        states, actions, shape = read_indices(states, actions, size[0], rows.shape[1], n_actions)
        rewards = checks.float_array("rewards", rewards, size, finite=False)
        stops = None if terminal is None else checks.flag_array("terminal", terminal, shape[:1])
        pairs = listed_pairs(states, actions, rewards, shape, stops)
        del states  # our copy, which lowers the peak memory
        chances, mdp = building.read_ending(ending, size), cls.__new__(cls)
        mdp._set_scalars_and_start(shape, gamma, initial, reward_noise)
        mdp.__dict__["compact"], mdp.__dict__["_list_outcomes"] = build(
            "transitions", rows, chances, pairs, shape[1], mdp.gamma, stops
        )
        return mdp

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float, bool]]],
        start: Any,
        actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]],
        gamma: float,
        *,
        max_states: int = 2_000_000,
    ) -> Self:
        """The model of all the states that can be reached from `start`.

        States and actions are any hashable values. They are numbered in the order in which they
        are found, and listed in `mdp.states` and `mdp.actions`.

        Args:
            outcomes: `outcomes(state, action)` yields `(chance, next_state, reward, terminated)`.
                It is not called for a state that only terminated steps enter.
            start: A state, or a dict from states to their chances.
            actions: A list, or a function from a state to a list. A state with none is terminal.
            max_states: A search that finds more is refused, since it may never end.
        """
        gamma = checks.real_number("gamma", gamma, 0, 1)
        found = search.search(
            outcomes, start, actions, checks.whole_number("max_states", max_states)
        )
        transitions, rewards, ending = found.outcomes.to_matrices(len(found.states))
        mdp = cls.from_pairs(
            *(found.pair_states, found.pair_actions, transitions, rewards, gamma),
            n_actions=len(found.actions),
            initial=found.initial,
            terminal=found.terminal,
            ending=ending,
        )
        mdp.__dict__.update(
            states=found.states, actions=found.actions, _list_outcomes=found.of_every_pair
        )
        return mdp

    def _read_tables(
        self,
        rows: Any,
        by_action: bool,
        shape: tuple[int, int],
        rewards: Any,
        gamma: float,
        initial: ArrayLike | None,
        terminal: ArrayLike | None,
        ending: ArrayLike | None,
        available: ArrayLike | None,
        reward_noise: float,
    ) -> None:
        """From a row for every state and action: row `a*S + s` if `by_action`, or `s*A + a`."""
        checks.whole_number("n_states * n_actions", shape[0] * shape[1])
        expected, by_transition = building.read_rewards(rewards, shape)
        stops = None if terminal is None else checks.flag_array("terminal", terminal, shape[:1])
        chances = building.read_ending(ending, shape)
        allowed = None if available is None else checks.flag_array("available", available, shape)
        pairs = feasible_pairs(expected, allowed, stops)
        if by_action:
            states, actions = np.divmod(pairs[3], shape[1])
            pairs[3][:] = np.where(states < 0, -1, actions * shape[0] + states)
        if chances is not None:
            chances = chances.ravel("F" if by_action else "C")
        name = "matrices" if by_action else "transitions"
        self._set_scalars_and_start(shape, gamma, initial, reward_noise)
        self.__dict__["compact"], self.__dict__["_list_outcomes"] = build(
            name, rows, chances, pairs, shape[1], self.gamma, stops, by_transition
        )
        if allowed is not None:
            self.__dict__["_masked_rewards"] = masked_rewards(expected, allowed)

    def _set_scalars_and_start(
        self, shape: tuple[int, int], gamma: float, initial: ArrayLike | None, reward_noise: float
    ) -> None:
        fields = self.__dict__
        fields["gamma"] = checks.real_number("gamma", gamma, 0, 1)
        fields["reward_noise"] = checks.real_number("reward_noise", reward_noise, 0)
        fields["n_states"], fields["n_actions"] = shape
        if initial is not None:
            fields["initial"] = checks.frozen(checks.distribution("initial", initial, shape[0]))

    @classmethod
    def from_parts(
        cls,
        dynamics: Dynamics,
        rewards: Floats,
        gamma: float,
        *,
        initial: Floats | None = None,
        ending: Floats | None = None,
        available: Flags | None = None,
        reward_noise: float = 0.0,
    ) -> Self:
        """Internal. Takes over, unchecked, C-ordered arrays that the package made."""
        chances = np.zeros(rewards.shape) if ending is None else ending
        freeze(initial, rewards, chances, available)
        mdp = cls.__new__(cls)
        fields = mdp.__dict__
        fields["n_states"], fields["n_actions"] = rewards.shape
        fields["gamma"], fields["dynamics"], fields["ending"] = gamma, dynamics, chances
        fields["rewards"], fields["reward_noise"] = rewards, reward_noise
        fields["_list_outcomes"] = partial(Outcomes.of_model, dynamics, rewards, chances)
        if initial is not None:
            fields["initial"] = initial
        if available is not None:
            fields["available"], rewards = available, np.where(available, rewards, -np.inf)
        matrix = Matrix(
            *(dynamics.data, dynamics.indptr, dynamics.indices, dynamics.spread),
            None if ending is None else ending.ravel(),
        )
        fields["compact"] = Model(matrix, rewards.ravel(), gamma, rewards.shape[1])
        return mdp

    # These have an entry for every state and action, so they are made only when they are read.

    @cached_property
    def initial(self) -> Floats:
        return checks.frozen(np.full(self.n_states, 1 / self.n_states))

    @cached_property
    def available(self) -> Flags:
        return checks.frozen(tabulate(self.compact, self.compact.rewards > -np.inf, False))

    @cached_property
    def rewards(self) -> Floats:
        if self._masked_rewards is None:
            return self.choice_rewards
        return checks.frozen(np.where(self.available, self.choice_rewards, self._masked_rewards))

    @cached_property
    def choice_rewards(self) -> Floats:
        """Internal. -inf where unavailable, so that a plain maximum honours the mask."""
        return checks.frozen(tabulate(self.compact, self.compact.rewards, -np.inf))

    @cached_property
    def ending(self) -> Floats:
        rows, chances = row_table(self.compact), self.compact.matrix.ending
        table = (rows < 0).astype(float) if chances is None else np.append(chances, 1)[rows]
        return checks.frozen(table.reshape(self.n_states, self.n_actions))

    @cached_property
    def dynamics(self) -> Dynamics:
        """Internal. The rows of unavailable actions are empty."""
        rows = Dynamics(self.n_states, *self.compact.matrix[:3])
        if self.compact.rows is None and self.compact.first is None:
            return rows
        return rows.take(row_table(self.compact))

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float) -> Self:
        """The model in a Gymnasium environment's table, `env.unwrapped.P`.

        Each transition keeps its own reward and its own `terminated` flag. An environment that
        has no table, or that departs from it, is refused. The start distribution is its
        `initial_state_distrib`, or uniform if it has none.
        """
        outcomes, n_actions, initial = gym.read_table(env)
        transitions, rewards, ending = outcomes.to_matrices((len(outcomes.starts) - 1) // n_actions)
        rewards, ending = rewards.reshape(-1, n_actions), ending.reshape(-1, n_actions)
        mdp = cls(transitions, rewards, gamma, initial=initial, ending=ending)
        mdp.__dict__["outcomes"] = outcomes
        return mdp

    @cached_property
    def outcomes(self) -> Outcomes:
        """Internal. What each action can lead to, for stepping."""
        return self._list_outcomes()

    def to_dense(self) -> tuple[Floats, Floats]:
        """New (S, A, S) transitions and (S, A) expected rewards.

        A row sums to the chance of carrying on, so `V = max(R + gamma P V)` over the available
        actions. One that was given as unavailable has an empty row and a reward of -inf. With
        `ending`, they build the same model again.
        """
        shape = (self.n_states, self.n_actions, self.n_states)
        return self.dynamics.to_dense().reshape(shape), self._exported_rewards()

    def to_sparse(self) -> tuple[csr_array, Floats]:
        """As `to_dense`, with the transitions as a sparse (S*A, S) array."""
        return self.dynamics.to_sparse(), self._exported_rewards()

    def _exported_rewards(self) -> Floats:
        return (self.rewards if self.compact.first is None else self.choice_rewards).copy()

    def sample(
        self,
        n_steps: int,
        policy: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        rng: Seed = None,
    ) -> Transitions:
        """Walks `n_steps` steps, and starts again from `initial` whenever an episode ends.

        Args:
            policy: (S,) actions or (S, A) probabilities; by default, uniform over those available.
            horizon: Also starts again after this many steps. That does not count as `terminated`.
        """
        return sampling.sample(self, n_steps, policy, horizon, rng)

    def __repr__(self) -> str:
        return f"MDP(n_states={self.n_states}, n_actions={self.n_actions}, gamma={self.gamma})"


def require_an_action(available: Flags) -> None:
    stuck = ~available.any(axis=1)
    if stuck.any():
        raise no_action(stuck.argmax())
