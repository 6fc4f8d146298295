"""The counts that every learner keeps. Rows themselves are never kept."""

from collections.abc import Collection
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastelrl import checks
from fastelrl._kernels.cells import CELL, merge
from fastelrl._kernels.estimate import pooled_cells
from fastelrl._kernels.slots import Slots
from fastelrl.atomic import Step
from fastelrl.lifelong.dead_ends import DeadEnds, find_dead_ends
from fastelrl.mdp.counts import Cells, StateSize, check_cells, check_size, end_to_end
from fastelrl.storage import State
from fastelrl.tasks import Task, check_task

NO_CELLS: Cells = checks.frozen(np.empty(0, CELL))


class CountStore:
    """Each task's cells, and their pool. Its size and `episodic` are fixed: see `grown`.

    Attributes:
        cells: By task, in order of first arrival. A cell holds the count and reward moments of one
            (pair, outcome). The arrays are never changed, only replaced.
        slots: An index for each (pair, outcome) that any task has seen, with its pooled cell.
        episodic: Whether any row has ever ended an episode, which makes ending an outcome.
    """

    def __init__(self, n_states: StateSize, n_actions: int, episodic: bool = False) -> None:
        self.n_states, self.n_actions = check_size(n_states, n_actions)
        self.n_pairs = self.n_states * self.n_actions
        self.episodic = episodic
        self.n_outcomes = self.n_states + episodic
        self.cells: dict[Task, Cells] = {}
        self.slots = Slots(self.n_pairs)

    def prepare(self, task: Task, batch: Cells, replace: bool) -> tuple[Cells, list[Step]]:
        """The task's cells with the batch, whose slots it reserves, and the steps to store them."""
        old = self.cells.get(task)
        cells = batch
        steps: list[Step] = []
        if old is not None and replace:
            steps.append(partial(self.slots.add, old, self.slots.reserve(old), -1))
        elif old is not None:
            cells = checks.frozen(merge(old, batch))
        steps.append(partial(self.slots.add, batch, self.slots.reserve(batch)))
        steps.append(partial(self.cells.__setitem__, task, cells))
        steps.append(partial(vars(self).pop, "dead_ends", None))
        return cells, steps

    def resum_if_inexact(self) -> None:
        """Sums the pool again if its cancellation error is large. Slots keep their numbers."""
        if self.slots.needs_resumming:
            slots = Slots(self.n_pairs)
            slots.reserve(self.slots.cells())
            for cells in self.cells.values():
                slots.add(cells, slots.reserve(cells))
            self.slots = slots

    def pooled(self) -> Cells:
        """The cells of all tasks' rows together."""
        return pooled_cells(self.slots)

    @cached_property
    def dead_ends(self) -> DeadEnds:
        departures = self.slots.visits.reshape(self.n_states, self.n_actions).sum(axis=1)
        return find_dead_ends(self.slots.cells(), departures)

    def grown(self, n_states: int, n_actions: int, episodic: bool) -> Self:
        """A new store with the same counts, and the given larger size."""
        store = type(self)(n_states, n_actions, episodic)
        added, pool = n_actions - self.n_actions, self.slots.state()

        def widened(cells: Cells) -> Cells:
            cells = cells.copy()
            cells["pair"] += cells["pair"] // self.n_actions * added
            return checks.frozen(cells)

        store.cells.update({t: widened(c) for t, c in self.cells.items()} if added else self.cells)
        store.slots.restore(widened(pool["cells"]), pool["wear"])
        return store

    def state(self) -> State:
        return {
            "n_states": self.n_states,
            "n_actions": self.n_actions,
            "episodic": self.episodic,
            "tasks": list(self.cells),
            **pack_cells(self.cells.values()),
            "pool": self.slots.state(),
        }

    @classmethod
    def restore(cls, state: State) -> Self:
        store = cls(state["n_states"], state["n_actions"], bool(state["episodic"]))
        size = store.n_states, store.n_actions
        pool = state["pool"]
        store.slots.restore(check_cells(pool["cells"], *size, ordered=False), pool["wear"])
        tasks = map(check_task, state["tasks"])
        store.cells.update(zip(tasks, unpack_cells(state, *size), strict=True))
        return store


def pack_cells(parts: Collection[Cells]) -> State:
    """Several tasks' cells end to end, for saving."""
    return {
        "lengths": np.array([len(cells) for cells in parts], np.int64),
        "cells": end_to_end(parts),
    }


def unpack_cells(state: State, n_states: int, n_actions: int) -> list[Cells]:
    """The inverse of `pack_cells`, checked."""
    parts = np.split(state["cells"], np.cumsum(state["lengths"]))[:-1]
    return [check_cells(cells, n_states, n_actions) for cells in parts]
