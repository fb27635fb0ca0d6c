"""Copies of a single environment, stepped one after another.

Gymnasium's SyncVectorEnv does this too, but it merges every key of every `info` into arrays. That is slow, and it
fails on a value whose length or type varies. Only the mask is read in every step.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from distrib.envs import contract, controls, masks, measures
from distrib.envs.batch import Path, Step, View, layers_of, leaves
from distrib.episodes import Measures
from distrib.errors import DistribError
from distrib.model.actions import one_of
from distrib.model.argmax import Mask
from distrib.model.spaces import nested

_ONE_AT_A_TIME = (
    "If only one copy of this environment may exist at a time, "
    "train with --actors 1 --set envs_per_actor=1 --set eval_every=0."
)


class Copies:
    def __init__(self, envs: Sequence[gym.Env[Any, Any]], is_lent: bool = False) -> None:
        """Environments that are lent stay open when this is closed."""
        self.envs = envs
        self._is_lent = is_lent
        self.count = len(envs)
        self.layers = layers_of(envs[0])
        contract.check_distinct(list(envs))
        contract.check_spaces(envs[0], "observation_space", "action_space")
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._actions = controls.described(self.action_space)
        self._shapes = {path: space.shape for path, space in leaves(self.observation_space)}
        self._fetchers = [masks.fetcher(layers_of(env), self._actions) for env in envs]
        self._observations: list[Any] = [None] * self.count
        self._infos: list[Any] = [{}] * self.count
        self._info_masks: list[Any] = [None] * self.count
        self._fetched_masks: list[Any] = [None] * self.count
        self._ended = np.zeros(self.count, bool)
        self._is_seeded = False

    @classmethod
    def made_by(cls, factory: Callable[[], Any], count: int) -> Self:
        """Makes `count` copies. If one cannot be made, those before it are closed."""
        with ExitStack() as opened:
            envs: list[gym.Env[Any, Any]] = []
            while len(envs) < count:
                try:
                    envs.append(contract.check_single(factory()))
                except Exception as error:
                    if envs:
                        error.add_note(f"That was copy {len(envs) + 1}. {_ONE_AT_A_TIME}")
                    raise
                opened.callback(envs[-1].close)
            copies = cls(envs)
            opened.pop_all()
        return copies

    def reset(self, seed: int) -> View:
        for place, env in enumerate(self.envs):
            if not self._is_seeded:
                _seed_what_reset_may_miss(env, seed + place)
            self._note(place, *contract.reset_results(env.reset(seed=seed + place)))
        self._ended = np.zeros(self.count, bool)
        self._is_seeded = True
        return self._view()

    def step(self, actions: Any, wanted: Mask | None = None) -> Step:
        rewards = np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        if self._actions.is_discrete:
            actions = actions.astype(self.action_space.dtype)
        ended = self._ended.tolist()
        for place in range(self.count) if wanted is None else np.flatnonzero(wanted).tolist():
            env = self.envs[place]
            if ended[place]:
                self._note(place, *contract.reset_results(env.reset(seed=None)))
                continue
            observation, reward, is_over, is_cut, info = contract.step_results(env.step(one_of(actions, place)))
            rewards[place] = reward if type(reward) is float else contract.one_number(reward, "reward")
            if is_over is not False:
                terminated[place] = is_over = bool(contract.one_number(is_over, "terminated"))
            if is_cut is not False:
                truncated[place] = contract.one_number(is_cut, "truncated")
            self._note(place, observation, info, is_over)
        self._ended = terminated | truncated if wanted is None else np.where(wanted, terminated | truncated, ended)
        return Step(self._view(), rewards, terminated, truncated)

    def measures(self, which: Mask) -> Measures:
        return measures.in_infos([self._infos[place] for place in np.flatnonzero(which).tolist()])

    def close(self) -> None:
        """Closes every copy, even if one of them raises."""
        with ExitStack() as closing:
            for env in () if self._is_lent else self.envs:
                closing.callback(env.close)
            self.envs = []

    def _note(self, place: int, observation: Any, info: Any, is_terminal: bool = False) -> None:
        """Records one copy's observation and masks.

        A terminal state has no actions, so `action_masks()` need not work there, and is not called.
        """
        self._observations[place] = observation
        self._infos[place] = info
        self._info_masks[place] = masks.in_info(info) if info else None
        if fetch := self._fetchers[place]:
            self._fetched_masks[place] = None if is_terminal else fetch()

    def _view(self) -> View:
        actions = self._actions
        observations = nested({path: self._stacked(path) for path in self._shapes})
        info_masks, fetched = masks.stacked(self._info_masks, actions), masks.stacked(self._fetched_masks, actions)
        return View(self.count, observations, info_masks, fetched)

    def _stacked(self, path: Path) -> NDArray[Any]:
        values = self._observations
        try:
            for key in path:
                values = [value[key] for value in values]
            return np.array(values)
        except (LookupError, TypeError, ValueError):
            name = ".".join(["observation", *map(str, path)])
            raise DistribError(
                f"{name} is missing, or does not always have the shape {self._shapes[path]} that the environment's "
                "observation_space gives it. Make the two agree."
            ) from None


def _seed_what_reset_may_miss(env: gym.Env[Any, Any], seed: int) -> None:
    """Seeds an environment that samples its own spaces, or whose reset does not pass its seed on to Gymnasium's."""
    inner = env.unwrapped
    for_env, for_observations, for_actions = np.random.SeedSequence(seed).generate_state(3)
    if getattr(inner, "_np_random", True) is None:
        inner.np_random = np.random.default_rng(for_env)
    for name, its_seed in (("observation_space", for_observations), ("action_space", for_actions)):
        if isinstance(space := getattr(inner, name, None), gym.Space):
            space.seed(int(its_seed))
