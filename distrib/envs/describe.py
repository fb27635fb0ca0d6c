"""From Gymnasium's spaces to the plain description that a policy carries."""

from typing import Any

import gymnasium as gym
import numpy as np

from distrib.envs import controls, masks
from distrib.envs.batch import Path, leaves
from distrib.envs.images import image_in
from distrib.errors import DistribError
from distrib.model.spaces import MODEST_BOUND, Part, Spaces

MOST_INPUTS = 1 << 20


def describe(observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> Spaces:
    """Describes an environment as far as its spaces alone tell. Playing it shows the rest."""
    actions = controls.described(action_space)
    found = [(_part(leaf, path), image_in(leaf)) for path, leaf in leaves(observation_space)]
    found.sort(key=lambda leaf: -leaf[1].pixels if leaf[1] else 0)  # the largest image gets the convolutions
    spaces = Spaces(
        parts=tuple(part for part, _ in found),
        actions=0,
        first_action=0,
        masked=False,
        image=found[0][1] if found else None,
        mask_path=masks.path_in(observation_space, actions),
    ).with_actions(actions)
    if not 0 < spaces.width <= MOST_INPUTS:
        raise DistribError(f"This environment has {spaces.width:,} inputs. The limits are 1 to {MOST_INPUTS:,} inputs.")
    return spaces


def _part(space: gym.Space[Any], path: Path) -> Part:
    dtype = str(space.dtype)
    match space:
        case gym.spaces.Discrete():
            return Part(path, (), dtype, "categories", (int(space.n),), (int(space.start),))
        case gym.spaces.MultiDiscrete():
            counts, starts = (tuple(values.ravel().tolist()) for values in (space.nvec, space.start))
            return Part(path, space.shape, dtype, "categories", counts, starts)
        case gym.spaces.MultiBinary():
            return Part(path, space.shape, dtype, "bytes")
        case gym.spaces.Box() if space.dtype in (np.uint8, np.bool_):
            return Part(path, space.shape, dtype, "bytes", scaled=bool((space.high > 1).any()))
        case gym.spaces.Box():
            is_modest = bool((space.low >= -MODEST_BOUND).all() and (space.high <= MODEST_BOUND).all())
            return Part(path, space.shape, dtype, "numbers", scaled=True, modest=is_modest)
    name = "observation" + "".join(f"[{key!r}]" for key in path)
    cure = "Turn it into a Box or a Discrete with a gymnasium.ObservationWrapper."
    if len(path) == 1:
        cure = (
            "To drop it, train on a function that returns gymnasium.wrappers.FilterObservation(env, keys), "
            "with the keys to keep."
        )
    raise DistribError(f"distrib cannot use {name}, a {type(space).__name__}: it is not a fixed set of numbers. {cure}")
