"""Finding an action mask, wherever an environment gives it."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from distrib.envs.batch import Path, leaves
from distrib.errors import DistribError
from distrib.model.acting import MASK_FORM

NAMES = ("action_mask", "action_masks")  # what a mask is called: as a key of an info or an observation, or as a method

Fetch = Callable[[], Any]


def in_info(info: Mapping[str, Any]) -> Any:
    mask = info.get(NAMES[0])
    return info.get(NAMES[1]) if mask is None else mask


def path_in(observation_space: gym.Space[Any], actions: int) -> Path:
    """The path to the leaf of an observation that is an action mask, or () if there is none."""
    for path, space in leaves(observation_space):
        if path and path[-1] in NAMES:
            if space.shape is None or math.prod(space.shape) != actions:
                raise DistribError(
                    f"observation['{path[-1]}'] is {space}, but there are {actions} actions. {MASK_FORM}"
                )
            return path
    return ()


def fetcher(layers: Sequence[Any]) -> Fetch | None:
    """Finds a function that fetches a mask which a step does not hand over, if there is one.

    Wrappers are looked through, unless they change the actions.
    """
    space = layers[0].action_space
    if not isinstance(space, gym.spaces.Discrete):
        return None
    for depth, layer in enumerate(layers):
        if getattr(layer, "action_space", None) != space:
            break
        if path := path_in(layer.observation_space, int(space.n)):
            if depth == 0:
                break  # `Spaces` reads this mask from the observation itself
            layers[depth - 1].env = tap = _Tap(layer, path)
            return tap.mask
        if method := method_of(layer):
            return method
    return None


def method_of(layer: Any) -> Fetch | None:
    for name in NAMES:
        if isinstance(getattr(type(layer), name, None), property):
            return partial(getattr, layer, name)
        if callable(method := getattr(layer, name, None)):
            try:
                inspect.signature(method).bind()
            except TypeError:  # it wants a state, as Taxi's does
                continue
            return method
    return None


def stacked(masks: Sequence[Any], actions: int) -> NDArray[Any] | None:
    """Stacks masks as [environments, actions]. An environment that gives no mask allows everything."""
    if all(mask is None for mask in masks):
        return None
    rows = [np.ones(actions, bool) if mask is None else np.asarray(mask).reshape(-1) for mask in masks]
    for row in rows:
        if len(row) != actions:
            raise DistribError(f"action_mask has {len(row)} entries, but there are {actions} actions. {MASK_FORM}")
    return np.array(rows)


class _Tap(gym.ObservationWrapper[Any, Any, Any]):
    """Sits under a wrapper that flattens or drops the mask of an observation, and remembers that mask."""

    def __init__(self, env: gym.Env[Any, Any], path: Path) -> None:
        super().__init__(env)
        self._path = path
        self._mask = None

    def observation(self, observation: Any) -> Any:
        self._mask = reduce(getitem, self._path, observation)
        return observation

    def mask(self) -> Any:
        return self._mask
