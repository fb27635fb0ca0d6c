"""From Gymnasium's action spaces to dimensions of choices."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from distrib.errors import DistribError
from distrib.model.actions import ActionSpace, Control, Path

MOST_DIMENSIONS = 256
MOST_CHOICES = 4096
# A few categories are chosen as one, which is exact where the best choice in one dimension depends on another's.
MOST_COMBINATIONS = 36
_BINS = ((3, 21), (4, 11), (8, 7), (MOST_DIMENSIONS, 3))  # up to so many dimensions of Boxes get so many bins


def described(space: gym.Space[Any]) -> ActionSpace:
    controls = list(_controls(space, (), ()))
    dimensions = sum(len(control.counts) for control in controls)
    if not 0 < dimensions <= MOST_DIMENSIONS:
        raise DistribError(f"The action space has {dimensions:,} dimensions, and distrib takes 1 to {MOST_DIMENSIONS}.")
    ordered = sum(len(control.counts) for control in controls if control.ordered)
    combinations = math.prod(count for control in controls for count in control.counts)
    is_joint = dimensions > 1 and not ordered and combinations <= MOST_COMBINATIONS
    return with_bins(ActionSpace(tuple(controls), is_joint), next(bins for most, bins in _BINS if ordered <= most))


def with_bins(space: ActionSpace, bins: int) -> ActionSpace:
    space = ActionSpace(tuple(control.with_bins(bins) for control in space.controls), space.joint)
    if space.dimensions.size > MOST_CHOICES:
        what = "actions" if space.is_discrete else "choices in all its dimensions"
        raise DistribError(f"This environment has {space.dimensions.size:,} {what}. The limit is {MOST_CHOICES:,}.")
    return space


def _controls(space: gym.Space[Any], path: Path, in_tuples: tuple[bool, ...]) -> Iterator[Control]:
    name = "action" + "".join(f"[{key!r}]" for key in path) if path else "the action space"
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple) and len(space.spaces):
        is_tuple = isinstance(space, gym.spaces.Tuple)
        for key, inner in space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces):
            yield from _controls(inner, (*path, key), (*in_tuples, is_tuple))
        return
    shape = tuple(map(int, space.shape or ()))
    if (size := math.prod(shape)) > MOST_DIMENSIONS or not size:
        raise DistribError(f"{name.capitalize()} has {size:,} dimensions, and distrib takes 1 to {MOST_DIMENSIONS}.")
    match space:
        case gym.spaces.Discrete():
            lows, highs = np.array([space.start]), np.array([int(space.start) + int(space.n) - 1])
        case gym.spaces.MultiDiscrete():
            lows, highs = space.start, space.start.astype(np.int64) + space.nvec - 1
        case gym.spaces.MultiBinary():
            lows, highs = np.zeros(shape), np.ones(shape)
        case gym.spaces.Box():
            lows, highs = space.low.astype(np.float64), space.high.astype(np.float64)
            if not space.is_bounded() or max(-lows.min(), highs.max()) > (1e30 if space.dtype.kind == "f" else 2**53):
                raise DistribError(
                    f"distrib cannot use {name}, an unbounded {space}: it tries actions on a grid between the bounds. "
                    "Give the Box the least and the greatest values that are of use."
                )
        case _:
            raise DistribError(
                f"distrib cannot use {name}, {space}. It takes Discrete, MultiDiscrete, MultiBinary and a bounded Box, "
                "and a Tuple or a Dict of those."
            )
    lows, highs = (np.ravel(bounds).astype(np.float64) for bounds in (lows, highs))
    is_ordered = isinstance(space, gym.spaces.Box)
    counts = (1,) * size if is_ordered else tuple(int(it) + 1 for it in highs - lows)
    yield Control(
        path, in_tuples, shape, str(space.dtype), tuple(lows.tolist()), tuple(highs.tolist()), counts, is_ordered
    )
