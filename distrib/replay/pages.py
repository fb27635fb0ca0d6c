"""A page is a run of consecutive steps of one environment; a chunk is what one rollout gives."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from distrib.episodes import NO_EPISODES, Episodes
from distrib.errors import DistribError
from distrib.model.memory import as_seen
from distrib.model.spaces import Spaces, dtype_of

Pages = NDArray[np.void]
Serials = NDArray[np.int64]

NO_ERROR = -1.0  # the error of a row that no learner has seen, or that cannot be trained on
NO_SERIAL = -1
BEHAVIOUR_STEPS = 16  # the laws that follow behaviour take one step for this many steps of experience


class StackBroken(DistribError):
    """An image cannot be stored as one new frame. The run must go on with pages that hold whole images."""


@dataclass(frozen=True)
class PageFormat:
    steps: int
    inputs: int  # apart from an image
    observation_dtype: str
    actions: int
    frame_pixels: int = 0  # an image is `stack` frames; see model.spaces.Image
    frame_dtype: str = "uint8"
    stack: int = 1
    zero_padded: bool = False
    trading: bool = False  # whether a row also has a market's gates and label
    dimensions: int = 1  # of an action

    @staticmethod
    def of(spaces: Spaces, steps: int) -> "PageFormat":
        spaces, dimensions = as_seen(spaces), len(spaces.action_space.head)
        plain = PageFormat(
            steps, spaces.width, spaces.dtype, spaces.actions, trading=spaces.trading, dimensions=dimensions
        )
        if not (image := spaces.image):
            return plain
        return replace(
            plain,
            inputs=spaces.width - image.pixels,
            observation_dtype=dtype_of(spaces.parts[1:]),
            frame_pixels=image.pixels // image.stack,
            frame_dtype=image.dtype,
            stack=image.stack,
            zero_padded=image.zero_padded,
        )

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (self.dimensions,) if self.dimensions > 1 else ()

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        """One C struct a page, so that any number of pages cross a boundary in a single copy.

        Row t leads from observation t to observation t + 1. An episode's last observation takes a row
        that is not `valid`, so no transition joins two episodes and no observation is stored twice.
        Observation t has frames t to t + stack − 1, of which `ages[t]` + 1 belong to its episode.
        """
        image: list[tuple[Any, ...]] = [
            ("frames", self.frame_dtype, (self.steps + self.stack, self.frame_pixels)),
            ("ages", np.uint8, (self.steps + 1,)),
        ]
        market: list[tuple[Any, ...]] = [
            ("gated", np.bool_, (self.steps, self.actions)),  # legal, but kept from the actor by a gate
            ("labels", np.uint8, (self.steps,)),  # the forecast head's bin, counted from 1; 0 for none
        ]
        return np.dtype(
            [
                ("serial", np.int64),  # its place in the schedule
                *(image if self.frame_pixels else []),
                ("observations", self.observation_dtype, (self.steps + 1, self.inputs)),
                ("actions", np.int32, (self.steps, *self.action_shape)),  # columns of the head
                ("rewards", np.float32, (self.steps,)),  # raw
                ("log_probs", np.float32, (self.steps,)),  # of the action, if by_policy
                ("errors", np.float32, (self.steps,)),  # as last returned by a learner
                ("legal", np.bool_, (self.steps + 1, self.actions)),
                *(market if self.trading else []),
                ("terminated", np.bool_, (self.steps,)),
                ("valid", np.bool_, (self.steps,)),
                ("by_policy", np.bool_),  # the environment acts by the policy head
            ],
            align=True,
        )

    @property
    def pages_per_piece(self) -> int:
        """How many pages to move at a time, where all would take too much memory or hold up a shard."""
        return max(1, 16_000_000 // self.dtype.itemsize)

    def blank(self, count: int) -> Pages:
        pages = np.zeros(count, self.dtype)
        pages["serial"], pages["errors"], pages["legal"] = NO_SERIAL, NO_ERROR, True
        return pages

    def observations(self, pages: Pages, page: NDArray[np.intp], step: NDArray[np.intp]) -> NDArray[Any]:
        """Reads observations [..., width] out of pages, as they were encoded."""
        others = pages["observations"][page, step]
        if not self.frame_pixels:
            return others
        places = np.arange(self.stack)
        oldest = self.stack - 1 - pages["ages"][page, step][..., None]
        frames = pages["frames"][page[..., None], step[..., None] + np.maximum(places, oldest)]
        if self.zero_padded:
            frames[places < oldest] = 0
        images = frames.reshape(*others.shape[:-1], -1)
        return np.concatenate([images, others], axis=-1) if self.inputs else images

    def put_observations(
        self,
        pages: Pages,
        page: NDArray[np.intp],
        step: NDArray[np.intp],
        encoded: NDArray[Any],
        ages: NDArray[np.intp],
    ) -> None:
        """Writes one observation into each of some pages.

        `ages` counts the steps since each one's reset. A page's steps must come in order.
        """
        pixels = self.frame_pixels * self.stack
        newest = self.stack - 1
        pages["observations"][page, step] = encoded[:, pixels:]
        if not pixels:
            return
        frames = encoded[:, :pixels].reshape(len(page), self.stack, -1)
        pages["frames"][page, step + newest] = frames[:, newest]
        if newest:
            pages["frames"][page[step == 0], :newest] = frames[step == 0, :newest]
            pages["ages"][page, step] = np.minimum(ages, newest)
            if (self.observations(pages, page, step)[:, :pixels] != encoded[:, :pixels]).any():
                raise StackBroken("The environment's images are no longer a stack of frames.")

    def from_other(self, other: "PageFormat", pages: Pages) -> Pages:
        """Converts pages to this format, from a format that differs only in how it stores images."""
        if other == self:
            return pages
        converted = self.blank(len(pages))
        everyone = np.arange(len(pages))
        for field in set(pages.dtype.names or ()) - {"frames", "ages"}:
            converted[field] = pages[field]
        for step in range(self.steps + 1):
            steps = np.full(len(pages), step)
            encoded = other.observations(pages, everyone, steps)
            self.put_observations(converted, everyone, steps, encoded, pages["ages"][:, step])
        return converted


def raw(pages: Pages) -> NDArray[np.uint8]:
    """Views pages as [pages, bytes], sharing memory. NumPy copies whole records much faster in this form."""
    return pages.view(np.uint8).reshape(len(pages), pages.dtype.itemsize)


def selected(pages: Pages, which: NDArray[np.integer] | NDArray[np.bool_]) -> Pages:
    return raw(pages)[which].reshape(-1).view(pages.dtype)


def joined(first: Pages, *others: Pages) -> Pages:
    return np.concatenate([raw(pages) for pages in (first, *others)]).reshape(-1).view(first.dtype)


@dataclass(frozen=True)
class Behaviour:
    """Sums over some steps of experience. Prioritized rows are biased, so these feed the laws on behaviour."""

    steps: float = 0
    episodes: float = 0
    episode_steps: float = 0
    episode_returns: float = 0
    return_high: float = 0  # the extremes of the running discounted return
    return_low: float = 0
    thompson_actions: float = 0
    non_greedy_actions: float = 0
    market_steps: float = 0  # steps in environments that report closed trades
    closed_trades: float = 0
    gated_steps: float = 0  # each counts by the share of its actions that the gates masked
    episode_squares: float = 0  # the sum of the episodes' squared returns
    early_returns: float = 0  # the episodes' returns, discounted from their starts at half the horizon
    early_squares: float = 0
    early_products: float = 0  # of each one's early return and its whole one
    steady_returns: float = 0  # the early returns, with a steady income counted in full; see actors.Tally
    steady_squares: float = 0
    steady_products: float = 0
    episode_rewards: float = 0  # the episodes' steps whose reward was not 0

    def __add__(self, other: Self) -> Self:
        sums = {field.name: getattr(self, field.name) + getattr(other, field.name) for field in fields(self)}
        sums["return_high"] = max(self.return_high, other.return_high)
        sums["return_low"] = min(self.return_low, other.return_low)
        return type(self)(**sums)


@dataclass(frozen=True)
class Chunk:
    pages: Pages  # oldest first
    behaviour: Behaviour
    episodes: Episodes = NO_EPISODES  # that ended in it, with their steps counted from its start


class DevicePages(Protocol):
    """Consecutive pages in a GPU's memory, oldest first."""

    address: int
    by_policy: NDArray[np.bool_]

    def __len__(self) -> int: ...

    def fetch(self, every: int = 1) -> Pages:
        """Copies pages[::every] to the host."""

    def keep_until(self, mark: Any) -> None:
        """Keeps the memory from being written again before this event."""


@dataclass(frozen=True)
class DeviceChunk:
    """A chunk that was made on the learner's GPU, in the learner's process."""

    pages: DevicePages
    behaviour: Behaviour
    episodes: Episodes

    def on_host(self) -> Chunk:
        return Chunk(self.pages.fetch(), self.behaviour, self.episodes)
