"""Small tasks that each need one ability: precise actions, many choices at once, or memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Observation = NDArray[Any]
Outcome = tuple[Observation, float, bool, bool, dict[str, Any]]


class Aim(gym.Env[Observation, Observation]):
    """One step, which costs the mean distance from a smooth function of the observation, as a share of the range."""

    observation_space = gym.spaces.Box(-1, 1, (3,))
    action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self._state, {}

    def step(self, action: Observation) -> Outcome:
        x, y, z = self._state
        best = np.array([np.sin(2 * x + y), x * y, np.tanh(2 * z - x)])
        return self._state, -float(np.abs(action - best).mean()) / 2, True, False, {}


class Copy(gym.Env[Observation, Observation]):
    """One step, which pays the share of ten choices of six that repeat the observation."""

    observation_space = gym.spaces.MultiDiscrete([6] * 10)
    action_space = gym.spaces.MultiDiscrete([6] * 10)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.integers(6, size=10)
        return self._state, {}

    def step(self, action: Observation) -> Outcome:
        return self._state, float(np.mean(action == self._state)), True, False, {}


class TMaze(gym.Env[Observation, np.int64]):
    """A sign is seen at the first step alone. The corridor leads to a fork, where the signed turn pays 1."""

    observation_space = gym.spaces.Box(-1, 1, (2,))  # the sign, and whether this is the fork
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int = 40) -> None:
        self._length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._turn, self._place = int(self.np_random.integers(2)), 0
        return np.array([2 * self._turn - 1, 0], np.float32), {}

    def step(self, action: np.int64) -> Outcome:
        self._place += 1
        has_turned = self._place > self._length
        observation = np.array([0, self._place == self._length], np.float32)
        return observation, float(has_turned and action == self._turn), has_turned, False, {}


def pendulum_without_velocity() -> gym.Env[Any, Any]:
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda it: it[:2], gym.spaces.Box(-1, 1, (2,)))
