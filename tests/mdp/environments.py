"""Small Gymnasium environments with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """Cells 5 to 5 + n - 1; action 3 stays and action 4 goes on. The last cell pays and ends."""

    def __init__(self, n=4):
        self.observation_space = spaces.Discrete(n, start=5)
        self.action_space = spaces.Discrete(2, start=3)
        last = 4 + int(n)
        self.P = {
            cell: {
                action: [(1.0, to, float(to == last), to == last)]
                for action, to in ((3, cell), (4, min(cell + 1, last)))
            }
            for cell in range(5, last + 1)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 5
        return self.cell, {}

    def step(self, action):
        _, self.cell, reward, terminated = self.P[self.cell][action][0]
        return self.cell, reward, terminated, False, {}


class Echo(gym.Env):
    """Shows its last action, or else `observation`, with fixed flags and reward."""

    def __init__(self, space, *, reward=1.0, terminated=False, truncated=False, observation=None):
        self.observation_space = self.action_space = space
        self.answer, self.observation = (reward, terminated, truncated, {}), observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action if self.observation is None else self.observation, *self.answer


def live(name, **options):
    """A stock environment that must really be stepped, since a wrapper watches it."""
    return gym.wrappers.RecordEpisodeStatistics(gym.make(name, **options), buffer_length=100_000)


class Gate(gym.Env):
    """A ring of states, each with a mask that `step` insists on. An action pays its own number."""

    def __init__(self, masks, shows_masks=True):
        self.masks, self.shows_masks = np.array(masks, np.int8), shows_masks
        self.observation_space, self.action_space = map(spaces.Discrete, self.masks.shape)

    def show(self):
        return {"action_mask": self.masks[self.state]} if self.shows_masks else {}

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, self.show()

    def step(self, action):
        assert self.masks[self.state, action]
        self.state = (self.state + 1) % len(self.masks)
        return self.state, float(action), False, False, self.show()
