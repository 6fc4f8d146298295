"""A task's posterior: its mean model, draws from it, and how its errors reach the Q-values."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.effects import add_rows
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.beliefs import Chances, Rewards
from fastelrl.lifelong.bayesian.constants import ERROR_SCALE
from fastelrl.lifelong.bayesian.indexing import find
from fastelrl.lifelong.bayesian.latents import Latents, infer
from fastelrl.lifelong.bayesian.layout import Layout
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.estimate import Estimate
from fastelrl.mdp.counts import ENDING, sum_by
from fastelrl.mdp.dynamics import Dynamics


class Errors(NamedTuple):
    """Of a number for each of the layout's pairs: `shared` times a standard normal vector, plus an
    error of each pair's own."""

    shared: Floats
    own_variance: Floats


class _Model(NamedTuple):
    chance: Floats  # of each leaf, if the step carries on
    ending: Floats
    reward: Floats  # of each leaf
    last_reward: Floats
    total: Floats  # of each pair's leaves, before they were scaled to 1
    inflows: list[Floats]  # into each group of each tier


class Posterior:
    """`number` is the task's place in the basis' fit, or None if that did not see these cells."""

    def __init__(self, layout: Layout, cells: Stack, number: int | None) -> None:
        basis, carries_on = layout.basis, cells.outcome != ENDING
        moves, ends = cells.where(carries_on), cells.where(~carries_on)
        leaf, row = layout.leaves_of(moves), find(layout.pairs, cells.pair)
        if leaf.min(initial=0) < 0 or row.min(initial=0) < 0:
            layout = Layout(basis, cells)
            leaf, row = layout.leaves_of(moves), find(layout.pairs, cells.pair)
        self.layout, self.cells, self._row, self._number = layout, cells, row, number
        self._beliefs: dict[int | str, Chances | Rewards] = {
            column: Chances(tier.slots, node, moves.n_rows)
            for column, (tier, node) in enumerate(
                zip(layout.tiers, layout.paths(leaf), strict=True)
            )
        }
        for name, slots in layout.others.items():
            if name == "endings":
                self._beliefs[name] = Chances(slots, 2 * row + ~carries_on, cells.n_rows)
            elif name == "rewards":
                self._beliefs[name] = Rewards(slots, basis.units[name], moves, leaf)
            else:
                self._beliefs[name] = Rewards(slots, basis.units[name], ends, row[~carries_on])
        self._latents, self._at = self._settle(list(self._beliefs.values()), basis.fit.latents)
        self.code = self._latents.codes[self._at]

    def _settle(self, beliefs: list[Chances | Rewards], fitted: Latents) -> tuple[Latents, int]:
        latents, at = fitted, self._number
        if at is None:
            latents, at = infer([belief.term() for belief in beliefs], fitted.codes.shape[1]), 0
        for belief, block in zip(beliefs, latents.blocks, strict=True):
            belief.settle(block.latents[at])
        return latents, at

    # Models

    def estimate(self, elsewhere: Floats | None = None, episodic: bool = False) -> Estimate:
        """The posterior mean. A share `elsewhere` of each pair's chance is spread evenly."""
        return self._estimate(self._mean, elsewhere, episodic)

    def draw(self, rng: np.random.Generator, elsewhere: Floats, episodic: bool) -> Estimate:
        of_code, drawn = rng.standard_normal(len(self.code) - 1), []
        of_weights = rng.standard_normal(self.layout.basis.n_errors, np.float32)
        for belief, block, root in zip(
            self._beliefs.values(), self._latents.blocks, self._roots, strict=True
        ):
            noise = np.append(of_code, rng.standard_normal(root.shape[1] - len(of_code)))
            drawn.append(belief.draw(block.latents[self._at] + root @ noise, of_weights, rng))
        return self._estimate(self._combine(drawn), elsewhere, episodic)

    def with_code(self, code: Floats) -> Estimate:
        """The model of a task that has this code, and departs from it in nothing."""
        predictions = []
        for belief in self._beliefs.values():
            latents, factors = np.zeros(belief.slots.basis.shape[1]), belief.slots.part.factors
            latents[: len(factors)] = code[factors]
            predictions.append(belief.predict(latents))
        return self._estimate(self._combine(predictions), None, False)

    @cached_property
    def _mean(self) -> _Model:
        return self._combine([belief.mean for belief in self._beliefs.values()])

    def _combine(self, parts: list[Floats]) -> _Model:
        layout, values = self.layout, dict(zip(self._beliefs, parts, strict=True))
        flow, nothing, inflows = np.ones(len(layout.pairs)), np.zeros(len(layout.pairs)), []
        for column, tier in enumerate(layout.tiers):
            inflows.append(flow[tier.parent])
            flow = inflows[-1].repeat(tier.slots.lengths) * values[column] * tier.boost
        flow = flow[layout.leaf_node]
        total = sum_by(layout.leaf_row, flow, len(nothing))
        ending = values["endings"][1::2] if "endings" in values else nothing
        rewards = values.get("rewards", 0 * flow), values.get("last rewards", nothing)
        ending = ending if layout.tiers else nothing + 1
        return _Model(flow / total[layout.leaf_row], ending, *rewards, total, inflows)

    def _estimate(self, model: _Model, elsewhere: Floats | None, episodic: bool) -> Estimate:
        layout, basis, ends = self.layout, self.layout.basis, model.ending
        usual = basis.units["rewards"].centre if "rewards" in basis.units else 0.0
        lost = model.total == 0  # no successor is known, so any is possible
        onward = sum_by(layout.leaf_row, model.chance * model.reward, len(ends)) + lost * usual
        rewards, ending, spread = np.repeat([[usual], [0], [1]], len(layout.indptr) - 1, axis=1)
        rewards[layout.pairs] = (1 - ends) * onward + ends * model.last_reward
        ending[layout.pairs], spread[layout.pairs] = ends, (1 - ends) * lost
        data = sum_by(
            layout.leaf_entry, model.chance * (1 - ends)[layout.leaf_row], len(layout.indices)
        )
        if elsewhere is not None:
            share = elsewhere / (basis.n_states + episodic)
            rewards[layout.pairs] += (elsewhere[layout.pairs] * ends) * (onward - model.last_reward)
            data *= (1 - elsewhere)[layout.entry_pair]
            ending = ending * (1 - elsewhere) + share * episodic
            spread = spread * (1 - elsewhere) + share * basis.n_states
        rows = data, layout.indptr, layout.indices, spread if spread.any() else None
        return Estimate(Dynamics(basis.n_states, *rows), rewards, ending)

    @property
    def reward_bounds(self) -> dict[int | str, tuple[float, float]]:
        return {n: b.bounds for n, b in self._beliefs.items() if isinstance(b, Rewards)}

    # Errors

    def errors(self, onward: Floats, with_rewards: bool) -> Errors:
        """Of R + P onward, to first order, where `onward` has a value for each state."""
        layout, model, beliefs = self.layout, self._mean, self._beliefs
        n_rows, carries_on = len(layout.pairs), 1 - model.ending
        worth = onward[layout.leaf_state] + with_rewards * model.reward
        expected = sum_by(layout.leaf_row, model.chance * worth, n_rows)
        worth, node = worth - expected[layout.leaf_row], layout.leaf_node
        scale = carries_on / np.where(model.total > 1e-30, model.total, np.inf)
        found: dict[int | str, tuple[Floats, Floats]] = {}
        for column, tier in reversed(list(enumerate(layout.tiers))):
            values = np.zeros(len(tier.boost))
            values[node] = worth
            weights = model.inflows[column] * scale[tier.slots.group_row]
            worth, found[column] = beliefs[column].errors(values * tier.boost, weights)
            node = tier.parent
        if "endings" in beliefs:
            values = np.column_stack([expected, with_rewards * model.last_reward]).ravel()
            found["endings"] = beliefs["endings"].errors(
                values, np.full(n_rows, 1.0 * bool(layout.tiers))
            )[1]
        for name, weights in (("rewards", model.chance), ("last rewards", model.ending)):
            if name in beliefs:
                of_row = carries_on if name == "rewards" else np.ones(n_rows)
                found[name] = beliefs[name].errors(
                    weights, with_rewards * of_row[beliefs[name].slots.group_row]
                )[1]

        n_codes, variance = len(self.code) - 1, np.zeros(n_rows)
        by_code, by_weight, by_departure = (
            np.zeros((n_rows, n_codes)),
            np.zeros((n_rows, self.layout.basis.n_errors)),
            [],
        )
        for (part, belief), root in zip(beliefs.items(), self._roots, strict=True):
            slots, (slopes, own) = belief.slots, found[part]
            by_latent = np.zeros((n_rows, len(root)))
            add_rows(by_latent, slots.row, slopes, slots.basis)
            add_rows(by_weight, slots.row, slopes, slots.errors)
            by_latent = by_latent @ root
            by_code += by_latent[:, :n_codes]
            by_departure.append(by_latent[:, n_codes:])
            variance += sum_by(slots.group_row, own, n_rows)
        return Errors(np.hstack([by_code, by_weight, *by_departure]), variance)

    @cached_property
    def _roots(self) -> list[Floats]:
        factors = [belief.slots.part.factors for belief in self._beliefs.values()]
        return [ERROR_SCALE * root for root in self._latents.roots(self._at, factors)]

    # The practice

    @cached_property
    def _practice(self) -> tuple[Chances, Latents, int]:
        belief = Chances(self.layout.practice, self._row, self.cells.n_rows)
        return belief, *self._settle([belief], self.layout.basis.practice[1].latents)

    @property
    def practice(self) -> Floats:
        """The chance of each of the layout's pairs, given its state."""
        return self._practice[0].mean

    def practice_variance(self, advantages: Floats, steps: Floats) -> float:
        """Of its value, from not knowing its chances. It takes `steps` from each state."""
        belief, latents, at = self._practice
        slots, (slopes, own) = belief.slots, belief.errors(advantages, steps)[1]
        by_latent = slopes @ slots.basis @ latents.roots(at, [slots.part.factors])[0]
        return float((by_latent**2).sum() + ((slopes @ slots.errors) ** 2).sum() + own.sum())
