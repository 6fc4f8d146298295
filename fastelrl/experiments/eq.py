"""The EQ-Learning paper's experiment: fetch a key, then leave, with one table or with two."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.checks import Flags, Floats, Seed
from fastelrl.composite import EQLearner, QLearner
from fastelrl.domains import key_and_exit
from fastelrl.experiments.repeats import repeat

if TYPE_CHECKING:
    import pandas as pd

SHORTEST_ROUTE = 17
_LAST_EPISODES = 100


@dataclass(frozen=True, eq=False)
class Runs:
    """One method's independent runs, along the first axis of each array.

    Attributes:
        steps, solved: For each training episode.
        moves, escaped: Of the greedy route after training.
        votes: (runs, tables, S, A). Each state's vote goes to its greedy action, and is shared in
            a tie; a state where nothing was learned has none.
    """

    steps: NDArray[np.int64]
    solved: Flags
    moves: NDArray[np.int64]
    escaped: Flags
    votes: Floats


@dataclass(frozen=True, eq=False)
class KeyAndExit:
    """The runs of each method, by its name."""

    methods: dict[str, Runs]

    def table(self) -> "pd.DataFrame":
        """For each method: runs whose greedy route gets out, and is shortest; and late training."""
        import pandas as pd

        return pd.DataFrame(
            {
                "method": name,
                "runs": len(runs.moves),
                "gets_out": runs.escaped.sum(),
                "shortest": (runs.escaped & (runs.moves == SHORTEST_ROUTE)).sum(),
                "late_solved": runs.solved[:, -_LAST_EPISODES:].mean(),
                "late_steps": runs.steps[:, -_LAST_EPISODES:].mean(),
            }
            for name, runs in self.methods.items()
        )


def reproduce_eq(
    *, repeats: int = 30, episodes: int = 500, rng: Seed = None, n_jobs: int | None = None
) -> KeyAndExit:
    """Trains `QLearner` and `EQLearner`, at their defaults, on `domains.key_and_exit`."""
    trial = partial(_trial, checks.whole_number("episodes", episodes))
    trials = repeat(trial, repeats, rng=rng, n_jobs=n_jobs, progress="Key and exit")
    return KeyAndExit(
        {
            name: Runs(*map(np.array, zip(*(trial[name] for trial in trials), strict=True)))
            for name in trials[0]
        }
    )


def _trial(episodes: int, rng: np.random.Generator) -> dict[str, tuple]:
    task, results = key_and_exit(), {}
    agents = {
        "Q-learning": QLearner(task.n_states, task.n_actions, rng=rng),
        "EQ-Learning": EQLearner(task.n_states, task.n_actions, task.n_stages, rng=rng),
    }
    for name, agent in agents.items():
        history, route = agent.train(task, episodes=episodes), agent.rollout(task)
        best = (agent.q_values == agent.q_values.max(axis=2, keepdims=True)) & (agent.q_values > 0)
        votes = best / best.sum(axis=2, keepdims=True).clip(1)
        results[name] = history.steps, history.solved, len(route.actions), route.solved, votes
    return results
