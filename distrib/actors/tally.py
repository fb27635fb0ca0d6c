"""Keeping the sums about behaviour while an actor steps."""

from dataclasses import asdict

import numpy as np

from distrib.model.argmax import Mask
from distrib.model.network import Floats
from distrib.replay.pages import Behaviour


class Tally:
    def __init__(self, envs: int) -> None:
        self._returns, self._lengths, self._discounted = np.zeros((3, envs))
        self._sums = asdict(Behaviour())

    def choices(self, by_thompson: Mask, non_greedy: Mask) -> None:
        self._sums["thompson_actions"] += int(np.count_nonzero(by_thompson))
        self._sums["non_greedy_actions"] += int(np.count_nonzero(by_thompson & non_greedy))

    def step(self, valid: Mask, rewards: Floats, terminated: Mask, ended: Mask, gamma: float) -> None:
        """Adds one step to the sums.

        The running discounted return carries on through a time limit, as the values that it bounds do.
        """
        sums = self._sums
        rewards = np.where(valid & (np.abs(rewards) <= np.finfo(np.float32).max), rewards, 0)
        self._returns += rewards
        self._lengths += valid
        self._discounted = np.where(valid, gamma * self._discounted + rewards, self._discounted)
        sums["return_high"] = max(sums["return_high"], float(self._discounted.max()))
        sums["return_low"] = min(sums["return_low"], float(self._discounted.min()))
        if ended.any():
            sums["episodes"] += int(np.count_nonzero(ended))
            sums["episode_returns"] += float(self._returns[ended].sum())
            sums["episode_squares"] += float(self._returns[ended] @ self._returns[ended])
            sums["episode_steps"] += float(self._lengths[ended].sum())
            self._returns[ended] = self._lengths[ended] = self._discounted[terminated] = 0

    def take(self) -> Behaviour:
        """Returns the sums since the last call. `steps` is left at 0, as steps are counted in the pages."""
        behaviour, self._sums = Behaviour(**self._sums), asdict(Behaviour())
        return behaviour
