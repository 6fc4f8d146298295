"""What a model-based agent has seen of its world, and what each stage made of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import VERDICT, Rows, Rules
from fastelrl.checks import Flags, Floats
from fastelrl.composite.agent import Experience
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.counts import row_starts, sum_by
from fastelrl.mdp.model import MDP
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.storage import State


@dataclass(frozen=True, eq=False)
class Memory:
    """One entry for each known outcome. It is replaced whole, so Ctrl-C cannot tear it.

    Attributes:
        keys: Sorted; `2 * (pair * S + next_state) + ends`.
        counts: How often the agent met the outcome: 0 if it only heard of it from a learner.
        reward_sums: The world's rewards.
        verdicts, judged: (outcomes, stages). Until it is judged, an outcome is taken to do nothing.
    """

    shape: tuple[int, int]
    keys: NDArray[np.int64]
    counts: Floats
    reward_sums: Floats
    verdicts: NDArray
    judged: Flags

    @classmethod
    def blank(cls, shape: tuple[int, int], n_stages: int, keys: NDArray | None = None) -> Self:
        keys = np.zeros(0, np.int64) if keys is None else keys
        checks.require_memory(50 * len(keys) * n_stages, f"{len(keys):,} outcomes at every stage")
        verdicts = np.zeros((len(keys), n_stages), VERDICT)
        verdicts["next_stage"] = np.arange(n_stages)
        counts, reward_sums = np.zeros((2, len(keys)))
        return cls(shape, keys, counts, reward_sums, verdicts, np.zeros(verdicts.shape, bool))

    @property
    def pair(self) -> NDArray[np.int64]:
        return self.keys // (2 * self.shape[0])

    def sum_by_pair(self, weights: NDArray) -> Floats:
        return sum_by(self.pair, weights, self.shape[0] * self.shape[1])

    def judged_by(self, task: CompositeTask) -> Self:
        """The same outcomes, as this task sees them."""
        pair, next_state = np.divmod(self.keys // 2, self.shape[0])
        rules = task.judge(*np.divmod(pair, self.shape[1]), next_state)
        verdicts = rules.verdicts[rules.events]
        return replace(self, verdicts=verdicts, judged=np.ones(verdicts.shape, bool))

    def with_rows(self, rows: Rows, task: CompositeTask | None) -> Self:
        """Adds the world's side of some steps."""
        memory, places = self._with_keys(self._keys_of(rows), task)
        counts, reward_sums = memory.counts.copy(), memory.reward_sums.copy()
        np.add.at(counts, places, 1.0)
        np.add.at(reward_sums, places, rows.reward)  # Row by row, so batching changes no bit.
        return replace(memory, counts=counts, reward_sums=reward_sums)

    def with_verdicts(self, rows: Rows, experience: Experience) -> Self:
        """Notes what each row's own stage made of it. `rows` is the world's side, added before."""
        places = np.searchsorted(self.keys, self._keys_of(rows)), experience.stage
        verdicts, judged = self.verdicts.copy(), self.judged.copy()
        verdicts["next_stage"][places] = experience.next_stage
        verdicts["reward"][places] = experience.rows.reward - rows.reward
        verdicts["done"][places], judged[places] = experience.rows.terminated, True
        return replace(self, verdicts=verdicts, judged=judged)

    def with_model(self, model: MDP, task: CompositeTask | None) -> tuple[Self, Floats, Floats]:
        """Adds the outcomes that a learner's model lists; also returns their weights and rewards.

        The model's even spread is left out. It does not say where an ending leads, so its chance
        of ending is shared among the endings that the agent has met; before that, it stays put.
        """
        n_states, ending = self.shape[0], model.ending.ravel()
        pairs, successors, chances = model.dynamics.entries()
        even = 0 * ending if model.dynamics.spread is None else model.dynamics.spread / n_states
        n_endings = self.sum_by_pair(self.counts * (self.keys % 2))
        unmet = np.flatnonzero((n_endings == 0) & (ending > 2 * even + 1e-9))
        keys = np.append(
            2 * (pairs.astype(np.int64) * n_states + successors),
            2 * (unmet * n_states + unmet // self.shape[1]) + 1,
        )
        memory, places = self._with_keys(keys, task)
        weights = memory.counts * (memory.keys % 2) * (ending / n_endings.clip(1))[memory.pair]
        weights[places] = np.append(np.maximum(chances + even[pairs], 0), ending[unmet])
        return memory, weights, model.rewards.ravel()[memory.pair]

    def outcomes(self, weights: Floats, rewards: Floats) -> Outcomes:
        """A model with chances in proportion to `weights`. An untried pair has no outcomes."""
        pair, totals = self.pair, self.sum_by_pair(weights)
        return Outcomes(
            row_starts(pair, len(totals)),
            weights / np.where(totals > 0, totals, 1)[pair],
            (self.keys // 2 % self.shape[0]).astype(np.int32),
            rewards,
            self.keys % 2 == 1,
        )

    def rules(self, world_rewards: bool, discounts_handover: bool) -> Rules:
        return Rules(np.arange(len(self.keys)), self.verdicts, world_rewards, discounts_handover)

    def _keys_of(self, rows: Rows) -> NDArray[np.int64]:
        pair = rows.state.astype(np.int64) * self.shape[1] + rows.action
        return 2 * (pair * self.shape[0] + rows.next_state) + rows.terminated

    def _with_keys(self, keys: NDArray, task: CompositeTask | None) -> tuple[Self, NDArray]:
        """This memory with an entry for each key, and their places."""
        places = np.searchsorted(self.keys, keys)
        unknown = np.append(self.keys, -1)[places] != keys
        if not unknown.any():
            return self, places
        new = self.blank(self.shape, self.verdicts.shape[1], np.unique(keys[unknown]))
        if task is not None:
            new = new.judged_by(task)
        order = np.argsort(np.concatenate([self.keys, new.keys]), kind="stable")
        columns: State = {
            name: np.concatenate([getattr(self, name), getattr(new, name)]).take(order, axis=0)
            for name in ("keys", "counts", "reward_sums", "verdicts", "judged")
        }
        return replace(self, **columns), np.searchsorted(columns["keys"], keys)

    def state(self) -> State:
        columns = {
            name: getattr(self, name) for name in ("keys", "counts", "reward_sums", "judged")
        }
        return columns | {
            name: self.verdicts[name].copy() for name in ("next_stage", "reward", "done")
        }

    @classmethod
    def restore(cls, shape: tuple[int, int], n_stages: int, state: State) -> Self:
        keys = np.array(state["keys"], np.int64).ravel()
        if (np.diff(keys, prepend=-1, append=2 * shape[0] ** 2 * shape[1]) <= 0).any():
            raise ValueError("its outcomes are out of order or out of range")
        memory = cls.blank(shape, n_stages, keys)
        size = memory.judged.shape
        memory.counts[:] = checks.float_array("counts", state["counts"], size[:1]).clip(0)
        memory.reward_sums[:] = checks.numeric_array("reward_sums", state["reward_sums"], size[:1])
        memory.judged[:] = checks.flag_array("judged", state["judged"], size)
        next_stage = checks.index_array("next_stage", np.ravel(state["next_stage"]), n_stages + 1)
        memory.verdicts["next_stage"] = next_stage.reshape(size)
        memory.verdicts["reward"] = checks.float_array("reward", state["reward"], size)
        memory.verdicts["done"] = checks.flag_array("done", state["done"], size)
        return memory
