"""Tasks whose reward is far away: in choices, or in time."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.learning.probes import Observation, Outcome


class DeepSea(gym.Env[Observation, np.int64]):
    """The deep sea of bsuite (Osband et al., 2020), with the actions shuffled in each cell.

    Each step sinks a row, and goes left or right. Going right costs a little, and only going right at every step
    finds the treasure, for a return of 0.99.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size: int) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (size, size))
        self.rightward = np.random.default_rng(size).integers(2, size=(size, size))  # the same in every copy
        self._size = size

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observe(), {}

    def step(self, action: np.int64) -> Outcome:
        goes_right, last = action == self.rightward[self._row, self._column], self._size - 1
        reward = float(self._column == last) - 0.01 / self._size if goes_right else 0.0
        self._column = min(self._column + 1, last) if goes_right else max(self._column - 1, 0)
        self._row += 1
        return self._observe(), reward, self._row == self._size, False, {}

    def _observe(self) -> Observation:
        cells = np.zeros((self._size + 1, self._size), np.float32)
        cells[self._row, self._column] = 1
        return cells[:-1]


class LatePayment(gym.Env[Observation, np.int64]):
    """At the first step, action 1 costs 1. It pays `payment` at the episode's end, `delay` steps later.

    At each step between, the action that repeats a cue earns a little, and those add up to 2 at most. So a return
    above 2 shows that the agent has invested.
    """

    observation_space = gym.spaces.Box(0, 1, (4,))  # the offer, the cue, whether it has invested, and the time
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int, payment: float = 3) -> None:
        self._delay = delay
        self._payment = payment

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = self._cue = 0
        self._has_invested = False
        return self._observe(), {}

    def step(self, action: np.int64) -> Outcome:
        if self._steps == 0:
            self._has_invested = bool(action)
            reward = -float(self._has_invested)
        else:
            reward = 2 / self._delay * float(action == self._cue)
        self._steps += 1
        self._cue = int(self.np_random.integers(2))
        is_over = self._steps > self._delay
        return self._observe(), reward + self._payment * (is_over and self._has_invested), is_over, False, {}

    def _observe(self) -> Observation:
        return np.array([self._steps == 0, self._cue, self._has_invested, self._steps / (self._delay + 1)], np.float32)


def minigrid(name: str) -> gym.Env[Any, Any]:
    """The agent sees the image alone."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


def cliff_walking() -> gym.Env[Any, Any]:
    return gym.make("CliffWalking-v1", max_episode_steps=200)


def slippery_lake() -> gym.Env[Any, Any]:
    """Two moves in three slip sideways. The best policy crosses in 93% of its episodes."""
    return gym.make("FrozenLake-v1", desc=["SFFFH", "FFHFF", "FFFFF", "HFFHF", "FFFFG"])
