"""Playing an environment briefly, before anything else starts, to find what is wrong or unusual about it."""

import statistics
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from distrib.envs import contract
from distrib.envs.batch import Batch, Step, View
from distrib.envs.describe import describe
from distrib.envs.images import StackWatch
from distrib.envs.vectors import NOT_NEXT_STEP, Vector, has_device_arrays
from distrib.errors import DistribError
from distrib.model.acting import best_columns
from distrib.model.actions import one_of
from distrib.model.argmax import Mask
from distrib.model.spaces import Part, Spaces, leaf

SLOW_STEP = 0.05  # seconds; only a step this slow lets timing change a run's plan
_STEPS, _MOST_STEPS = 64, 1024  # the probe goes beyond the first count only while it is unsure of something
_MOST_SECONDS, _MOST_SECONDS_IF_SLOW = 30, 2
_FEWEST_STEPS = 3
# A picture that spans this many of a byte's 256 values is only divided by its bound, as is customary.
_WELL_LIT = 64
# Once a number is this many times its range, a float32 keeps under 10 bits of how it varies.
_WIDE = 2**14
_RIVAL_ACTIONS = 4

_WRAPPER_NOTICES = {
    "NormalizeObservation": (
        "The environment is under NormalizeObservation. That wrapper's statistics are not saved with the policy, "
        "which will then fail on raw observations. Take it off: distrib scales inputs itself, and saves the scales."
    ),
    "NormalizeReward": (
        "The environment is under NormalizeReward, so returns are shown in that wrapper's moving units. "
        "Take it off: distrib scales rewards itself."
    ),
}


@dataclass(frozen=True)
class Timing:
    """How long one environment takes, in seconds."""

    start: float = 0  # to make it, reset it, and take its first step
    mean_step: float = 0  # resets included
    usual_step: float = 0  # the median

    @property
    def is_slow(self) -> bool:
        return self.usual_step >= SLOW_STEP


@dataclass(frozen=True)
class Findings:
    spaces: Spaces
    timing: Timing
    notices: tuple[str, ...]
    bounds: tuple[NDArray[Any], NDArray[Any]]  # the least and the greatest value of each encoded input


def probe(batch: Batch, seconds_to_make: float) -> Findings:
    """Plays the environment briefly, and returns what that shows.

    It takes the same random actions each time, so what it finds of an ordinary environment never varies.
    """
    started = time.perf_counter()
    rng = np.random.default_rng(0)
    spaces = describe(batch.observation_space, batch.action_space)
    with _explained(batch, spaces):
        view = batch.reset(0)
    seen = _Seen(spaces, view)
    ending = _Ending(batch, spaces)
    durations: list[float] = []
    start_seconds = seconds_to_make + time.perf_counter() - started
    playing_since = time.perf_counter()
    while len(durations) < _STEPS or (len(durations) < _MOST_STEPS and (seen.is_unsure or ending.is_unsure)):
        actions = _action(rng.random((batch.count, spaces.actions)), view.legal(seen.spaces), spaces)
        with _with_traceback(), _explained(batch, spaces):
            before = time.perf_counter()
            step = batch.step(actions)
            durations.append(time.perf_counter() - before)
        seen.add(step)
        ending.add(actions, step)
        view = step.restart or step.view
        is_slow = len(durations) >= _FEWEST_STEPS and statistics.median(durations[-_STEPS:]) >= SLOW_STEP
        if time.perf_counter() - playing_since > (_MOST_SECONDS_IF_SLOW if is_slow else _MOST_SECONDS):
            break
    if seen.not_finite and len(durations) == _MOST_STEPS:
        raise DistribError(
            f"In each of the environment's first {_MOST_STEPS:,} steps a number was not finite: {seen.not_finite}. "
            "Such steps cannot be learned from. Put a finite value in its place, with numpy.nan_to_num, say."
        )
    with _with_traceback():
        ending.check()
    later = durations[1:] or durations  # the first may compile or load something
    timing = Timing(start_seconds + durations[0], statistics.mean(later), statistics.median(later))
    if has_device_arrays(batch):  # its copies step side by side however slow one is, so it needs no plan for slow steps
        timing = replace(timing, usual_step=0)
    spaces = seen.final_spaces()
    return Findings(spaces, timing, _notices(batch), seen.bounds(spaces))


