"""A plain description of an environment's spaces, which turns its observations into the network's inputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.model.actions import ActionSpace, Control
from distrib.model.convolution import SMALLEST_PICTURE
from distrib.model.scales import AS_IS, CONSTANT, SCALED_LIMIT, UNSCALED, Scales

MODEST_BOUND = 32


@dataclass(frozen=True)
class Part:
    """One leaf of a possibly nested observation."""

    path: tuple[str | int, ...]  # keys and indices, from the outside in
    shape: tuple[int, ...]
    dtype: str  # as the environment gives it
    kind: Literal["numbers", "bytes", "categories"]
    counts: tuple[int, ...] = ()  # for categories, per element: how many there are, and the first
    starts: tuple[int, ...] = ()
    # The replay holds (x - centre) / spread, per element, if these are given. That saves the digits of a wide number
    # that float32 would lose. In format 1 it was the only scaling.
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    clipped: bool = True  # whether that quotient is held within SCALED_LIMIT
    scaled: bool = False  # whether it passes through `Scales` on its way into the network
    modest: bool = False  # whether its space's bounds are all within MODEST_BOUND, as if chosen for a network

    @cached_property
    def scaling(self) -> NDArray[np.float32]:
        return np.array([self.centres, self.spreads], np.float32)

    @property
    def width(self) -> int:
        return sum(self.counts) if self.kind == "categories" else math.prod(self.shape)

    @property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])

    def element_name(self, index: Iterable[int | np.integer]) -> str:
        places = ", ".join(map(str, index))
        return f"{self.name}[{places}]" if places else self.name


@dataclass(frozen=True)
class Image:
    """How a part of an observation is read as an image. It is encoded as [planes, height, width]."""

    axes: tuple[int, ...]  # the part's axes, in that order
    planes: int
    height: int
    width: int
    brightest: float  # the largest magnitude that its space allows
    dtype: str  # in pages
    stack: int = 1  # its planes are this many frames, oldest first, and each step brings one new frame
    zero_padded: bool = False  # frames from before the episode are zeros, and not copies of its first

    @property
    def is_picture(self) -> bool:
        """Whether it is too large to be a grid."""
        return min(self.height, self.width) >= SMALLEST_PICTURE

    @property
    def pixels(self) -> int:
        return self.planes * self.height * self.width


@dataclass(frozen=True)
class Memory:
    """The fixed numbers of the traces in memory.py."""

    origins: tuple[float, ...]  # each input that is no pixel is traced as (x - origin) / spread
    spreads: tuple[float, ...]
    frames: int = 1  # images that the network sees at once
    pixel_spread: float = 1
    pixel_offsets: tuple[float, ...] = ()  # taken off the projection of the pixels


@dataclass(frozen=True)
class Spaces:
    parts: tuple[Part, ...]
    actions: int  # columns of the head
    first_action: int  # what a Discrete space calls action 0
    masked: bool  # the environment gives a mask beside the observation: in its info, or from a method
    trading: bool = False  # actions are target positions, behind the gates of gates.py
    image: Image | None = None  # of the first part
    mask_path: tuple[str | int, ...] = ()  # of the part or the parts that are an action mask, if there is one
    own_scales: tuple[tuple[float, ...], ...] = ()  # centres and spreads, from an environment that knows them
    controls: tuple[Control, ...] = ()  # of an action space that is not Discrete; see ActionSpace
    joint: bool = False
    memory: Memory | None = None

    @cached_property
    def action_space(self) -> ActionSpace:
        if self.controls:
            return ActionSpace(self.controls, self.joint)
        return ActionSpace.discrete(self.actions, self.first_action)

    def with_actions(self, space: ActionSpace) -> "Spaces":
        if space.is_discrete:
            return replace(self, actions=space.head.size, first_action=int(space.controls[0].lows[0]))
        return replace(self, actions=space.head.size, controls=space.controls, joint=space.joint)

    @cached_property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @cached_property
    def dtype(self) -> str:
        """The dtype of an encoded observation."""
        return dtype_of(self.parts)

    @cached_property
    def mask_parts(self) -> list[Part]:
        """The parts that make up the mask, in the order of the dimensions that they are for."""
        depth, paths = len(self.mask_path), [control.path for control in self.action_space.controls]

        def order(part: Part) -> int:
            return next((place for place, path in enumerate(paths) if part.path[depth:][: len(path)] == path), 0)

        return sorted((part for part in self.parts if depth and part.path[:depth] == self.mask_path), key=order)

    @property
    def outline(self) -> str:
        """The spaces in a few words, for a message about a mismatch."""
        parts = ", ".join(
            f"{part.name} of shape {part.shape}" + f" with {part.width} categories" * (part.kind == "categories")
            for part in self.parts[:3]
        )
        return f"{parts}{', …' * (len(self.parts) > 3)}, {self.action_space.outline}{' with masks' * self.masked}"

    def unstacked(self) -> "Spaces":
        return replace(self, image=self.image and replace(self.image, stack=1, zero_padded=False))

    def first_scales(self) -> Scales:
        """The input scales of a run that has seen nothing yet."""
        if not any(part.scaled for part in self.parts):
            return UNSCALED
        if self.own_scales:
            return Scales(*np.array(self.own_scales, np.float32))
        spreads = self.for_each_entry([CONSTANT if part.scaled else AS_IS for part in self.parts]).astype(np.float32)
        return Scales(np.zeros_like(spreads), spreads, self.image.planes if self.image else 0)

    def for_each_entry(self, values: Sequence[Any]) -> NDArray[Any]:
        """Expands a value for each part to one for each entry of `Scales`."""
        entries = [self.image.planes if self.image and place == 0 else it.width for place, it in enumerate(self.parts)]
        return np.repeat(values, entries)

    def masks_in(self, observations: Any, batch_shape: tuple[int, ...]) -> NDArray[Any] | None:
        """The action masks inside the observations, [rows, entries], or None if they hold none."""
        masks = [leaf(observations, part, batch_shape).reshape(-1, math.prod(part.shape)) for part in self.mask_parts]
        return np.concatenate(masks, axis=1) if masks else None

    def not_finite_in(self, observations: Any, batch_shape: tuple[int, ...] = ()) -> str | None:
        """Names the first number that is NaN, or infinite as a float32."""
        for part in self.parts:
            values = leaf(observations, part, batch_shape)
            if values.dtype.kind == "f":
                values = values.astype(np.float64)
                if len(odd := np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))):
                    return f"{part.element_name(odd[0][len(batch_shape) :])} is {values[tuple(odd[0])]:g}"
        return None

    def encode_batch(self, observations: Any, rows: int, first: int | None = None) -> NDArray[Any]:
        """Observations as a vector environment gives them -> [rows, width], or only the `first` of those rows.

        Categories become one-hot.
        """
        return self.encode(observations, (rows,), first)

    def as_batch(self, observations: Any) -> tuple[Any, int]:
        """Gives observations as a vector environment would, and their number. A list holds one for each row."""
        if isinstance(observations, list) and self.parts[0].path:
            stacked = {part.path: [leaf(it, part, ()) for it in observations] for part in self.parts}
            observations = nested(stacked)
        first, part = _at_path(observations, self.parts[0]), self.parts[0]
        if not first.ndim or (first.shape == part.shape and first.size > 1):
            raise DistribError(f"{part.name} has shape {first.shape}, which is no batch. Give a single one to `act`.")
        return observations, len(first)

    def encode(self, observations: Any, batch_shape: tuple[int, ...], first: int | None = None) -> NDArray[Any]:
        given = math.prod(batch_shape)
        rows = first or given
        encoded = np.zeros((rows, self.width), self.dtype)
        column = 0
        for part in self.parts:
            values = leaf(observations, part, batch_shape).reshape(given, *part.shape)[:rows]
            if self.image and column == 0:
                values = values.transpose(0, *(1 + axis for axis in self.image.axes))
            values = values.reshape(rows, -1)
            if part.kind == "categories":
                values = values.astype(np.intp) - part.starts
                if ((values < 0) | (values >= part.counts)).any():
                    raise DistribError(f"{part.name} is outside the environment's observation space")
                firsts = column + np.cumsum(part.counts) - part.counts
                encoded[np.arange(rows)[:, None], firsts + values] = 1
            elif part.centres:
                centres, spreads = part.scaling
                scaled = (values - centres) / spreads
                encoded[:, column : column + part.width] = (
                    scaled.clip(-SCALED_LIMIT, SCALED_LIMIT) if part.clipped else scaled
                )
            else:
                encoded[:, column : column + part.width] = values
                may_not_fit = part.kind == "bytes" and values.dtype not in (np.uint8, np.bool_)
                if may_not_fit and (encoded[:, column : column + part.width] != values).any():
                    raise DistribError(
                        f"{part.name} holds numbers that its space's dtype, {part.dtype}, cannot. "
                        "Give the space the dtype of the observations."
                    )
            column += part.width
        return encoded


def dtype_of(parts: tuple[Part, ...]) -> str:
    return "float32" if any(part.kind == "numbers" for part in parts) else "uint8"


def nested(values: dict[tuple[str | int, ...], Any]) -> Any:
    """Builds nested dicts from leaves that are keyed by their paths."""
    if () in values:
        return values[()]
    root: dict[str | int, Any] = {}
    for (*outer, last), value in values.items():
        level = root
        for key in outer:
            level = level.setdefault(key, {})
        level[last] = value
    return root


def _at_path(observations: Any, part: Part) -> NDArray[Any]:
    try:
        for key in part.path:
            observations = observations[key]
        return np.asarray(observations)
    except (LookupError, TypeError):
        raise DistribError(f"{part.name} is missing") from None
    except ValueError:
        raise DistribError(f"{part.name} has rows of different lengths") from None


def leaf(observations: Any, part: Part, batch_shape: tuple[int, ...]) -> NDArray[Any]:
    values = _at_path(observations, part)
    shape = *batch_shape, *part.shape
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError):
            raise DistribError(f"{part.name} holds something other than numbers") from None
    if values.shape == shape:
        return values
    if values.squeeze().shape != tuple(size for size in shape if size != 1):  # a scalar will do for a shape of (1,)
        found = values.shape[len(batch_shape) :]
        raise DistribError(f"{part.name} has shape {found}, not {part.shape} as the observation space says")
    return values.reshape(shape)
