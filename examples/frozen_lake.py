"""Thirty frozen lakes with one map and different ice, each with a short log of a random walk.

The option `success_rate` needs Gymnasium 1.2.1.
"""

import gymnasium
import numpy as np

import fastelrl as fe

rng = np.random.default_rng(0)
lakes = [
    fe.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", success_rate=grip), gamma=0.95)
    for grip in rng.uniform(0.5, 0.95, size=30)
]
logs = {name: lake.sample(2000, rng=rng) for name, lake in enumerate(lakes)}

print(f"{'learner':16}score (optimal 1, random 0)")
for learner in (
    fe.IndependentMLE(16, 4),
    fe.PooledMLE(16, 4),
    fe.MBELRL(16, 4, transition_rank=2, reward_rank=1),
    fe.BayesianMBELRL(16, 4),
):
    policies = learner.fit(logs).policies()
    score = np.mean([fe.normalized_score(lakes[name], policies[name]) for name in logs])
    print(f"{type(learner).__name__:16}{score:.2f}")