class _Seen:
    """What the observations, masks and rewards so far show."""

    def __init__(self, spaces: Spaces, first: View) -> None:
        self.spaces = spaces
        # What was not finite in the latest step. None once a step has been wholly finite.
        self.not_finite: str | None = "there was no step"
        self._stack = StackWatch(spaces.image) if spaces.image else None
        self._lows: dict[Part, NDArray[Any]] = {}
        self._highs: dict[Part, NDArray[Any]] = {}
        self._is_resetting = False
        self._look(first, begins=True)

    @property
    def is_unsure(self) -> bool:
        return bool(self.not_finite) or bool(self._stack and self._stack.is_unsure)

    def add(self, step: Step) -> None:
        self._look(step.view, begins=self._is_resetting)
        if self.not_finite and not self._is_resetting:
            reward = None if np.isfinite(step.rewards[0]) else f"the reward is {step.rewards[0]:g}"
            self.not_finite = reward or self.spaces.not_finite_in(step.view.observations, (step.view.count,))
        self._is_resetting = bool(step.ended[0]) and step.restart is None
        if step.ended[0] and step.restart:
            self._look(step.restart, begins=True)

    def final_spaces(self) -> Spaces:
        image = self._stack.image() if self._stack else None
        parts = [self._with_origins(part) for part in self.spaces.parts]
        if image:
            first = parts[0] = self.spaces.parts[0]
            is_picture_of_bytes = first.kind == "bytes" and image.is_picture
            if is_picture_of_bytes and self._highs[first].max() - self._lows[first].min() >= _WELL_LIT:
                parts[0] = replace(first, scaled=False)
        return replace(self.spaces, parts=tuple(parts), image=image)

    def bounds(self, spaces: Spaces) -> tuple[NDArray[Any], NDArray[Any]]:
        """The extremes so far, as `spaces` encodes them. Those of a category are 0 and 1."""
        lows, highs = [], []
        for place, (first, part) in enumerate(zip(self.spaces.parts, spaces.parts, strict=True)):
            both = np.array([self._lows[first], self._highs[first]]) - (part.centres or 0)
            if part.kind == "categories":
                both = np.tile([[0], [1]], part.width)
            elif spaces.image and place == 0:
                both = both.reshape(2, *part.shape).transpose(0, *(1 + axis for axis in spaces.image.axes))
            lows.append(both[0].ravel())
            highs.append(both[1].ravel())
        return np.concatenate(lows), np.concatenate(highs)

    def _look(self, view: View, begins: bool) -> None:
        if view.info_masks is not None or view.fetched_masks is not None:
            self.spaces = replace(self.spaces, masked=True)
        view.legal(self.spaces)  # raises if a mask has the wrong form
        with np.errstate(all="ignore"):
            encoded = view.encoded(self.spaces)
        if self._stack and self.spaces.image:
            self._stack.add(encoded[0, : self.spaces.image.pixels], begins)
        for part in self.spaces.parts:
            values = leaf(view.observations, part, (view.count,))[0].astype(np.float64).reshape(-1)
            self._lows[part] = np.fmin(self._lows.get(part, values), values)
            self._highs[part] = np.fmax(self._highs.get(part, values), values)

    @np.errstate(all="ignore")
    def _with_origins(self, part: Part) -> Part:
        """Shifts numbers, such as seconds since 1970, that have too many digits for the replay's float32."""
        lows, ranges = self._lows[part], self._highs[part] - self._lows[part]
        is_wide = (ranges > 0) & (np.abs(lows) > _WIDE * ranges) & (np.abs(lows) < np.finfo(np.float32).max)
        if part.kind != "numbers" or np.can_cast(part.dtype, np.float32) or not is_wide.any():
            return part
        origins = np.where(is_wide, lows, 0).astype(np.float32)
        return replace(part, centres=tuple(origins.tolist()), spreads=(1.0,) * part.width, clipped=False)


class _Ending:
    """Tests whether the step after an episode's end ignores its action, if a vector does not say how it resets."""

    def __init__(self, batch: Batch, spaces: Spaces) -> None:
        self._batch = batch
        self._spaces = spaces
        self._actions: list[Any] = []
        self._last: NDArray[Any] | None = None  # the observation that came with the first end

    @property
    def is_unsure(self) -> bool:
        return self._is_unstated and self._last is None

    @property
    def _is_unstated(self) -> bool:
        return isinstance(self._batch, Vector) and self._batch.mode is None

    def add(self, actions: Any, step: Step) -> None:
        if self.is_unsure:
            self._actions.append(actions)
            self._last = step.view.encoded(self._spaces) if step.ended[0] else None

    def check(self) -> None:
        """Plays the first episode again, with different actions after it. The first of them is played twice."""
        if not self._is_unstated or self._last is None:
            return
        first, again, *others = (self._after(choice) for choice in (0, *range(_RIVAL_ACTIONS)))
        if first is not None and first == again and any(other not in (first, None) for other in others):
            raise DistribError(NOT_NEXT_STEP)

    def _after(self, choice: int) -> bytes | None:
        """Replays the first episode, takes one more action, and returns the observation that follows.

        Returns None if the episode does not repeat.
        """
        batch = self._batch
        spaces = replace(self._spaces, masked=True)
        batch.reset(0)
        for actions in self._actions:
            step = batch.step(actions)
        if not step.ended[0] or not np.array_equal(step.view.encoded(spaces), self._last):  # type: ignore[arg-type]
            return None
        legal, head = step.view.legal(spaces), spaces.action_space.head
        in_each = head.split(legal)
        is_chosen = in_each.cumsum(axis=1) == choice % in_each.sum(axis=1, keepdims=True) + 1
        return batch.step(_action(head.merge(is_chosen), legal, spaces)).view.encoded(spaces)[0].tobytes()


def _action(scores: NDArray[Any], legal: Mask, spaces: Spaces) -> Any:
    return spaces.action_space.decoded(best_columns(scores, legal, spaces.action_space.head))


@contextmanager
def _explained(batch: Batch, spaces: Spaces) -> Iterator[None]:
    try:
        yield
    except DistribError:
        raise
    except Exception as error:
        if isinstance(batch.layers[0], gym.Env):
            everything = np.ones((1, spaces.actions), bool)
            contract.explain(error, batch.layers, one_of(_action(everything, everything, spaces), 0))
        raise


@contextmanager
def _with_traceback() -> Iterator[None]:
    """Reports an exception from a step with its traceback, as happens when an actor meets one."""
    try:
        yield
    except DistribError:
        raise
    except Exception as error:
        shown = "".join(traceback.format_exception(error)).rstrip()
        raise DistribError(f"The environment failed while it was tried out:\n{shown}") from error


def _notices(batch: Batch) -> tuple[str, ...]:
    kinds = {kind.__name__ for layer in batch.layers for kind in type(layer).__mro__}
    return tuple(notice for wrapper, notice in _WRAPPER_NOTICES.items() if wrapper in kinds)
