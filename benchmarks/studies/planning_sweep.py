"""Races `solve` against QuantEcon on models drawn at random: shapes, sizes, densities, discounts.

QuantEcon gets the best of seven settings on each model, and its sparse or dense form.
"""

import argparse
import time
from collections import defaultdict
from functools import partial

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastelrl as fe
from benchmarks.peers import planning_rivals as rivals
from benchmarks.peers.harness import Entrant
from benchmarks.suites import planning_models as models

GAMMAS = (0.3, 0.7, 0.9, 0.95, 0.99, 0.999)
# Exact policy iteration factorises a matrix, which is hopeless for large tangled ones.
EXACT_UP_TO = defaultdict(lambda: 1_500, band=10**6, replacement=10**6, deterministic=10**6)


def draw(kind: str, rng: np.random.Generator, largest: int) -> tuple:
    def size(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    n_states, n_actions, seed = size(10, largest), size(2, 12), int(rng.integers(2**31))
    n_dense = size(5, int(4 * largest**0.5))
    match kind:
        case "dense":
            weights, rewards = models.dense(n_dense, size(2, 30), seed)
            weights **= size(1, 100)
            return weights / weights.sum(axis=-1, keepdims=True), rewards
        case "ring":
            return models.ring(n_dense, n_actions, seed, 1 / size(20, 500), 0.1 ** size(1, 8))
        case "garnet":
            return models.garnet(n_states, n_actions, size(2, 20), seed)
        case "deterministic":
            return models.garnet(n_states, n_actions, 1, seed)
        case "exits":
            return models.with_exits(n_states, n_actions, size(1, n_states // 5), seed)
        case "band":
            return models.band(n_states, n_actions, size(1, 8), seed)
        case "replacement":
            return models.replacement(n_states, size(1, 6), seed)
        case "clusters":
            return models.clusters(n_states, n_actions, size(2, 100), 0.1 ** size(1, 5), seed)
        case _:
            n_dimensions = int(rng.choice([2, 2, 3]))
            side = max(3, round(n_states ** (1 / n_dimensions)))
            slip, shuffled = rng.choice([0, 0.1, 0.3, 2 / 3]), rng.random() < 0.3
            return models.grid(
                side, kind.removeprefix("grid, "), slip, shuffled, n_dimensions, seed
            )


def best_time(entrant: Entrant, to_beat: float = np.inf) -> tuple[float, np.ndarray]:
    answer = entrant.time_once()
    while sum(entrant.times) < 0.01 and min(entrant.times) < 3 * to_beat:
        entrant.time_once()
    return min(entrant.times), answer


def ratio(kind: str, transitions, rewards: np.ndarray, gamma: float) -> tuple[float, float]:
    mdp = fe.MDP(transitions, rewards, gamma)
    ours, solution = best_time(Entrant(partial(fe.solve, mdp)))
    settings = [*(rivals.EXACT if len(rewards) <= EXACT_UP_TO[kind] else ())]
    # Where we needed long, a few steps at a time would take minutes, and never won.
    slow = ours > 1e-7 * rewards.size + 2e-8 * transitions.size + 1e-3
    settings += [(20, "rewards"), (60, "bound")] if slow else rivals.MODIFIED
    forms = [transitions]
    if sparse.issparse(transitions) and len(rewards) <= 200:
        forms.append(transitions.toarray().reshape(*rewards.shape, -1))
    theirs = np.inf
    for form in forms:
        for name, entrant in rivals.quantecon(form, rewards, gamma, settings).items():
            seconds, values = best_time(entrant, theirs)
            if " pi" in name and np.abs(values - solution.values).max() > 2 * rivals.TOL:
                continue  # it stops at its limit in silence
            np.testing.assert_allclose(solution.values, values, rtol=0, atol=2 * rivals.TOL)
            theirs = min(theirs, seconds)
    return theirs / ours, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=50)
    parser.add_argument("--largest", type=int, default=30_000, help="number of states")
    options = parser.parse_args()
    rng, deadline = np.random.default_rng(options.seed), time.time() + options.seconds
    kinds = ["dense", "ring", "garnet", "deterministic", "band", "replacement", "clusters"]
    kinds += ["exits", "grid, cost", "grid, prize", "grid, random"]
    results = defaultdict(list)
    with threadpool_limits(1):
        while time.time() < deadline:
            for kind in kinds:
                (transitions, rewards), gamma = draw(kind, rng, options.largest), rng.choice(GAMMAS)
                name = "S={}, A={}, gamma {}".format(*rewards.shape, gamma)
                results[kind].append((ratio(kind, transitions, rewards, gamma)[0], name))
    print("| Shape | Models | Median ratio | Least ratio | Where |\n|---|--:|--:|--:|---|")
    for kind, rows in results.items():
        median, (least, name) = np.median([row[0] for row in rows]), min(rows)
        print(f"| {kind} | {len(rows)} | {median:.1f}x | {least:.1f}x | {name} |")


if __name__ == "__main__":
    main()
