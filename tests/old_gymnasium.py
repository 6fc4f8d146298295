"""Gives Gymnasium before 1.3 the environments and options that tests and examples name.

They are its own classes with altered tables, so that no test is skipped on those releases.
"""

import gymnasium as gym
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

# For south, north, east and west, the two actions at right angles.
SIDEWAYS = (2, 3), (2, 3), (0, 1), (0, 1)


def taxi(is_rainy=False, fickle_passenger=False, render_mode=None):
    """In rain, a move that no wall blocks goes to each side with chance 0.1."""
    env = TaxiEnv(render_mode)
    if fickle_passenger:  # only the flag, which is all that fastelrl reads
        env.fickle_passenger, env.fickle_step, env.fickle_probability = True, False, 0.3
    for state, outcomes in env.P.items() if is_rainy else ():
        dry = [outcomes[action][0][1:] for action in range(4)]
        for action, sides in enumerate(SIDEWAYS):
            if dry[action][0] != state:
                outcomes[action] = [(0.8, *dry[action]), *((0.1, *dry[side]) for side in sides)]
    return env


def frozen_lake(success_rate=None, **options):
    env = FrozenLakeEnv(**options)
    for outcomes in env.P.values() if success_rate else ():
        chances = (1 - success_rate) / 2, success_rate, (1 - success_rate) / 2
        for action, listed in outcomes.items():
            if len(listed) == len(chances):
                outcomes[action] = [(p, *rest[1:]) for p, rest in zip(chances, listed, strict=True)]
    return env


def register():
    if "Taxi-v4" in gym.registry:
        return
    for name in ("FrozenLake-v1", "CliffWalking-v1"):
        gym.registry.pop(name, None)
    gym.register("Taxi-v4", taxi, max_episode_steps=200)
    gym.register("FrozenLake-v1", frozen_lake, max_episode_steps=100)
    gym.register("CliffWalking-v1", CliffWalkingEnv)
