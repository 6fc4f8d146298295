"""Letting each kind of agent act in a task, and passing its steps on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import numpy as np

from fastelrl._kernels.stepping.layouts import Guide
from fastelrl.composite import QLearner
from fastelrl.composite.agent import Agent
from fastelrl.lifelong import Learner
from fastelrl.lifelong.interaction import interact
from fastelrl.mdp import MDP, Transitions
from fastelrl.mdp.runs import Budget, TableRun, new_random_state
from fastelrl.tasks import Task

Observer: TypeAlias = Callable[[Transitions], None]

_STEPS_AT_ONCE = 2**14
_FIRST_DRAWS, _MOST_DRAWS = 64, 1024


class OnlineAgent(Protocol):
    """What `regret` needs of an agent of one's own. It need not be a subclass.

    It may also have `end_episode()`, which is called when `max_steps` cuts an episode short, and
    `start_task(name)`. With that, one agent meets all the tasks; without, each gets a new one.
    """

    def act(self, state: int) -> int:
        """An available action."""

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool
    ) -> None:
        """Learns from the step that followed."""


def is_lifelong(agent: Any) -> bool:
    return isinstance(agent, Learner) or hasattr(agent, "start_task")


def drive(
    agent: Any,
    name: Task,
    task: MDP,
    budget: Budget,
    explore: str | None,
    rng: np.random.Generator,
    observe: Observer,
) -> None:
    if isinstance(agent, Learner):
        with _observed(agent, observe):
            interact(
                agent,
                name,
                task,
                steps=budget.steps,
                max_steps=budget.max_steps,
                explore=explore,
                rng=rng,
            )
        return
    if isinstance(agent, QLearner):
        agent.q_values = np.where(task.available, agent.q_values, -np.inf)
    elif isinstance(agent, Agent):
        raise TypeError(
            f"{type(agent).__name__} acts by stage, which an MDP lacks: compare such agents by "
            "train(task, steps=, evaluate_every=)"
        )
    if not (hasattr(agent, "act") and hasattr(agent, "update")):
        raise TypeError(f"an agent must be a Learner, or have act and update, unlike {agent!r:.80}")
    if is_lifelong(agent):
        agent.start_task(name)
    _drive_by_step(agent, task, budget, rng, observe)


@contextmanager
def _observed(learner: Learner, observe: Observer) -> Iterator[None]:
    """`interact` gives every step to `partial_fit`, so that is where they are seen."""
    learn = learner.partial_fit

    def partial_fit(name: Task, rows: Transitions) -> Learner:
        observe(rows)
        return learn(name, rows)

    vars(learner)["partial_fit"] = partial_fit
    try:
        yield
    finally:
        del vars(learner)["partial_fit"]


class _Draws:
    """A task's starts and outcomes, drawn ahead by the sampling kernel, many at a time."""

    def __init__(self, task: MDP, rng: np.random.Generator) -> None:
        self._task, self._rng, self._random_state = task, rng, new_random_state(rng)
        self._sizes: dict[tuple[int, int], int] = {}
        self._guides: dict[int, Guide] = {}

    def starts(self) -> list[int]:
        return self._task.sample(_MOST_DRAWS, horizon=1, rng=self._rng).state.tolist()

    def outcomes(self, state: int, action: int) -> list[tuple[float, int, bool]]:
        """Rewards, next states and endings; more each time that a pair needs them."""
        task = self._task
        if action not in self._guides:
            chosen = np.arange(task.n_actions) == action
            self._guides[action] = Guide(np.tile(chosen.astype(float), (1, task.n_states, 1)), True)
        size = self._sizes.get((state, action), _FIRST_DRAWS)
        self._sizes[state, action] = min(2 * size, _MOST_DRAWS)
        run = TableRun(task, Budget(1), self._random_state, task.available, start=state)
        rows = run.walk(self._guides[action], size)
        columns = np.asarray(rows.reward), rows.next_state, rows.terminated
        return list(zip(*(column.tolist() for column in columns), strict=True))


def _drive_by_step(
    agent: OnlineAgent, task: MDP, budget: Budget, rng: np.random.Generator, observe: Observer
) -> None:
    act, update = agent.act, agent.update
    end_episode = getattr(agent, "end_episode", lambda: None)
    draws, starts = _Draws(task, rng), list[int]()
    # For each state, the outcomes in hand of each available action.
    waiting: list[dict] = [{a: [] for a in np.flatnonzero(row).tolist()} for row in task.available]
    state = steps_left = 0
    for first in range(0, budget.steps, _STEPS_AT_ONCE):
        steps = []
        for _ in range(min(_STEPS_AT_ONCE, budget.steps - first)):
            if not steps_left:
                starts = starts or draws.starts()
                state, steps_left = starts.pop(), budget.max_steps
            action = act(state)
            try:
                outcomes = waiting[state][action]
            except (KeyError, TypeError):
                raise ValueError(
                    f"act gave {action!r} in state {state}, where the available actions are "
                    f"{list(waiting[state])}"
                ) from None
            if not outcomes:
                outcomes += draws.outcomes(state, action)
            reward, next_state, terminated = outcomes.pop()
            step = state, action, reward, next_state, terminated
            update(*step)
            steps.append(step)
            state, steps_left = next_state, 0 if terminated else steps_left - 1
            if not (steps_left or terminated):
                end_episode()
        observe(Transitions.from_parts(*zip(*steps, strict=True)))
