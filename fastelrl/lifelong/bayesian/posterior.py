"""A task's posterior: its mean model, draws from it, and how its errors reach the Q-values."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.effects import add_rows
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.beliefs import Chances, Rewards
from fastelrl.lifelong.bayesian.constants import ERROR_SCALE
from fastelrl.lifelong.bayesian.fitting import Fit
from fastelrl.lifelong.bayesian.indexing import find
from fastelrl.lifelong.bayesian.latents import Prior, TaskLatents, infer
from fastelrl.lifelong.bayesian.layout import Layout
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.estimate import Estimate
from fastelrl.mdp.counts import sum_by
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
    """Args:
    number: The task's place in the basis' fit, or None if that did not see these cells.
    prior: What the task's features say of its latents.
    """

    def __init__(
        self, layout: Layout, cells: Stack, number: int | None, prior: Prior | None = None
    ) -> None:
        self.layout, self.cells, self._number = layout.holding(cells), cells, number
        self._beliefs: dict[int | str, Chances | Rewards] = {}
        for name, (slots, within, slot) in self.layout.locate(cells).items():
            units, own = layout.basis.units.get(name), cells.where(within)
            self._beliefs[name] = (
                Rewards(slots, units, own, slot) if units else Chances(slots, slot, own.n_rows)
            )
        self._latents = _settle(list(self._beliefs.values()), layout.basis.fit, number, prior)
        self.code = self._latents.mean[: layout.basis.fit.latents.codes.shape[1]]

    @property
    def evidence(self) -> float:
        """The log-likelihood of the rows, less a constant for each. `number` must be None."""
        return self._latents.evidence + sum(b.cell_evidence for b in self._beliefs.values())

    def scores(self, cells: Stack) -> tuple[Floats, Floats]:
        """For some of the task's cells, in any order: the mean gradient of a row's log-likelihood
        by the latents, and that gradient's slope by the row's reward."""
        scores = np.zeros((2, len(cells.pair), len(self._latents.mean)))
        for (name, (_, within, slot)), places in zip(
            self.layout.locate(cells).items(), self._latents.places, strict=True
        ):
            found = self._beliefs[name].scores(slot, cells.mean[within])
            scores[: len(found), within.nonzero()[0][:, None], places] += found
        return scores[0, :, 1:], scores[1, :, 1:]

    # Models

    def estimate(self, elsewhere: Floats | None = None, episodic: bool = False) -> Estimate:
        """The posterior mean. A share `elsewhere` of each pair's chance is spread evenly."""
        return self._estimate(self._mean, elsewhere, episodic)

    def draw(self, rng: np.random.Generator, elsewhere: Floats, episodic: bool) -> Estimate:
        root = ERROR_SCALE * self._latents.root
        latents = self._latents.mean + root @ rng.standard_normal(root.shape[1])
        of_weights = rng.standard_normal(self.layout.basis.n_errors, np.float32)
        drawn = [
            belief.draw(latents[places], of_weights, rng)
            for belief, places in zip(self._beliefs.values(), self._latents.places, strict=True)
        ]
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
            flow = inflows[-1].repeat(tier.slots.lengths) * values[column] * tier.sampling_weight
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
            values = np.zeros(len(tier.sampling_weight))
            values[node] = worth
            weights = model.inflows[column] * scale[tier.slots.group_row]
            worth, found[column] = beliefs[column].errors(values * tier.sampling_weight, weights)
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

        root, variance = ERROR_SCALE * self._latents.root, np.zeros(n_rows)
        by_latent, by_weight = (np.zeros((n_rows, n)) for n in (len(root), layout.basis.n_errors))
        for (part, belief), places in zip(beliefs.items(), self._latents.places, strict=True):
            slots, (slopes, own) = belief.slots, found[part]
            of_part = np.zeros((n_rows, len(places)))
            add_rows(of_part, slots.row, slopes, slots.basis)
            add_rows(by_weight, slots.row, slopes, slots.errors)
            by_latent[:, places] += of_part
            variance += sum_by(slots.group_row, own, n_rows)
        return Errors(np.hstack([by_latent @ root, by_weight]), variance)

    # The practice

    @cached_property
    def _practice(self) -> tuple[Chances, TaskLatents]:
        layout, cells = self.layout, self.cells
        belief = Chances(layout.practice, find(layout.pairs, cells.pair), cells.n_rows)
        return belief, _settle([belief], layout.basis.practice[1], self._number, None)

    @property
    def practice(self) -> Floats:
        """The chance of each of the layout's pairs, given its state."""
        return self._practice[0].mean

    def practice_variance(self, advantages: Floats, steps: Floats) -> float:
        """Of its value, from not knowing its chances. It takes `steps` from each state."""
        belief, latents = self._practice
        slots, (slopes, own) = belief.slots, belief.errors(advantages, steps)[1]
        by_latent = slopes @ slots.basis @ latents.root
        return float((by_latent**2).sum() + ((slopes @ slots.errors) ** 2).sum() + own.sum())


def _settle(
    beliefs: list[Chances | Rewards], fit: Fit, number: int | None, prior: Prior | None
) -> TaskLatents:
    if number is None:
        step = infer([belief.term() for belief in beliefs], fit.latents.codes.shape[1])
        latents = TaskLatents(step.to, 0, step.evidence + step.gain)
    else:
        latents = TaskLatents(fit.latents, number, np.nan)
    if prior:
        latents.adopt(prior)
    for belief, places in zip(beliefs, latents.places, strict=True):
        belief.settle(latents.mean[places])
    return latents
