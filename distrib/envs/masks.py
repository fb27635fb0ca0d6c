"""Finding an action mask, wherever an environment gives it."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium as gym
from numpy.typing import NDArray

from distrib.envs.batch import Path, leaves
from distrib.errors import DistribError
from distrib.model.actions import ActionSpace

NAMES = ("action_mask", "action_masks")  # what a mask is called: as a key of an info or an observation, or as a method

Fetch = Callable[[], Any]


def in_info(info: Mapping[str, Any]) -> Any:
    mask = info.get(NAMES[0])
    return info.get(NAMES[1]) if mask is None else mask


def path_in(observation_space: gym.Space[Any], actions: ActionSpace) -> Path:
    """The path to the leaf of an observation that is an action mask, or to the Tuple or Dict of such leaves."""
    found = list(leaves(observation_space)) if len(actions.maskable) else []
    for path, _ in found:
        for depth in range(len(path), len(path) - 1 if actions.is_discrete else 0, -1):
            if depth and path[depth - 1] in NAMES:
                masks = [space for inner, space in found if inner[:depth] == path[:depth]]
                if sum(math.prod(space.shape or ()) for space in masks) != len(actions.maskable):
                    shown = masks[0] if len(masks) == 1 else masks
                    raise DistribError(
                        f"observation['{path[depth - 1]}'] is {shown}, but {actions.mask_size}. {actions.mask_form}"
                    )
                return path[:depth]
    return ()


def fetcher(layers: Sequence[Any], actions: ActionSpace) -> Fetch | None:
    """Finds a function that fetches a mask which a step does not hand over, if there is one.

    Wrappers are looked through, unless they change the actions.
    """
    space = layers[0].action_space
    if not len(actions.maskable):
        return None
    for depth, layer in enumerate(layers):
        if getattr(layer, "action_space", None) != space:
            break
        if path := path_in(layer.observation_space, actions):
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


def stacked(masks: Sequence[Any], actions: ActionSpace) -> NDArray[Any] | None:
    """Stacks masks as [environments, entries], unless there are none."""
    return None if all(mask is None for mask in masks) or not len(actions.maskable) else actions.stacked_masks(masks)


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
