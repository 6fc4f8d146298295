"""Runs in a live Gymnasium environment. Python steps it; the kernels still choose and learn."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping.layouts import VERDICT, Guide, Learning, Log, Rows
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.runs import Referee, Run

# From the episode, stage and state to an action, or to None for a pause.
Chooser: TypeAlias = Callable[[int, int, int], int | None]

_NO_VERDICTS = np.zeros(1, VERDICT)


class LiveRun(Run):
    """Logged episodes are each seeded afresh, so a run may be split, or saved and carried on."""

    def __init__(
        self,
        environment: Environment,
        log: Log | None,
        max_steps: int,
        random_state: NDArray,
        referee: Referee | None = None,
    ) -> None:
        super().__init__(log, max_steps, random_state)
        self._environment, self._referee = environment, referee
        self._seeds_each_episode = log is not None

    def follow(self, choose: Chooser, rows: Rows, rests: Callable[[], bool] = bool) -> int:
        """Fills rows with the steps that `choose` asks for, and returns how many."""
        taken = 0
        with closing(self._steps(choose, rests)) as steps:
            for _, _, state, action, reward, next_state, ends, _ in islice(steps, len(rows.state)):
                rows.state[taken], rows.action[taken], rows.reward[taken] = state, action, reward
                rows.next_state[taken], rows.terminated[taken] = next_state, ends
                taken += 1
        return taken

    def _walk(self, guide: Guide, rows: Rows) -> int:
        from fastelrl._kernels.stepping.single import single_step

        pick, random_state = single_step("choose"), self._random_state
        wanted = guide.wanted.reshape(1, -1, guide.policy.shape[2])
        satisfied = False

        def choose(_episode: int, stage: int, state: int) -> int | None:
            nonlocal satisfied
            if wanted.size and wanted[0, state].max() > 0:
                action = pick(wanted, random_state, True, 0, state)
                wanted[0, state, action] -= 1
                satisfied |= wanted[0, state, action] <= 0
                return action
            return (
                None if satisfied else pick(guide.policy, random_state, guide.greedy, stage, state)
            )

        return self.follow(choose, rows, lambda: satisfied)

    def train(self, learning: Learning, share: bool) -> None:
        from fastelrl._kernels.stepping.single import single_step

        act, update = single_step("act"), single_step("update_all" if share else "update")
        q, alphas, epsilons, gamma = learning
        referee, random_state, n_actions = self._referee, self._random_state, q.shape[2]
        n_stages, counts_world = (referee.n_stages, referee.world_rewards) if referee else (1, True)

        def choose(episode: int, stage: int, state: int) -> int:
            return act(q, random_state, epsilons[episode], n_stages, stage, state)

        for episode, stage, state, action, reward, after, ends, verdicts in self._steps(choose):
            alpha, reward = alphas[episode], reward * counts_world
            if share:
                update(q, alpha, gamma, verdicts, state * n_actions + action, reward, after, ends)
            else:
                next_stage, paid, done = verdicts.item(stage)
                step = stage, state, action, reward + paid, after, next_stage, ends or done
                update(q, alpha, gamma, n_stages, *step)

    def _steps(
        self, choose: Chooser, rests: Callable[[], bool] = bool
    ) -> Generator[tuple, None, None]:
        """Yields (episode, stage, state, action, reward, next state, ends, verdicts).

        It stops before a step if `choose` gives None, and before an episode if `rests()`.
        """
        environment, referee, episodes = self._environment, self._referee, self._episodes
        counts_world, verdicts = referee is None or referee.world_rewards, _NO_VERDICTS
        episode, step, stage, state, total = episodes.cursor.item()
        log = episodes.log
        try:
            while episode < episodes.count:
                if step == 0:
                    if rests():
                        return
                    seeded = self._seeds_each_episode or episode == 0
                    state = environment.reset(self._random_state.item() if seeded else None)
                    stage, total = 0, 0.0
                action = choose(episode, stage, state)
                if action is None:
                    return
                after, reward, ends, truncated = environment.step(action)
                if referee is not None:
                    verdicts = referee.verdicts(state, action, after)
                taken = episode, stage, state, action, reward, after, ends, verdicts
                stage, paid, done = verdicts.item(stage)
                state, step, total = after, step + 1, total + (reward * counts_world + paid)
                if ends or done or truncated or step == episodes.max_steps:
                    if len(log.steps):
                        log.steps[episode], log.returns[episode] = step, total
                        log.terminated[episode], log.stages[episode] = ends or done, stage
                    episode, step = episode + 1, 0
                yield taken
        finally:
            episodes.cursor[0] = episode, step, stage, state, total
