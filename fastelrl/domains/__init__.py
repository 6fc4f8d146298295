"""Task families and worlds.

A family is a function `family(n_tasks, *, rng=None, ...)` that returns a list of related `MDP`s.
Each has gamma 0.95 and starts in state 0.
"""

from fastelrl.domains.operations import machines, queues, shops
from fastelrl.domains.published import chain, random_mdp
from fastelrl.domains.synthetic import clustered, unrelated, windy

__all__ = [
    "chain",
    "clustered",
    "machines",
    "queues",
    "random_mdp",
    "shops",
    "unrelated",
    "windy",
]
