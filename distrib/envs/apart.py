"""Environments that each step on a thread of their own, so that one can rest while the others go on."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from distrib.background import in_background
from distrib.envs.batch import Step, Threaded, View
from distrib.episodes import Measures
from distrib.model.argmax import Mask


class Apart:
    """Threaded batches of one environment each, whose observations are plain arrays, and which have no masks."""

    def __init__(self, make: Callable[[int], Threaded], count: int) -> None:
        with ExitStack() as opened:
            self._envs = [opened.enter_context(closing(make(1))) for _ in range(count)]
            self._opened = opened.pop_all()
        first = self._envs[0]
        self.count = count
        self.observation_space, self.action_space, self.layers = (
            first.observation_space,
            first.action_space,
            first.layers,
        )

    def reset(self, seed: int) -> View:
        resetting = [in_background(env.reset, seed + place) for place, env in enumerate(self._envs)]
        self._shown = [view.result().observations for view in resetting]
        return View(self.count, np.concatenate(self._shown))

    def step(self, actions: Any, wanted: Mask | None = None) -> Step:
        places = range(self.count) if wanted is None else np.flatnonzero(wanted).tolist()
        rewards = np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        for place in places:
            self._envs[place].send(actions[place : place + 1])
        for place in places:
            step = self._envs[place].step(actions[place : place + 1])
            self._shown[place] = step.view.observations
            rewards[place], terminated[place], truncated[place] = step.rewards[0], step.terminated[0], step.truncated[0]
        return Step(View(self.count, np.concatenate(self._shown)), rewards, terminated, truncated)

    def measures(self, which: Mask) -> Measures:
        each = [self._envs[place].measures(np.ones(1, bool)) for place in np.flatnonzero(which).tolist()]
        return {key: np.concatenate([own[key] for own in each]) for key in (each[0] if each else ())}

    def close(self) -> None:
        self.layers = []
        self._opened.close()
