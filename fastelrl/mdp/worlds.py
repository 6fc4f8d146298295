"""One face for whatever can be stepped: an MDP or a Gymnasium environment."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import Log
from fastelrl.checks import Flags
from fastelrl.mdp import gym
from fastelrl.mdp.live import LiveRun
from fastelrl.mdp.model import MDP
from fastelrl.mdp.runs import Referee, Run, TableRun


@dataclass(frozen=True, eq=False)
class World:
    """The kernels step an MDP. An environment is stepped from Python, unless it is its table."""

    source: MDP | gym.Environment
    step_limit: int | None = None

    @classmethod
    def of(cls, world: Any, name: str) -> Self:
        if isinstance(world, MDP):
            return cls(world)
        environment = gym.Environment(world, name)
        if gym.is_its_table(world):
            return cls(MDP.from_gymnasium(world, 1.0), gym.step_limit(world))
        return cls(environment)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.n_states, self.source.n_actions

    @property
    def available(self) -> Flags:
        return self.source.available if isinstance(self.source, MDP) else np.ones(self.shape, bool)

    def require_shape(self, owner: str, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ValueError(
                f"the {owner} has {shape[0]} states and {shape[1]} actions, but the world has "
                f"{self.shape[0]} and {self.shape[1]}"
            )

    def run(
        self,
        log: Log | None,
        max_steps: int,
        random_state: np.ndarray,
        referee: Referee | None = None,
        start: int | None = None,
    ) -> Run:
        """A run that fills `log`; with None, it goes on for as long as it is walked."""
        max_steps = checks.whole_number("max_steps", max_steps, maximum=2**62)
        max_steps = min(max_steps, self.step_limit or max_steps)
        if isinstance(self.source, MDP):
            if start is not None:
                start = checks.whole_number("start", start, 0, self.source.n_states - 1)
            return TableRun(self.source, log, max_steps, random_state, referee, start)
        if start is not None:
            raise ValueError("start cannot be chosen in a live environment, which resets itself")
        return LiveRun(self.source, log, max_steps, random_state, referee)
