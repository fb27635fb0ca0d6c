"""A small task with arguments, measures and pictures, and a quick way to train on it."""

from typing import ClassVar

import gymnasium as gym
import numpy as np

import distrib
from tests.local_run import SMALL


class Shop(gym.Env):
    """Each day, stocking the wanted one of `items` earns `price`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, items=3, days=5, price=1.0, corner=(0, 0), is_open=True):
        self.observation_space = gym.spaces.Discrete(items)
        self.action_space = gym.spaces.Discrete(items)
        self.days = days
        self.price = price * is_open
        assert isinstance(corner, tuple | np.ndarray)
        self.is_closed = False
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._day = self._sold = 0
        self._wanted = int(self.np_random.integers(self.observation_space.n))
        return self._wanted, {}

    def step(self, action):
        assert not self.is_closed
        is_sold = action == self._wanted
        self.steps += 1
        self._day += 1
        self._sold += is_sold
        self._wanted = int(self.np_random.integers(self.observation_space.n))
        info = {"is_success": self._sold == self.days, "till": {"sold": self._sold}, "note": "text"}
        return self._wanted, self.price * is_sold, self._day == self.days, False, info

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((21, 33, 3), 40 * self._day, np.uint8)
        return None

    def close(self):
        self.is_closed = True


def make_shop(items=3, **others):
    return Shop(items, **others)


SHOP = "tests.api.shop:Shop"


def train(env, out, **changes):
    return distrib.train(env, out=out, **{**SMALL, "steps": 3000, "actors": 0, "quiet": True, **changes})
