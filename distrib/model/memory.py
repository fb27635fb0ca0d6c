"""Memory as traces: the last few observations and actions, their decaying sums, and the episode's first observation.

Nothing here is learned, and the state is a linear recurrence that starts from zeros. So the learner only sees wider
observations, and ONNX can take and return the state.
"""

import hashlib
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.model.actions import Columns
from distrib.model.scales import Numbers
from distrib.model.spaces import Memory, Part, Spaces

LAGS = 4
RATES = np.array([1 / 4, 1 / 16, 1 / 64, 1 / 256, 0], np.float32)
GAINS = np.sqrt(RATES) / 2  # so that the sums of noise are about equally large
FIRST_GAINS = np.where(RATES > 0, GAINS, np.float32(1))  # the sum that never decays takes in only the first step
FRAMES = 4  # of an image that is no stack already
LIMIT = 1e6  # spreads, within which a traced number is held
MOST_OF_PIXELS, MOST_OF_NUMBERS, MOST_OF_ACTIONS = 32, 64, 32  # features that are traced; more are projected onto these

_MOST_PLANES = 255


def memory_for(spaces: Spaces, lows: NDArray[Any], highs: NDArray[Any]) -> Memory:
    """Sets up traces for an environment whose encoded observations were seen to lie between these bounds."""
    lows, highs = np.nan_to_num([lows, highs], posinf=0, neginf=0).astype(np.float64)
    image = spaces.image
    pixels = image.pixels if image else 0
    middles, ranges = (lows + highs) / 2, highs - lows
    # A sum of numbers that lie far from zero would mostly count the steps.
    origins = np.where(np.abs(middles) > 2 * ranges, middles, 0)[pixels:]
    spreads = np.where(ranges > 0, ranges, 1)[pixels:]
    memory = Memory(tuple(origins.astype(np.float32).tolist()), tuple(spreads.astype(np.float32).tolist()))
    if image is None:
        return memory
    newest = slice(pixels - pixels // image.stack, pixels)
    spread = float(highs[newest].max() - lows[newest].min()) or 1.0
    background = lows[newest]
    offsets = background / spread @ signs(len(background), MOST_OF_PIXELS)
    frames = FRAMES if image.stack == 1 and image.planes * FRAMES <= _MOST_PLANES else 1
    return replace(memory, frames=frames, pixel_spread=spread, pixel_offsets=tuple(offsets.astype(np.float32).tolist()))


def signs(rows: int, columns: int) -> Numbers:
    """A fixed projection that about keeps lengths. It comes from a hash, so it is the same in every release."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"distrib").digest(rows * columns // 8), np.uint8))
    return (2 * bits.reshape(rows, columns).astype(np.float32) - 1) / np.float32(np.sqrt(columns))


class Traces:
    """The recurrence of one environment's spaces.

    A state holds, in order: 1 once the episode has begun, the last action's features, `LAGS` earlier feature vectors,
    a sum for each of `RATES`, and the earlier frames of an image. A feature vector is of the pixels, the other inputs
    and the last action.
    """

    def __init__(self, spaces: Spaces) -> None:
        assert spaces.memory
        self.memory = memory = spaces.memory
        self._spaces = spaces
        image = spaces.image
        self.pixels = image.pixels if image else 0
        self.frame_pixels = self.pixels // image.stack if image else 0
        self.origins, self.spreads = np.array([memory.origins, memory.spreads], np.float32)
        self.of_pixels = signs(self.frame_pixels, MOST_OF_PIXELS) / np.float32(memory.pixel_spread)
        self.pixel_offsets = np.array(memory.pixel_offsets, np.float32)
        self.of_numbers = signs(len(self.origins), MOST_OF_NUMBERS) if len(self.origins) > MOST_OF_NUMBERS else None
        self.of_actions = _action_features(spaces)
        others = spaces.parts[bool(image) :]
        is_number = np.repeat([part.kind == "numbers" for part in others], [part.width for part in others]).astype(bool)
        if self.of_numbers is not None:
            is_number = np.full(MOST_OF_NUMBERS, is_number.any())
        self.action_width = self.of_actions.shape[1]
        # An earlier number is shown as its change, since a speed is small beside a position.
        self.is_number = np.pad(is_number, (len(self.pixel_offsets), self.action_width)).astype(np.float32)
        self.width = len(self.is_number)
        sizes = 1, self.action_width, LAGS * self.width, len(RATES) * self.width, (memory.frames - 1) * self.pixels
        ends = np.cumsum(sizes).tolist()
        self.begun, self.action, self.lags, self.sums, self.frames = map(slice, [0, *ends], ends)
        self.state_size: int = ends[-1]

    @cached_property
    def seen(self) -> Spaces:
        """The spaces as the network and the replay see them."""
        spaces, frames = self._spaces, self.memory.frames
        added = self.action_width + (LAGS + len(RATES)) * self.width
        parts = [*spaces.parts, Part(("memory",), (added,), "float32", "numbers", scaled=True)]
        image = spaces.image
        if image and frames > 1:
            parts[0] = replace(parts[0], shape=(frames, *parts[0].shape))
            image = replace(image, planes=frames * image.planes, stack=frames if image.dtype == "uint8" else 1)
        return replace(spaces, parts=tuple(parts), image=image, memory=None)

    def blank(self, rows: int) -> Numbers:
        return np.zeros((rows, self.state_size), np.float32)

    @np.errstate(all="ignore")
    def observe(self, state: Numbers, encoded: NDArray[Any]) -> tuple[Numbers, Numbers]:
        """Returns the network's inputs, and the state that has taken these observations in."""
        rows, pixels = len(state), self.pixels
        begun, action = state[:, self.begun], state[:, self.action]
        numbers = np.nan_to_num((encoded[:, pixels:] - self.origins) / self.spreads).clip(-LIMIT, LIMIT)
        features = [numbers if self.of_numbers is None else numbers @ self.of_numbers, action]
        if pixels:
            newest = np.nan_to_num(encoded[:, pixels - self.frame_pixels : pixels].astype(np.float32))
            features.insert(0, (newest @ self.of_pixels - self.pixel_offsets).clip(-LIMIT, LIMIT))
        now = np.concatenate(features, axis=1, dtype=np.float32)[:, None]

        earlier = state[:, self.lags].reshape(rows, LAGS, -1) + (1 - begun[:, None]) * self.is_number * now
        later = np.concatenate([now, earlier[:, :-1]], axis=1)
        gains = np.where(begun > 0, GAINS, FIRST_GAINS)[:, :, None]
        sums = (1 - RATES[:, None]) * state[:, self.sums].reshape(rows, len(RATES), -1) + gains * now
        frames = state[:, self.frames]
        if self.memory.frames > 1:
            frames = np.where(begun > 0, frames, np.tile(encoded[:, :pixels], self.memory.frames - 1))
        shown, later, sums = (it.reshape(rows, -1) for it in (earlier - self.is_number * later, later, sums))
        inputs = np.concatenate([frames, encoded, action, shown, sums], axis=1, dtype=np.float32)
        kept = inputs[:, pixels : self.memory.frames * pixels]
        return inputs, np.concatenate([np.ones_like(begun), action, later, sums, kept], axis=1)

    def note_actions(self, state: Numbers, columns: Columns) -> None:
        state[:, self.action] = self.of_actions[columns.reshape(len(state), -1)].sum(axis=1)


@lru_cache(8)
def _traces(spaces: Spaces) -> Traces:
    return Traces(spaces)


def traces_of(spaces: Spaces) -> Traces | None:
    return _traces(spaces) if spaces.memory else None


def as_seen(spaces: Spaces) -> Spaces:
    """The spaces as the network and the replay see them: with any traces as one more part of the observation."""
    return _traces(spaces).seen if spaces.memory else spaces


def _action_features(spaces: Spaces) -> Numbers:
    """[head's columns, features]: a category is one-hot, and a Box's choice is one number from -1 to 1."""
    space = spaces.action_space
    choices = space.dimensions
    is_ordered = space.ordered[choices.dimension_of]
    feature = np.cumsum(~is_ordered | (choices.place_of == 0)) - 1
    middle = (np.array(choices.counts)[choices.dimension_of] - 1) / 2
    value = np.where(is_ordered, (choices.place_of - middle) / np.maximum(middle, 0.5), 1)
    width = int(feature[-1]) + 1
    table = value[:, None] * (signs(width, MOST_OF_ACTIONS) if width > MOST_OF_ACTIONS else np.eye(width))[feature]
    return (table[space.combinations].sum(axis=1) if space.joint else table).astype(np.float32)
