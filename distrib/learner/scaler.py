"""Fitting each input's scale to the rows that arrive, and then holding it still.

A scale that follows a running mean keeps moving the ground under the network. So an input gets a rough scale as
soon as it first moves, which is refined until a whole window of rows has gone by. After that its centre stays, and its
spread only widens, when the input has gone so far that it would drown the others.
"""

import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.model.scales import AS_IS, CONSTANT, Numbers, Scales
from distrib.model.spaces import MODEST_BOUND, Spaces
from distrib.replay.pages import DevicePages, PageFormat, Pages

WINDOW = 2048  # samples of each input
FURTHEST = 8  # spreads from the centre, for nine in ten of a number's samples, and for every pixel
LEAST_OWN_RANGE = 0.25  # of an input that keeps its own units
# In a number's spread, unless its largest deviation is less. A plane's has one, so that a grid's codes stay well apart.
_TYPICAL_DEVIATIONS = 4
_FEWEST_CHUNKS = 8  # that a window draws on, as one chunk shows only a few moments of each episode
_MOST_WINDOW_NUMBERS = 1 << 22
_MOST_WATCHED_NUMBERS = 1 << 16  # of a chunk, once every input has moved
_LEAST_SPREAD = 1e-30

Entries = NDArray[np.intp]


@dataclass(frozen=True)
class Ranges:
    """What has been seen of each entry of `Scales`. A bound is NaN until there is a finite value."""

    lows: Numbers
    highs: Numbers
    first_lows: Numbers  # as they were when the entry was last fitted
    first_highs: Numbers
    windows_left: NDArray[np.int8]  # until its lasting fit

    @staticmethod
    def unseen(entries: int) -> "Ranges":
        lows, highs, first_lows, first_highs = np.full((4, entries), np.nan, np.float32)
        return Ranges(lows, highs, first_lows, first_highs, np.zeros(entries, np.int8))

    def tensors(self) -> dict[str, NDArray[Any]]:
        return {f"ranges.{field.name}": getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_tensors(tensors: dict[str, Any]) -> "Ranges | None":
        if "ranges.lows" not in tensors:
            return None
        return Ranges(*(tensors[f"ranges.{field.name}"] for field in fields(Ranges)))


class Scaler:
    def __init__(self, page_format: PageFormat, scales: Scales, ranges: Ranges | None, spaces: Spaces) -> None:
        """If the environment has scales of its own, only the ranges are kept."""
        self.scales, self.ranges = scales, copy.deepcopy(ranges) or Ranges.unseen(len(scales))
        self._format = page_format
        self._fits = not spaces.own_scales
        self._is_modest = spaces.for_each_entry([part.modest for part in spaces.parts])
        if not self._fits:
            self.ranges.first_lows[:] = scales.centres - _TYPICAL_DEVIATIONS * scales.spreads
            self.ranges.first_highs[:] = scales.centres + _TYPICAL_DEVIATIONS * scales.spreads
        self._window = np.empty((min(WINDOW, max(_MOST_WINDOW_NUMBERS // len(scales), 64)), len(scales)), np.float32)
        self._filled = 0
        self._rng = np.random.default_rng(0)

    @np.errstate(all="ignore")
    def watch(self, given: Pages | DevicePages) -> bool:
        """Takes in an actor's pages. True if `scales` has changed."""
        before, ranges = self.scales, self.ranges
        is_constant = before.spreads == CONSTANT
        every = 1
        if not is_constant.any():  # nothing rare is awaited, so some of the pages will do
            numbers = len(given) * (self._format.steps + 1) * (self._format.inputs + self._format.frame_pixels)
            every = -(-numbers // _MOST_WATCHED_NUMBERS)
        pages = given[::every] if isinstance(given, np.ndarray) else given.fetch(every)
        lows, highs = self._extremes(pages)
        np.fmin(ranges.lows, lows, out=ranges.lows)
        np.fmax(ranges.highs, highs, out=ranges.highs)
        if not self._fits:
            return False

        centres, spreads = before.centres.copy(), before.spreads.copy()
        samples = self._samples(pages, len(self._window) // _FEWEST_CHUNKS)
        centres[is_constant] = np.nan_to_num(ranges.lows[is_constant])
        if len(woken := np.flatnonzero(is_constant & (ranges.highs > ranges.lows))):
            spreads[woken] = (ranges.highs - ranges.lows)[woken]  # for a move so rare that the samples miss it
            centres[woken] = np.fmax(_quantiles(samples[:, woken], 0.5), ranges.lows[woken])
            self._fit(woken, samples, centres, spreads)
            ranges.windows_left[woken] = 2 if self._filled else 1

        samples = samples[: len(self._window) - self._filled]
        self._window[self._filled : self._filled + len(samples)] = samples
        self._filled += len(samples)
        if len(settling := np.flatnonzero(ranges.windows_left == 1)):
            self._fit(settling, self._window[: self._filled], centres, spreads)
        if self._filled == len(self._window):
            self._filled = 0
            ranges.windows_left[ranges.windows_left > 0] -= 1
            self._widen_numbers(centres, spreads)
        self._widen_planes(centres, spreads)

        spreads = np.where(before.spreads == AS_IS, AS_IS, np.fmax(spreads, _LEAST_SPREAD)).astype(np.float32)
        if np.array_equal(centres, before.centres) and np.array_equal(spreads, before.spreads):
            return False
        self.scales = replace(before, centres=centres, spreads=spreads)
        return True

    def _fit(self, entries: Entries, samples: Numbers, centres: Numbers, spreads: Numbers) -> None:
        """Fits these entries by medians, so that an outlier such as 1e9 does not flatten the rest of an input.

        Samples that lie on the centre are left out of the spread, so a rare 0/1 input gets 1, and is not blown up.
        """
        samples = samples[:, entries]
        medians = _quantiles(samples, 0.5)
        deviations = _deviations(samples, medians)
        typical = np.where(entries < self.scales.planes, 1, _TYPICAL_DEVIATIONS) * _quantiles(deviations, 0.5)
        fitted = np.minimum(typical, _quantiles(deviations, 1))
        fitted = np.maximum(fitted, _quantiles(deviations, 0.9) / FURTHEST)
        varies = np.isfinite(fitted)
        centres[entries[varies]], spreads[entries[varies]] = medians[varies], fitted[varies]
        self.ranges.first_lows[entries] = self.ranges.lows[entries]
        self.ranges.first_highs[entries] = self.ranges.highs[entries]
        self._keep_own_units(entries, centres, spreads)

    def _keep_own_units(self, entries: Entries, centres: Numbers, spreads: Numbers) -> None:
        """Where a space has modest bounds and its inputs use them, their sizes tell which matter, so those are kept."""
        lows, highs = self.ranges.lows[entries], self.ranges.highs[entries]
        is_sound = (highs - lows >= LEAST_OWN_RANGE) & (np.maximum(highs, -lows) <= MODEST_BOUND)
        kept = self._is_modest[entries] & is_sound
        is_near_zero = np.abs(centres[entries]) <= np.maximum(highs - lows, 1)
        spreads[entries[kept]], centres[entries[kept & is_near_zero]] = 1, 0

    def _widen_numbers(self, centres: Numbers, spreads: Numbers) -> None:
        far = np.flatnonzero((self._reach(centres) > FURTHEST * spreads) & (spreads != AS_IS))
        needed = _quantiles(_deviations(self._window[:, far], centres[far]), 0.9) / FURTHEST
        spreads[far] = np.fmax(spreads[far], needed)

    def _widen_planes(self, centres: Numbers, spreads: Numbers) -> None:
        planes = np.flatnonzero(spreads[: self.scales.planes] != AS_IS)
        spreads[planes] = np.fmax(spreads[planes], self._reach(centres)[planes] / FURTHEST)

    def _reach(self, centres: Numbers) -> Numbers:
        return np.maximum(self.ranges.highs - centres, centres - self.ranges.lows)

    def _extremes(self, pages: Pages) -> tuple[Numbers, Numbers]:
        """The least and the greatest finite value of each entry."""
        lows, highs = _finite_extremes(pages["observations"], axis=1)
        if self.scales.planes:
            plane_lows, plane_highs = _finite_extremes(self._planes(pages), axis=(1, 3))
            lows = np.concatenate([np.tile(plane_lows, self._format.stack), lows])
            highs = np.concatenate([np.tile(plane_highs, self._format.stack), highs])
        return lows, highs

    def _samples(self, pages: Pages, most: int) -> Numbers:
        """[samples, entries], from rows taken at random. A plane gives one pixel of each row."""
        rows = len(pages) * self._format.steps
        page, step = np.divmod(self._rng.choice(rows, min(rows, most), replace=False), self._format.steps)
        samples = pages["observations"][page, step]
        if self.scales.planes:
            planes = self._planes(pages)
            pixels = planes[page, step + self._format.stack - 1, :, self._rng.integers(planes.shape[3], size=len(page))]
            samples = np.hstack([np.tile(pixels, self._format.stack), samples])
        return np.where(np.isfinite(samples), samples, np.float32(np.nan))

    def _planes(self, pages: Pages) -> NDArray[Any]:
        """The pages' images as [pages, frames, planes of a frame, pixels]."""
        frames = pages["frames"]
        return frames.reshape(*frames.shape[:2], self.scales.planes // self._format.stack, -1)


def _finite_extremes(values: NDArray[Any], axis: int | tuple[int, ...]) -> tuple[Numbers, Numbers]:
    """The least and the greatest finite values, over the pages, which NumPy reduces fast, and then over `axis`."""
    lows, highs = values.min(axis=0, keepdims=True), values.max(axis=0, keepdims=True)
    if not (np.isfinite(lows).all() and np.isfinite(highs).all()):
        finite = np.where(np.isfinite(values), values, np.nan)
        lows, highs = np.fmin.reduce(finite, keepdims=True), np.fmax.reduce(finite, keepdims=True)
    return np.fmin.reduce(lows, axis)[0].astype(np.float32), np.fmax.reduce(highs, axis)[0].astype(np.float32)


def _deviations(samples: Numbers, centres: Numbers) -> Numbers:
    """Each sample's distance from its centre, or NaN if it lies on the centre."""
    deviations = np.abs(samples - centres)
    return np.where(deviations > 0, deviations, np.float32(np.nan))


def _quantiles(samples: Numbers, share: float) -> Numbers:
    """A quantile of each column, which is one of its values and leaves NaNs out. NaN if it has no other."""
    counts = np.count_nonzero(~np.isnan(samples), axis=0)
    return np.sort(samples, axis=0)[(share * np.maximum(counts - 1, 0)).astype(np.intp), np.arange(len(counts))]
