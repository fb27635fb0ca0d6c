"""Tasks that are easy, but for the units and the habits of their inputs.

Those that change as training goes on count their own steps, for a run of 100,000 steps over 16 copies. An evaluation's
copy is known by its seed, and shows a moment of the run that is drawn from that seed.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

QUESTIONS = 20
STEPS_OF_A_COPY = 100_000 // 16
_CARTPOLE_SPREADS = np.array([0.1, 0.55, 0.1, 0.85])  # under random play
_EVALUATION_SEEDS = range(10**6, 3 * 10**6)  # those of trials.py

Observation = NDArray[Any]


def cartpole_in_odd_units(draw: int = 0) -> gym.Env[Any, Any]:
    """Each input is shifted by 100 to 1,000 spreads, and multiplied by its own power of ten from 0.001 to 10,000."""
    rng = np.random.default_rng(draw)
    factors = 10.0 ** rng.permutation([-3, 4, *rng.choice(np.arange(-2, 4), 2, replace=False)])
    shifts = _CARTPOLE_SPREADS * rng.permutation([1000, -1000, *rng.uniform(100, 1000, 2)])
    space = gym.spaces.Box(-np.inf, np.inf, (4,))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda observation: ((observation + shifts) * factors).astype(np.float32), space
    )


class Quiz(gym.Env[Observation, np.int64]):
    """Each step shows a question, and pays 1 for its answer."""

    observation_space: gym.Space[Observation] = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)
    questions = QUESTIONS  # in an episode

    def __init__(self, steps: int = STEPS_OF_A_COPY) -> None:
        self._steps, self._taken = steps, 0

    def question(self, progress: float) -> tuple[Observation, int]:
        """An observation and the right action, at a share of the run."""
        raise NotImplementedError

    def reward(self, action: np.int64) -> float:
        return float(action == self._answer)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and seed in _EVALUATION_SEEDS:
            self._taken = self.evaluated_moment()
        self._left = self.questions
        return self._ask(), {}

    def evaluated_moment(self) -> int:
        return int(self.np_random.integers(self._steps))

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward = self.reward(action)
        self._taken, self._left = self._taken + 1, self._left - 1
        return self._ask(), reward, self._left == 0, False, {}

    def _ask(self) -> Observation:
        observation, self._answer = self.question(min(self._taken / self._steps, 1))
        return observation.astype(self.observation_space.dtype)


class LateInput(Quiz):
    """The input that decides rests at 5,000 for the first fifth of the run, and then varies by a tenth."""

    def question(self, progress: float) -> tuple[Observation, int]:
        signal, *noise = self.np_random.uniform(-1, 1, 3)
        return np.array([5000 + 0.1 * signal * (progress > 0.2), *noise]), int(signal > 0)

    def evaluated_moment(self) -> int:
        return self._steps


class RareInput(Quiz):
    """An alarm is on in one step of 500, or in an evaluation in every other. A wrong answer costs 1."""

    def question(self, progress: float) -> tuple[Observation, int]:
        is_on = int(self.np_random.random() < (0.5 if self._is_evaluated else 0.002))
        return np.array([is_on, *self.np_random.normal(0, 30, 2)]), is_on

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        self._is_evaluated = seed is not None and seed in _EVALUATION_SEEDS
        return super().reset(seed=seed)

    def reward(self, action: np.int64) -> float:
        return 1.0 if action == self._answer else -1.0


class DriftingInput(Quiz):
    """The input's range grows from ±1 to ±100. The answer changes at 0, and again at −30 and at 30."""

    def question(self, progress: float) -> tuple[Observation, int]:
        signal, *noise = self.np_random.uniform(-1, 1, 3)
        signal *= 1 + 99 * progress
        return np.array([signal, *noise]), int((signal > 0) != (abs(signal) > 30))


class BesideLargeNoise(Quiz):
    """Three 0/1 inputs spell the right one of eight actions, beside noise of 900,000 to 1,100,000."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Discrete(8)

    def question(self, progress: float) -> tuple[Observation, int]:
        bits = self.np_random.integers(2, size=3)
        return np.array([*bits, self.np_random.uniform(0.9e6, 1.1e6)]), int(bits @ [1, 2, 4])


class DimPicture(Quiz):
    """A picture whose space allows 255, and whose values reach 10. A square lies in its upper or its lower half."""

    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    questions = 1

    def question(self, progress: float) -> tuple[Observation, int]:
        picture, half = self.np_random.integers(7, 9, (36, 36, 1)), int(self.np_random.integers(2))
        top, left = 18 * half + self.np_random.integers(14), self.np_random.integers(32)
        picture[top : top + 4, left : left + 4] = 10
        return picture, half
