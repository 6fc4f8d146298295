"""The basis, spread over every pair and its possible successors.

A pair's successors form a tree with a tier for each column, as a column's next level depends on
those before it. A leaf whose levels are no state of the model counts as the nearest one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.choices import softmax
from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.bayesian.constants import (
    LEAST_CHANCE,
    MOST_SUCCESSORS,
    NEGLIGIBLE,
    SUCCESSORS_A_STEP,
)
from fastelrl.lifelong.bayesian.extremes import Table
from fastelrl.lifelong.bayesian.fitted import Fitted
from fastelrl.lifelong.bayesian.indexing import Places, find, run_starts
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.steps import Steps
from fastelrl.mdp.counts import ENDING, row_starts


@dataclass(eq=False)
class PartSlots:
    """A part over some slots. `row` is each one's pair, as a place among the layout's.

    `extra_errors` hold the standard deviations of errors that the slots of a key's value share.
    """

    part: Fitted
    steps: Steps
    row: Places
    basis: Floats
    extra_errors: tuple[Table, ...] = ()

    def __post_init__(self) -> None:
        self.starts = run_starts(self.steps.context)
        self.lengths = np.diff(self.starts)
        self.group = np.arange(len(self.lengths)).repeat(self.lengths)
        self.group_row = self.row[self.starts[:-1]]

    @cached_property
    def errors(self) -> np.ndarray:
        errors, rng = self.part.errors(self.steps), np.random.default_rng(0)
        for table in self.extra_errors:
            drawn = rng.standard_normal((len(table.known) + 1, errors.shape[1]))
            drawn *= np.append(table.numbers, 0)[:, None] / errors.shape[1] ** 0.5
            errors += drawn.astype(np.float32)[table.codes(self.steps)]
        return errors


class Tier(NamedTuple):
    """`parent` is each group's node in the tier above. `sampling_weight` is 1 over the chance with
    which a node was kept, or 0 if it was left out."""

    slots: PartSlots
    parent: Places
    sampling_weight: Floats


class Layout:
    """Attributes:
    states, pairs: Those that have rows in the model. All do, unless they are very many.
    others: The parts that are not columns, by name.
    leaf_entry: Each leaf's place in `indices`, which with `indptr` are the model's CSR pattern.
    """

    def __init__(self, basis: Basis, newer: Stack | None = None) -> None:
        self.basis, n_states, n_actions = basis, basis.n_states, basis.n_actions
        self._seen, visited = basis.seen, np.zeros(n_states, bool)
        visited[basis.visits.nonzero()[0] // n_actions] = True
        if newer is not None:
            visited[newer.pair // n_actions] = True
            steps = newer.pair * n_states + newer.outcome
            self._seen = np.union1d(self._seen, steps[newer.outcome != ENDING])
        visited[self._seen % n_states] = True
        self.states = (visited | (n_states * n_actions <= MOST_SUCCESSORS // 4)).nonzero()[0]
        self.pairs = (self.states[:, None] * n_actions + np.arange(n_actions)).ravel()
        self.tiers: list[Tier] = []
        every = np.arange(len(self.pairs))
        rows = every[: len(every) * bool(basis.supports)]
        nodes = _Nodes(
            rows,
            rows,
            0 * rows,
            [],
            np.ones(len(rows)),
            self.pairs.searchsorted(self._seen // n_states),
        )
        for column in range(len(basis.supports)):
            nodes = self._grow(column, nodes)
        self.leaf_node, self.leaf_row = nodes.place, nodes.row
        self.leaf_state = self._nearest(nodes, self.states)
        keys = self.pairs[nodes.row] * n_states + self.leaf_state
        exact = basis.prefixes[-1][self.leaf_state] == nodes.prefix
        for tier, node in zip(self.tiers, self.paths(np.arange(len(keys))), strict=True):
            exact &= tier.sampling_weight[node] == 1
        self._leaves = exact.nonzero()[0][keys[exact].argsort()]
        self._leaf_keys = keys[self._leaves]
        keys, self.leaf_entry = np.unique(keys, False, True)
        self.entry_pair = keys // n_states
        self.indptr = row_starts(self.entry_pair, n_states * n_actions)
        self.indices = (keys % n_states).astype(np.int32)

        self.others: dict[str, PartSlots] = {}
        if part := basis.parts.get("endings"):
            self.others["endings"] = _spread(part, basis.space.endings(self.pairs), every.repeat(2))
        if part := basis.parts.get("rewards"):
            steps_ = basis.space.steps(self.pairs[nodes.row], self.leaf_state, nodes.onward)
            self.others["rewards"] = _spread(part, steps_, nodes.row, basis.extra_errors("rewards"))
        if part := basis.parts.get("last rewards"):
            steps_ = basis.space.steps(self.pairs, self.pairs // n_actions)
            self.others["last rewards"] = _spread(
                part, steps_, every, basis.extra_errors("last rewards")
            )

    def holding(self, cells: Stack) -> "Layout":
        """This layout, or a larger one if it lacks a step of these cells."""
        continuing = cells.where(cells.outcome != ENDING)
        found = self.leaves_of(continuing), find(self.pairs, cells.pair)
        return (
            self if min(each.min(initial=0) for each in found) >= 0 else Layout(self.basis, cells)
        )

    def locate(self, cells: Stack) -> dict[int | str, tuple[PartSlots, Flags, Places]]:
        """For each part: its slots, which of the cells it models, and the slot of each of those."""
        ends, row = cells.outcome == ENDING, find(self.pairs, cells.pair)
        leaf = self.leaves_of(cells.where(~ends))
        others = {
            "endings": (ends | True, 2 * row + ends),
            "rewards": (~ends, leaf),
            "last rewards": (ends, row[ends]),
        }
        return {
            **{c: (self.tiers[c].slots, ~ends, node) for c, node in enumerate(self.paths(leaf))},
            **{name: (slots, *others[name]) for name, slots in self.others.items()},
        }

    def leaves_of(self, continuing: Stack) -> Places:
        """The leaf that is each of these steps and no other, or -1."""
        found = find(self._leaf_keys, continuing.pair * self.basis.n_states + continuing.outcome)
        return np.where(found < 0, -1, self._leaves[found]) if len(self._leaves) else found

    def paths(self, leaves: Places) -> list[Places]:
        """For each tier, the node that each of these leaves is under."""
        paths, node = [], self.leaf_node[leaves]
        for tier in reversed(self.tiers):
            paths.append(node)
            node = tier.parent[tier.slots.group[node]]
        return paths[::-1]

    @cached_property
    def practice(self) -> PartSlots:
        steps = self.basis.space.choices(self.states)
        return _spread(self.basis.practice[0], steps, np.arange(len(self.pairs)))

    def _grow(self, column: int, nodes: "_Nodes") -> "_Nodes":
        basis, pair = self.basis, self.pairs[nodes.row]
        n_states, level = basis.n_states, basis.space.levels[column]
        state, action = np.divmod(pair, basis.n_actions)
        support, part = basis.supports[column], basis.parts[column]
        # A prefix that no state has gets a context that is its own.
        context = np.where(nodes.prefix < 0, -1 - nodes.place, pair * n_states + nodes.prefix)

        def steps_to(owner: Places, onward: Places) -> Steps:
            levels = [*(each[owner] for each in nodes.onward), onward]
            return Steps(basis.space, state[owner], action[owner], levels, context[owner], onward)

        seen = nodes.of_seen * n_states + level[self._seen % n_states]
        owner, onward = support.options(level[state], action)
        keys = np.union1d(owner * n_states + onward, seen)
        owner, onward = np.divmod(keys, n_states)
        is_seen = np.zeros(len(keys), bool)
        is_seen[keys.searchsorted(seen)] = True
        matrix, starts = part.basis(steps_to(owner, onward)), run_starts(owner)
        share = softmax(starts, matrix[:, 0].copy())
        kept = is_seen | (share * np.diff(starts).repeat(np.diff(starts)) > NEGLIGIBLE)
        kept |= support.has_seen(onward - level[state[owner]], action[owner]) & (share > 1e-5)
        keys, owner, onward, is_seen = keys[kept], owner[kept], onward[kept], is_seen[kept]
        chance = nodes.chance[owner] * share[kept]

        most = min(MOST_SUCCESSORS, SUCCESSORS_A_STEP * (len(seen) + 100))
        odds = np.where(
            is_seen, 1, _odds_of_keeping(chance * ~is_seen, most) if len(basis.supports) > 1 else 1
        )
        # Systematic sampling keeps each pair's total chance nearly exact.
        live = (odds == 1) | (np.diff(np.floor(np.append(0, (odds % 1).cumsum()) + 0.5)) > 0)
        sampling_weight, parents = (
            live / np.maximum(odds, 1e-300),
            nodes.place[owner[run_starts(owner)[:-1]]],
        )
        slots = PartSlots(part, steps_to(owner, onward), nodes.row[owner], matrix[kept])
        self.tiers.append(Tier(slots, parents, sampling_weight))
        owner, onward = owner[live], onward[live]
        prefix = find(basis.branches[column], nodes.prefix[owner] * n_states + onward)
        levels = [*(each[owner] for each in nodes.onward), onward]
        return _Nodes(
            live.nonzero()[0],
            nodes.row[owner],
            prefix,
            levels,
            (chance * sampling_weight)[live],
            keys[live].searchsorted(seen),
        )

    def _nearest(self, leaves: "_Nodes", targets: Places) -> Places:
        """The state that has each leaf's levels or, if none of `targets` has, the nearest ones."""
        space, with_prefix = self.basis.space, np.full(self.basis.n_states + 1, -1)
        with_prefix[self.basis.prefixes[-1][targets]] = targets
        state = with_prefix[leaves.prefix]
        if (strange := state < 0).any():
            from scipy.spatial import KDTree

            levels = np.transpose([each[strange] for each in leaves.onward])
            # Neighbours that are as near by levels are told apart by the leaf's own state.
            origins = space.levels[:, self.pairs[leaves.row[strange]] // self.basis.n_actions].T
            places = levels + 0.01 * np.sign(levels - origins)
            nearest = KDTree(space.levels[:, targets].T).query(places, p=1)[1]
            state[strange] = targets[nearest]
        return state


class _Nodes(NamedTuple):
    """The nodes of a tier that lead to leaves."""

    place: Places  # in the tier
    row: Places
    prefix: Places  # as in `Basis.prefixes`, or -1 if no state starts with these levels
    onward: list[Places]  # the levels so far
    chance: Floats  # for the mean task
    of_seen: Places  # the node that each seen step passes


def _spread(
    part: Fitted, steps: Steps, row: Places, extra_errors: tuple[Table, ...] = ()
) -> PartSlots:
    return PartSlots(part, steps, row, part.basis(steps), extra_errors)


def _odds_of_keeping(chance: Floats, most: int) -> Floats:
    """In proportion to the chances, and at most 1, so that about `most` are kept."""
    factor = 1 / LEAST_CHANCE
    if (odds := np.minimum(factor * chance, 1)).sum() > most:
        factor = most / chance.sum()
        for _ in range(8):
            factor *= most / (odds := np.minimum(factor * chance, 1)).sum()
    return odds
