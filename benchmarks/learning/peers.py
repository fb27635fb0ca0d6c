"""Stable-Baselines3's agents with their defaults, on a task of the suite."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.learning.suite import ATARI, PEERS, Task


def suits(variant: str, task: Task) -> bool:
    """No peer plays Atari, which would take days on one core."""
    if task in ATARI.values():
        return False
    with _made(task) as env:
        return isinstance(env.action_space, PEERS[variant])


class Peer:
    def __init__(self, variant: str, task: Task, seed: int) -> None:
        import stable_baselines3
        import torch

        torch.set_num_threads(1)
        self._task = task
        algorithm = getattr(stable_baselines3, variant.removeprefix("sb3:"))
        self._model = algorithm("MlpPolicy", _made(task), seed=seed, device="cpu")

    def train(self, marks: Sequence[int], episodes: int, seed: int) -> list[float]:
        """Trains up to the last mark, and gives the greedy return at each.

        It is one call of `learn`, since DQN's exploration follows the share of the call that is done.
        """
        curve: list[float] = []

        def at_each_step(*_: Any) -> bool:
            if len(curve) < len(marks) - 1 and self._model.num_timesteps >= marks[len(curve)]:
                curve.append(self.greedy_return(episodes, seed))
            return True

        self._model.learn(marks[-1], at_each_step)
        return [*curve, self.greedy_return(episodes, seed)]

    @property
    def training_return(self) -> float | None:
        returns = [episode["r"] for episode in self._model.ep_info_buffer]
        return float(np.mean(returns)) if returns else None

    def greedy_return(self, episodes: int, seed: int) -> float:
        with _made(self._task) as env:
            return sum(sum(self._rewards(env, seed + number)) for number in range(episodes)) / episodes

    def _rewards(self, env: gym.Env[Any, Any], seed: int) -> Iterator[float]:
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            action, _ = self._model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action[()])
            yield float(reward)


def _made(task: Task) -> gym.Env[Any, Any]:
    """Its observations are flat, or the peer would take a grid of small numbers for a picture, and divide it by 255."""
    return gym.wrappers.FlattenObservation(gym.make(task.env) if isinstance(task.env, str) else task.env())
