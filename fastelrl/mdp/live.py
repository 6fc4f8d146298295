"""Runs in a live Gymnasium environment. Python steps it; the kernels still choose and learn."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping.layouts import VERDICT, Episodes, Guide, Learning, Rows
from fastelrl.checks import MAX_MAGNITUDE, Flags
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.runs import UNLIMITED, Budget, Referee, Run

# From the episode, step, stage and state to an action, or to None for a pause.
Chooser: TypeAlias = Callable[[int, int, int, int], int | None]

_NO_VERDICTS = np.zeros(1, VERDICT)


class LiveRun(Run):
    """With a limit, each episode is seeded afresh, so a run may be split, or saved and resumed."""

    def __init__(
        self,
        environment: Environment,
        budget: Budget,
        random_state: NDArray,
        referee: Referee | None = None,
    ) -> None:
        shape = environment.n_states, environment.n_actions
        super().__init__(budget, random_state, np.ones(shape, bool), referee)
        self._environment = environment
        self._mask: Flags | None = None  # That of the present state.
        self._masked_states: set[int] = set()

    def follow(self, choose: Chooser, rows: Rows) -> None:
        """Fills rows with the steps that `choose` asks for."""
        self._fill(self._next(UNLIMITED), choose, rows, bool)

    def _fill(
        self, episodes: Episodes, choose: Chooser, rows: Rows, rests: Callable[[], bool]
    ) -> int:
        taken = 0
        with closing(self._steps(episodes, choose, rests)) as steps:
            for _, _, state, action, reward, next_state, ends, _ in islice(steps, len(rows.state)):
                rows.state[taken], rows.action[taken], rows.reward[taken] = state, action, reward
                rows.next_state[taken], rows.terminated[taken] = next_state, ends
                taken += 1
        return taken

    def _walk(self, episodes: Episodes, guide: Guide, rows: Rows) -> int:
        from fastelrl._kernels.stepping.single import single_step

        pick, random_state = single_step("choose"), self._random_state
        tries = guide.tries.reshape(-1, guide.policy.shape[2])
        satisfied = False

        def choose(_episode: int, step: int, stage: int, state: int) -> int | None:
            nonlocal satisfied
            mask, may_stop = self._mask, satisfied
            if len(tries):
                needed = tries[state]
                if mask is not None:
                    forbidden = (needed > 0) & ~self.available[state]
                    needed[forbidden], satisfied = 0, satisfied or forbidden.any()
                    needed = needed * mask
                if needed.max() > 0:
                    action = pick(needed[None, None], random_state, True, 0, 0)
                    tries[state, action] -= 1
                    satisfied |= tries[state, action] <= 0
                    return action
            if may_stop:
                return None
            layer = step if guide.by_step else stage
            if mask is None:
                return pick(guide.policy, random_state, guide.greedy, layer, state)
            row = guide.policy[layer % len(guide.policy), state]
            return pick(
                masked(row, guide.greedy, mask)[None, None], random_state, guide.greedy, 0, 0
            )

        return self._fill(episodes, choose, rows, lambda: satisfied)

    def _note_mask(self, given: Any, state: int) -> None:
        """An action is available in a state if any of the state's masks has allowed it."""
        self._mask = mask = None if given is None else self._environment.read_mask(given, state)
        if mask is not None:
            if not mask.any():
                observation = self._environment.states.decode(state)
                raise ValueError(f"env's action_mask allows no action in {observation!r}")
            self.available[state] = mask | self.available[state] & (state in self._masked_states)
            self._masked_states.add(state)

    def train(self, learning: Learning, share: bool) -> None:
        from fastelrl._kernels.stepping.single import single_step

        act, update = single_step("act"), single_step("update_all" if share else "update")
        q, alphas, epsilons, gamma, handover = learning
        episodes, first = self._next(len(alphas)), self.episode
        referee, random_state, n_actions = self._referee, self._random_state, q.shape[2]
        n_stages, counts_world = (referee.n_stages, referee.world_rewards) if referee else (1, True)

        def choose(episode: int, _step: int, stage: int, state: int) -> int:
            return act(q, random_state, epsilons[episode - first], n_stages, stage, state)

        with closing(self._steps(episodes, choose)) as steps:
            for episode, stage, state, action, reward, after, ends, verdicts in islice(
                steps, self.steps_left
            ):
                rates, reward = (alphas[episode - first], gamma, handover), reward * counts_world
                if share:
                    update(q, *rates, verdicts, state * n_actions + action, reward, after, ends)
                else:
                    next_stage, paid, done = verdicts.item(stage)
                    step = stage, state, action, reward + paid, after, next_stage, ends or done
                    update(q, *rates, n_stages, *step)
                self.steps += 1

    def _steps(
        self, episodes: Episodes, choose: Chooser, rests: Callable[[], bool] = bool
    ) -> Generator[tuple, None, None]:
        """Yields (episode, stage, state, action, reward, next state, ends, verdicts).

        It stops before a step if `choose` gives None, and before an episode if `rests()`.
        """
        environment, referee = self._environment, self._referee
        counts_world, verdicts = referee is None or referee.world_rewards, _NO_VERDICTS
        episode, step, stage, state, total = episodes.cursor.item()
        log = episodes.log
        try:
            while episode < episodes.count:
                if step == 0:
                    if rests():
                        return
                    seeded = self._budget.is_limited or episode == 0
                    state, mask = environment.reset(self._random_state.item() if seeded else None)
                    self._note_mask(mask, state)
                    stage, total = 0, 0.0
                action = choose(episode, step, stage, state)
                if action is None:
                    return
                after, reward, ends, truncated, mask = environment.step(action)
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
                else:
                    self._note_mask(mask, state)
                yield taken
        finally:
            episodes.cursor[0] = episode, step, stage, state, total


def masked(policy: NDArray, greedy: bool, mask: Flags) -> NDArray:
    """A guide's policy without the masked actions; uniform over the others where none is left."""
    if greedy:
        return np.where(mask, np.maximum(policy, -(MAX_MAGNITUDE**2)), -np.inf)
    chances = np.diff(policy, prepend=0) * mask
    return np.where(chances.any(axis=-1, keepdims=True), chances, mask).cumsum(axis=-1)
