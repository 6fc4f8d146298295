"""The experiment of the MB-ELRL paper, with pooling as a third line."""

from functools import partial

import numpy as np

from fastelrl import domains
from fastelrl.checks import Seed
from fastelrl.experiments.curves import Curves, compare
from fastelrl.experiments.trial import Family, MakeLearner
from fastelrl.lifelong import MBELRL, IndependentMLE, PooledMLE

ROWS = (25, 50, 100, 200, 500, 1000)
# Each domain with its transition and reward ranks. The paper does not say whether the RandomMDP
# tasks share their rewards.
DOMAINS: dict[str, tuple[Family, int, int]] = {
    "Chain": (domains.chain, 1, 1),
    "RandomMDP, shared rewards": (partial(domains.random_mdp, shared_rewards=True), 3, 1),
    "RandomMDP, own rewards": (partial(domains.random_mdp, shared_rewards=False), 3, 10),
}


def reproduce_mbelrl(
    *, repeats: int = 100, rng: Seed = None, n_jobs: int | None = None, progress: bool = True
) -> dict[str, Curves]:
    """The curves of MB-ELRL, independent MLE and pooled MLE on 30 tasks of each domain."""
    generator = np.random.default_rng(rng)
    results = {}
    for title, (family, transition_rank, reward_rank) in DOMAINS.items():
        ranks = {"transition_rank": transition_rank, "reward_rank": reward_rank}
        learners: dict[str, MakeLearner] = {
            "MB-ELRL": partial(MBELRL, **ranks, untried="allow"),
            "Independent MLE": partial(IndependentMLE, untried="allow"),
            "Pooled MLE": partial(PooledMLE, untried="allow"),
        }
        results[title] = compare(
            learners,
            family,
            ROWS,
            repeats=repeats,
            rng=generator,
            n_jobs=n_jobs,
            progress=title if progress else None,
        )
    return results
