"""Telling from an environment whether it gives an image, which way round, and whether that is a stack of frames."""

import math
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from distrib.model.convolution import SMALLEST_GRID
from distrib.model.spaces import Image

_MOST_PLANES = 255
_MOST_STEPS, _ENOUGH_CHANGES = 256, 8  # to tell a stack of frames from an image that stands still


def image_in(space: gym.Space[Any]) -> Image | None:
    """The image that a space holds, or None.

    Two axes make an image only if they hold bytes: a matrix of floats is more often a table.
    """
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return None
    is_binary = isinstance(space, gym.spaces.MultiBinary)
    shape = space.shape
    in_bytes = is_binary or space.dtype in (np.uint8, np.bool_)
    if not (2 if in_bytes else 3) <= len(shape) <= 4:
        return None
    axes = list(range(len(shape)))
    if len(shape) > 2:
        first, middle, last = shape[-3:]
        if first == middle or (middle != last and last < first):  # the channels come last
            axes.insert(-3, axes[-1])
            axes.pop()
    *planes, height, width = (shape[axis] for axis in axes)
    if min(height, width) < SMALLEST_GRID or math.prod(planes) > _MOST_PLANES:
        return None
    brightest = (
        float(np.abs(np.array([space.low, space.high], float)).max()) if isinstance(space, gym.spaces.Box) else 1
    )
    return Image(
        tuple(axes), math.prod(planes), height, width, min(brightest, 1e30), "uint8" if in_bytes else "float32"
    )


class StackWatch:
    """Finds out whether an image is a stack of frames.

    Wrappers can hide a stack, so the images themselves are watched.
    """

    def __init__(self, image: Image) -> None:
        self._image = image
        stacks = [stack for stack in range(image.planes, 1, -1) if image.planes % stack == 0 and image.dtype == "uint8"]
        self._candidates = [
            replace(image, stack=stack, zero_padded=zeros) for stack in stacks for zeros in (False, True)
        ]
        self._before: NDArray[np.uint8] | None = None
        self._steps = self._changes = 0

    @property
    def is_unsure(self) -> bool:
        return bool(self._candidates) and self._changes < _ENOUGH_CHANGES and self._steps < _MOST_STEPS

    def add(self, pixels: NDArray[np.uint8], begins_episode: bool) -> None:
        before = None if begins_episode else self._before
        self._candidates = [candidate for candidate in self._candidates if _follows(candidate, before, pixels)]
        self._changes += before is not None and not np.array_equal(pixels, before)
        self._before = pixels
        self._steps += 1

    def image(self) -> Image:
        return self._candidates[0] if self._candidates and self._changes >= _ENOUGH_CHANGES else self._image


def _follows(image: Image, before: NDArray[np.uint8] | None, now: NDArray[np.uint8]) -> bool:
    frames = now.reshape(image.stack, -1)
    older = before.reshape(frames.shape)[1:] if before is not None else 0 if image.zero_padded else frames[-1]
    return bool((frames[:-1] == older).all())
