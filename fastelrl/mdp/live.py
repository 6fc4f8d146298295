"""Runs in a live Gymnasium environment. Python steps it; the kernels still choose and learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping.layouts import VERDICT, Episodes, Guide, Learning, Rows
from fastelrl.checks import MAX_MAGNITUDE, Flags
from fastelrl.mdp.actors import UNDECIDED, Actor, Guided, Recorder, Trainee
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.runs import UNLIMITED, Budget, Referee, Run

_NO_VERDICTS = np.zeros(1, VERDICT)
_NO_SHORTCUT: Any = None, None
_ROWS_AT_ONCE = 2**14
_N_SEEDS = 2**31  # Some generators, such as NumPy's RandomState, take no large seed.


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
        self._mask: Flags | None = None  # That of the state where the run paused.
        self._last_masks: dict[int, Flags] = {}

    def fill(self, rows: Rows, recorder: Recorder, episodes: Episodes | None = None) -> int:
        """As `_walk`, with the recorder's choices."""
        episodes, taken = episodes or self._next(UNLIMITED), 0
        while n_steps := min(len(rows.state) - taken, _ROWS_AT_ONCE):
            n_new = self._play(episodes, recorder, n_steps)
            for column, values in zip(rows, zip(*recorder.rows, strict=True), strict=False):
                column[taken : taken + n_new] = values
            recorder.rows.clear()
            taken += n_new
            if n_new < n_steps:
                break
        return taken

    def _walk(self, episodes: Episodes, guide: Guide, rows: Rows) -> int:
        return self.fill(rows, Guided(guide, self.available, self._random_state), episodes)

    def train(self, learning: Learning, share: bool) -> None:
        world_rewards = self._referee is None or self._referee.world_rewards
        trainee = Trainee(learning, share, world_rewards, self.episode, self._random_state)
        self.steps += self._play(self._next(len(learning.alpha)), trainee, self.steps_left)

    def _play(self, episodes: Episodes, actor: Actor, n_steps: int) -> int:
        """Takes at most `n_steps`, and returns how many.

        A cheap environment steps in the time of a few Python calls, so the usual step makes none
        but those of the environment and the actor's shortcut.
        """
        environment, referee, log = self._environment, self._referee, episodes.log
        env_step, decode, codes = environment.env.step, environment.decode, environment.codes
        ask, actions = (actor.shortcut() if referee is None else None) or _NO_SHORTCUT
        counts_world, verdicts = referee is None or referee.world_rewards, _NO_VERDICTS
        episode, step, stage, state, total = episodes.cursor.item()
        mask, left, seeds_each = self._mask, n_steps, self._budget.is_limited
        lowest, highest = -MAX_MAGNITUDE, MAX_MAGNITUDE
        try:
            while left and episode < episodes.count and (step or not actor.is_stale):
                if step == 0:
                    seed = self._random_state.item() % _N_SEEDS
                    state, info = environment.reset(seed if seeds_each or not episode else None)
                    stage, total, mask = 0, 0.0, self._read_mask(info, state, True)
                action = actor.choose(episode, step, stage, state, mask)
                if action == UNDECIDED:
                    break
                first, key = step, environment.key
                last = min(episodes.max_steps, step + left) if ask else step + 1
                for step in range(first + 1, last + 1):
                    seen, reward, ends, cut, info = env_step(decode(action) if decode else action)
                    reward = float(reward)
                    if not lowest <= reward <= highest:
                        raise ValueError(f"env paid a reward of {reward} for action {action}")
                    try:
                        after = codes[key(seen) if key else seen]
                    except (LookupError, TypeError):
                        after, key = environment.state_of(seen), environment.key
                    if ends or cut or step == last or (info and "action_mask" in info):
                        break
                    ask(state, action, reward, after)
                    action, state, total = next(actions), after, total + reward
                left, ends = left - (step - first), bool(ends)
                if referee is not None:
                    verdicts = referee.verdicts(state, action, after)
                next_stage, paid, done = verdicts.item(stage)
                is_over = ends or done or cut or step == episodes.max_steps
                mask = None if ends or not info else self._read_mask(info, after, not is_over)
                actor.observe((state, action, reward, after, ends), stage, verdicts, mask)
                stage, state, total = next_stage, after, total + (reward * counts_world + paid)
                if is_over:
                    if len(log.steps):
                        log.steps[episode], log.returns[episode] = step, total
                        log.terminated[episode], log.stages[episode] = ends or done, stage
                    episode, step = episode + 1, 0
        finally:
            episodes.cursor[0], self._mask = (episode, step, stage, state, total), mask
        return n_steps - left

    def _read_mask(self, info: Any, state: int, must_act: bool) -> Flags | None:
        """An action is available in a state if any of the state's masks has allowed it."""
        given = info.get("action_mask") if info else None
        if given is None:
            return None
        mask, last = self._environment.read_mask(given, state), self._last_masks.get(state)
        if mask is None and must_act:
            observation = self._environment.states.decode(state)
            raise ValueError(f"env's action_mask allows no action in {observation!r}")
        if mask is not last and mask is not None:
            self.available[state] = mask if last is None else mask | self.available[state]
            self._last_masks[state] = mask
        return mask
