"""Keeping the sums about behaviour while an actor steps."""

from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from distrib.episodes import Episodes, Measures
from distrib.model.argmax import Mask
from distrib.model.network import Floats
from distrib.replay.pages import Behaviour


class Tally:
    def __init__(self, envs: int, measures: Callable[[Mask], Measures] = lambda ended: {}) -> None:
        self._measures = measures
        self._steps = 0
        self._episodes: list[Episodes] = []
        self._returns, self._lengths, self._rewarded_steps, self._discounted = np.zeros((4, envs))
        self._early, self._early_steps = np.zeros((2, envs))  # the rewards and the steps, discounted from the start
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
        self._rewarded_steps += rewards != 0
        weights = valid * float(gamma) ** (2 * self._lengths)
        self._early += weights * rewards
        self._early_steps += weights
        self._lengths += valid
        self._steps += int(np.count_nonzero(valid))
        self._discounted = np.where(valid, gamma * self._discounted + rewards, self._discounted)
        sums["return_high"] = max(sums["return_high"], float(self._discounted.max()))
        sums["return_low"] = min(sums["return_low"], float(self._discounted.min()))
        if ended.any():
            sums["episodes"] += int(np.count_nonzero(ended))
            returns = self._returns[ended]
            sums["episode_returns"] += float(returns.sum())
            sums["episode_squares"] += float(returns @ returns)
            for view, foreseen in ("early", self._early[ended]), ("steady", self._with_steady_income(ended)):
                sums[f"{view}_returns"] += float(foreseen.sum())
                sums[f"{view}_squares"] += float(foreseen @ foreseen)
                sums[f"{view}_products"] += float(foreseen @ returns)
            sums["episode_steps"] += float(self._lengths[ended].sum())
            sums["episode_rewards"] += float(self._rewarded_steps[ended].sum())
            lengths = self._lengths[ended].astype(np.int64)
            steps = np.full(len(lengths), self._steps)
            self._episodes.append(Episodes(steps, returns, lengths, self._measures(ended)))
            self._returns[ended] = self._lengths[ended] = self._discounted[terminated] = 0
            self._early[ended] = self._early_steps[ended] = self._rewarded_steps[ended] = 0

    def _with_steady_income(self, ended: Mask) -> Floats:
        """These episodes' early returns, and the part of a steady income that the discount leaves out of those.

        A reward that comes at every step, from the start, is no late payment, so it counts in full. Otherwise a walker
        that lunges and falls would look like a short-sighted one, where it is only clumsy.
        """
        early, early_steps, lengths = self._early[ended], self._early_steps[ended], self._lengths[ended]
        rates = early / np.maximum(early_steps, 1), self._returns[ended] / np.maximum(lengths, 1)
        steady = np.clip(0, np.minimum(*rates), np.maximum(*rates))  # the lesser in size, or 0 if their signs differ
        return early + steady * (lengths - early_steps)

    def take(self) -> Behaviour:
        """Returns the sums since the last call. `steps` is left at 0, as steps are counted in the pages."""
        behaviour, self._sums = Behaviour(**self._sums), asdict(Behaviour())
        return behaviour

    def take_episodes(self, steps: int) -> Episodes:
        """Returns the episodes that have ended since the last call, for a chunk that holds so many steps."""
        episodes = Episodes.joined(self._episodes)
        self._episodes = []
        self._steps = 0
        return replace(episodes, steps=np.minimum(episodes.steps, steps))
