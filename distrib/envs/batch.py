"""Several environments that step together: the one form in which the rest of distrib meets them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from distrib.episodes import Measures
from distrib.model.argmax import Mask
from distrib.model.spaces import Spaces

THREADED_GROUPS = 4  # batches that a GPU's actor steps in turn. With fewer, the CPUs wait for it

Path = tuple[str | int, ...]  # keys and indices, from the outside of an observation to one of its leaves


@dataclass(frozen=True)
class View:
    """What the environments show at one moment. It holds until they next step."""

    count: int
    observations: Any  # nested like the space, with the environments along the first axis of each leaf
    info_masks: ArrayLike | None = None
    fetched_masks: ArrayLike | None = None  # from `action_masks()`, or from an observation that a wrapper hides
    info: dict[str, Any] = field(default_factory=dict)  # as a vector environment gives it

    def encoded(self, spaces: Spaces, first: int | None = None) -> NDArray[Any]:
        return spaces.encode_batch(self.observations, self.count, first)

    def legal(self, spaces: Spaces) -> Mask:
        """The head's legal columns, [count, columns].

        A policy that was trained without fetched masks is played without them.
        """
        fetched = self.fetched_masks if spaces.masked else None
        masks = self.info_masks, fetched, spaces.masks_in(self.observations, (self.count,))
        return spaces.action_space.legal(masks, self.count)


@dataclass(frozen=True)
class Step:
    view: View  # where each action led, which for an episode that has ended is its last observation
    rewards: NDArray[np.floating[Any]]
    terminated: Mask
    truncated: Mask
    restart: View | None = None  # if episodes that ended have already begun again: what every environment now shows

    @property
    def ended(self) -> Mask:
        return self.terminated | self.truncated


class Batch(Protocol):
    """Environments that step together.

    Unless a step has a `restart`, an episode's end is followed by a step that ignores its action, and resets.
    """

    count: int
    observation_space: gym.Space[Any]  # of one environment
    action_space: gym.Space[Any]
    layers: list[Any]  # of one environment, or of the vector: its wrappers from the outside in, and then itself

    def reset(self, seed: int) -> View: ...

    def step(self, actions: Any, wanted: Mask | None = None) -> Step:
        """Steps the environments, with actions as a vector environment takes them.

        To save time, those that are not `wanted` may be left as they are, or not show an episode's last observation.
        """

    def measures(self, which: Mask) -> Measures:
        """The numbers in the `info` that these environments gave in the latest step."""

    def close(self) -> None: ...


@runtime_checkable
class Threaded(Batch, Protocol):
    """Environments that step on threads of their own."""

    def send(self, actions: Any) -> None:
        """Starts a step. The next call of `step`, with the same actions, waits for it."""


def leaves(space: gym.Space[Any], path: Path = ()) -> Iterator[tuple[Path, gym.Space[Any]]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def layers_of(env: Any) -> list[Any]:
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers
