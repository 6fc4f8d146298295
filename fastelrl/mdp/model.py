"""A finite Markov decision process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.arrays import freeze
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.mdp import building, gym, sampling
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MDP:
    """A finite MDP. It checks and copies its input, and cannot be changed afterwards.

    Args:
        transitions: An (S, A, S) array, or a SciPy sparse (S*A, S) matrix with row `s*A + a`.
            Rows within 1e-5 of a distribution are renormalised in float64.
        rewards: (S, A), or one for each transition, shaped like `transitions`. A reward of -inf
            makes its action unavailable.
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
    """

    n_states: int
    n_actions: int
    gamma: float
    rewards: Floats
    ending: Floats
    reward_noise: float
    dynamics: Dynamics
    choice_rewards: Floats  # -inf where unavailable, so that a plain maximum honours the mask
    _list_outcomes: Callable[[], Outcomes]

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
        gamma = checks.real_number("gamma", gamma, 0, 1)
        reward_noise = checks.real_number("reward_noise", reward_noise, 0)
        rows, shape = building.read_transitions(transitions)
        expected, per_transition = building.read_rewards(rewards, shape)
        if initial is not None:
            initial = checks.distribution("initial", initial, shape[0])
        stops = np.zeros(shape, bool)
        if terminal is not None:
            terminal = checks.flag_array("terminal", terminal, shape[:1])
            stops[terminal] = True
        allowed = np.ones(shape, bool)
        if available is not None:
            allowed = checks.flag_array("available", available, shape)
        if expected is None:
            allowed &= ~building.forbidden_rows(per_transition).reshape(shape)
        else:
            allowed &= expected != -np.inf

        chances = building.read_ending(ending, shape)
        dynamics, chances = building.normalised(rows, chances, allowed & ~stops, stops)
        paid = None
        if expected is None:
            paid, flat = building.rewards_of_entries(dynamics, per_transition)
            expected = flat.reshape(shape)
        expected[stops] = 0
        expected[~allowed & np.isnan(expected)] = -np.inf
        building.check_rewards(expected)
        allowed = (allowed & (expected != -np.inf)) | stops
        require_an_action(allowed)

        list_outcomes = partial(Outcomes.of_model, dynamics, expected, chances, paid, terminal)
        if terminal is not None:
            dynamics, entering = building.fold_terminal(dynamics, terminal)
            chances = np.minimum(chances + entering.reshape(shape), 1)
        self._fill(
            dynamics, expected, gamma, initial, chances, allowed, reward_noise, list_outcomes
        )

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
        list_outcomes: Callable[[], Outcomes] | None = None,
    ) -> Self:
        """Internal. Takes over, unchecked, C-ordered arrays that the package made."""
        ending = np.zeros(rewards.shape) if ending is None else ending
        list_outcomes = list_outcomes or partial(Outcomes.of_model, dynamics, rewards, ending)
        mdp = cls.__new__(cls)
        mdp._fill(dynamics, rewards, gamma, initial, ending, available, reward_noise, list_outcomes)
        return mdp

    def _fill(
        self,
        dynamics: Dynamics,
        rewards: Floats,
        gamma: float,
        initial: Floats | None,
        ending: Floats,
        available: Flags | None,
        reward_noise: float,
        list_outcomes: Callable[[], Outcomes],
    ) -> None:
        choice_rewards = rewards if available is None else np.where(available, rewards, -np.inf)
        freeze(initial, rewards, ending, available, choice_rewards)
        fields = self.__dict__
        fields["n_states"], fields["n_actions"] = rewards.shape
        fields["gamma"], fields["dynamics"], fields["ending"] = gamma, dynamics, ending
        fields["rewards"], fields["choice_rewards"] = rewards, choice_rewards
        fields["reward_noise"], fields["_list_outcomes"] = reward_noise, list_outcomes
        if initial is not None:
            fields["initial"] = initial
        if available is not None:
            fields["available"] = available

    # These defaults wait until they are read: making them takes as long as a tiny solve.

    @cached_property
    def initial(self) -> Floats:
        return checks.frozen(np.full(self.n_states, 1 / self.n_states))

    @cached_property
    def available(self) -> Flags:
        return checks.frozen(np.ones(self.rewards.shape, bool))

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float) -> Self:
        """The model in a Gymnasium environment's table, `env.unwrapped.P`.

        Each transition keeps its own reward and its own `terminated` flag. An environment that
        has no table, or that departs from it, is refused. The start distribution is its
        `initial_state_distrib`, or uniform if it has none.
        """
        outcomes, n_actions, initial = gym.read_table(env)
        transitions, rewards, ending = outcomes.to_matrices(n_actions)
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
        actions. With `ending`, they build the same model again.
        """
        shape = (self.n_states, self.n_actions, self.n_states)
        return self.dynamics.to_dense().reshape(shape), self.rewards.copy()

    def to_sparse(self) -> tuple["csr_array", Floats]:
        """As `to_dense`, with the transitions as a sparse (S*A, S) array."""
        return self.dynamics.to_sparse(), self.rewards.copy()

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
        raise ValueError(
            f"state {stuck.argmax()} has no available action: see `available` and any rewards of "
            "-inf, or mark the state terminal"
        )
