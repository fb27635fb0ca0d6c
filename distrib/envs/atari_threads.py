"""Atari games on ale-py's own threads, set up to show what the wrappers of atari.py show."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from distrib.envs import atari, measures
from distrib.envs.batch import Batch, Step, View
from distrib.episodes import Measures
from distrib.model.argmax import Mask
from distrib.threads import usable_cpus, with_patient_threads

_ARGUMENTS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_OVERRIDDEN = {"frameskip", "obs_type"}  # by the preprocessing
_FRAMES_IN_A_STEP = 4
_NO_LIMIT = 2**30  # frames
_SEEDS = 2**31 - 2**16  # each game adds its place, and ale-py takes a C int


def maker(spec: EnvSpec, tried: Batch) -> "Callable[[int], Games] | None":
    """None for an id that is no game, or that asks for what ale-py's vector lacks, such as a mode."""
    if not atari.shows_screen(spec) or spec.kwargs.keys() - _ARGUMENTS - _OVERRIDDEN:
        return None
    return partial(Games, spec, atari.most_no_ops(tried.layers[0]))


class Games:
    def __init__(self, spec: EnvSpec, most_no_ops: int, count: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        given = spec.kwargs
        steps_limit = _FRAMES_IN_A_STEP * (spec.max_episode_steps or _NO_LIMIT)
        self._games: Any = with_patient_threads(
            AtariVectorEnv,
            given["game"],
            count,
            num_threads=min(count, math.ceil(usable_cpus() / 2)),  # several groups step at once
            max_num_frames_per_episode=min(given.get("max_num_frames_per_episode") or _NO_LIMIT, steps_limit),
            repeat_action_probability=given.get("repeat_action_probability", 0.25),
            full_action_space=given.get("full_action_space", False),
            stack_num=atari.STACK,
            frameskip=_FRAMES_IN_A_STEP,
            noop_max=most_no_ops + 1,  # it draws fewer than this
            reward_clipping=False,
            use_fire_reset=False,
        )
        self.count = count
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space
        self.layers: list[Any] = [self._games]
        self._is_stepping = False

    def reset(self, seed: int) -> View:
        self._settle()
        self._ages = np.zeros(self.count, np.intp)  # steps since each game's reset
        self._ended = np.zeros(self.count, bool)
        return self._view(*self._games.reset(seed=seed % _SEEDS))

    def send(self, actions: NDArray[np.intp]) -> None:
        self._games.send(actions)
        self._is_stepping = True

    def step(self, actions: Any, wanted: Mask | None = None) -> Step:
        if not self._is_stepping:
            self.send(actions)
        self._is_stepping = False
        frames, rewards, terminated, truncated, info = self._games.recv()
        self._ages = np.where(self._ended, 0, self._ages + 1)
        self._ended = terminated | truncated
        return Step(self._view(frames, info), rewards.astype(np.float64), terminated, truncated)

    def measures(self, which: Mask) -> Measures:
        return measures.in_vector_info({key: it for key, it in self._info.items() if key != "env_id"}, which)

    def close(self) -> None:
        self._settle()
        self._games = None  # which ends its threads
        self.layers = []

    def _settle(self) -> None:
        if self._is_stepping:
            self._is_stepping = False
            self._games.recv()

    def _view(self, frames: NDArray[np.uint8], info: dict[str, Any]) -> View:
        """ale-py fills a young episode's stack with zeros, where Gymnasium repeats the first frame."""
        for game in np.flatnonzero(self._ages < atari.STACK - 1):
            first = atari.STACK - 1 - self._ages[game]
            frames[game, :first] = frames[game, first]
        self._info = info
        return View(self.count, frames)
