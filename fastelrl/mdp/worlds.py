"""One interface to whatever can be stepped: an MDP or a Gymnasium environment."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastelrl import checks
from fastelrl.checks import Flags
from fastelrl.mdp import gym
from fastelrl.mdp.live import LiveRun
from fastelrl.mdp.model import MDP
from fastelrl.mdp.runs import Budget, Referee, Run, TableRun


@dataclass(frozen=True, eq=False)
class World:
    """The kernels step an MDP. An environment is stepped from Python, unless it is its table."""

    source: MDP | gym.Environment
    step_limit: int | None = None
    masks: Flags | None = None  # The action masks of an environment that is run from its table.

    @classmethod
    def of(cls, world: Any, name: str) -> Self:
        if isinstance(world, MDP):
            return cls(world)
        environment = gym.Environment(world, name)
        if gym.is_its_table(world):
            return cls(MDP.from_gymnasium(world, 1.0), gym.step_limit(world), gym.masks(world))
        return cls(environment)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.n_states, self.source.n_actions

    @property
    def available(self) -> Flags:
        """(S, A). A live environment shows its action masks only to a run."""
        if self.masks is not None:
            return self.masks
        return self.source.available if isinstance(self.source, MDP) else np.ones(self.shape, bool)

    def table(self) -> tuple[MDP, Flags]:
        """The model and its available actions. An environment without a true table is refused."""
        if isinstance(self.source, MDP):
            return self.source, self.available
        mdp, masks = MDP.from_gymnasium(self.source.env, 1.0), gym.masks(self.source.env)
        return mdp, mdp.available if masks is None else masks

    def require_shape(self, owner: str, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ValueError(
                f"the {owner} has {shape[0]} states and {shape[1]} actions, but the world has "
                f"{self.shape[0]} and {self.shape[1]}"
            )

    def run(
        self,
        budget: Budget,
        random_state: np.ndarray,
        referee: Referee | None = None,
        start: int | None = None,
    ) -> Run:
        if self.step_limit is not None:
            budget = budget._replace(max_steps=min(budget.max_steps, self.step_limit))
        if isinstance(self.source, MDP):
            if start is not None:
                start = checks.whole_number("start", start, 0, self.source.n_states - 1)
            return TableRun(self.source, budget, random_state, self.available, referee, start)
        if start is not None:
            raise ValueError("start cannot be chosen in a live environment, which resets itself")
        return LiveRun(self.source, budget, random_state, referee)
