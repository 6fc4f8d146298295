"""Runs in a live Gymnasium environment. Python steps it; the kernels still choose and learn."""

from collections.abc import Callable, Generator

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.layouts import VERDICT, Learning, Rows
from fastelrl.checks import Floats
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.runs import Referee, Run

_NO_VERDICTS = np.zeros(1, VERDICT)


class LiveRun(Run):
    """Counted episodes are each seeded afresh, so a run may be split, or saved and carried on."""

    def __init__(
        self,
        environment: Environment,
        episodes: int | None,
        max_steps: int,
        random_state: NDArray,
        referee: Referee | None = None,
    ) -> None:
        super().__init__(episodes, max_steps, random_state)
        self._environment, self._referee = environment, referee
        self._seeds_each_episode = episodes is not None

    def follow(self, choose: Callable[[int, int, int], int], rows: Rows) -> int:
        """Fills rows with the actions that `choose(episode, stage, state)` gives."""
        n_actions, taken = self._environment.n_actions, 0
        steps = self._steps(choose)
        for _, _, state, action, reward, next_state, ends, _ in steps:
            rows.state[taken], rows.action[taken], rows.reward[taken] = state, action, reward
            rows.next_state[taken], rows.terminated[taken] = next_state, ends
            taken += 1
            if len(rows.allowance):
                rows.allowance[state * n_actions + action] -= 1
                if rows.allowance[state * n_actions + action] == 0:
                    break
            if taken == len(rows.state):
                break
        steps.close()
        return taken

    def _walk(self, policy: Floats, greedy: bool, rows: Rows) -> int:
        from fastelrl._kernels.stepping import single_step

        choose, random_state = single_step("choose"), self._random_state
        return self.follow(lambda _, *place: choose(policy, random_state, greedy, *place), rows)

    def train(self, learning: Learning, share: bool) -> None:
        from fastelrl._kernels.stepping import single_step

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

    def _steps(self, choose: Callable[[int, int, int], int]) -> Generator[tuple, None, None]:
        """Yields (episode, stage, state, action, reward, next state, ends, verdicts)."""
        environment, referee, episodes = self._environment, self._referee, self._episodes
        counts_world, verdicts = referee is None or referee.world_rewards, _NO_VERDICTS
        episode, step, stage, state, total = episodes.cursor.item()
        try:
            while episode < episodes.count:
                if step == 0:
                    seeded = self._seeds_each_episode or episode == 0
                    state = environment.reset(self._random_state.item() if seeded else None)
                    stage, total = 0, 0.0
                action = choose(episode, stage, state)
                after, reward, ends, truncated = environment.step(action)
                if referee is not None:
                    verdicts = referee.verdicts(state, action, after)
                taken = episode, stage, state, action, reward, after, ends, verdicts
                stage, paid, done = verdicts.item(stage)
                state, step, total = after, step + 1, total + (reward * counts_world + paid)
                if ends or done or truncated or step == episodes.max_steps:
                    if len(self.log):
                        self.log[episode] = step, total, stage, ends or done
                    episode, step = episode + 1, 0
                yield taken
        finally:
            episodes.cursor[0] = episode, step, stage, state, total
