"""Rotating pages between the store and a pool that is too small to hold it."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from distrib.pending import Pending
from distrib.replay.pages import NO_SERIAL, Pages, Serials
from distrib.replay.store import Fetch, Store

OLD_PER_NEW = 3  # non-resident pages that enter the pool with each new one
_EVICTIONS_IN_FLIGHT = 2  # a fixed delay, not "when ready": the draws must not depend on the device's pace


class Rotation:
    """Knows which pages are with the learner, returns their errors, and draws others uniformly."""

    def __init__(self, store: Store, rng: np.random.Generator) -> None:
        self._store = store
        self._rng = rng
        # For each place in the store's ring, the serial that is in the pool or on its way to or from it.
        self._away = np.full(store.striping.capacity, NO_SERIAL, np.int64)
        self._evictions: deque[tuple[Serials, Pending[NDArray[np.float32]]]] = deque()
        self._requested: Serials = np.empty(0, np.int64)
        self._fetch: Fetch = []

    def arrivals(self) -> Pages:
        """The old pages that `moved` last asked for."""
        pages = self._store.collect(self._fetch)
        self._release(np.setdiff1d(self._requested, pages["serial"]))
        self._requested, self._fetch = self._requested[:0], []
        return pages

    def moved(self, new: Serials, evicted: Serials, errors: Pending[NDArray[np.float32]]) -> None:
        """Notes that `new` pages pushed out `evicted`, and asks for the old pages that come with the next."""
        self.hold(new)
        self._evictions.append((evicted, errors))
        if len(self._evictions) > _EVICTIONS_IN_FLIGHT:
            self._release(self._write_back(*self._evictions.popleft()))
        self._requested = self._draw(OLD_PER_NEW * len(new))
        self.hold(self._requested)
        self._fetch = self._store.request(self._requested)

    def hold(self, serials: Serials) -> None:
        """Keeps pages that are with the learner from being drawn."""
        self._away[serials % len(self._away)] = serials

    def flush(self) -> None:
        """Sends the errors that are still on their way now, without changing any later draw."""
        for eviction in self._evictions:
            self._write_back(*eviction)

    def _write_back(self, serials: Serials, errors: Pending[NDArray[np.float32]]) -> Serials:
        was_filled = serials != NO_SERIAL
        self._store.write_errors(serials[was_filled], errors.result()[was_filled])
        return serials[was_filled]

    def _release(self, serials: Serials) -> None:
        places = serials % len(self._away)
        self._away[places[self._away[places] == serials]] = NO_SERIAL

    def _draw(self, count: int) -> Serials:
        """Up to `count` distinct non-resident serials, by rejection, in time that does not grow with the store."""
        live = self._store.live
        tries = 2 * count
        while True:
            serials = live.start + self._rng.choice(len(live), min(tries, len(live)), replace=False)
            serials = serials[self._away[serials % len(self._away)] != serials]
            if len(serials) >= count or tries >= len(live):
                return serials[:count]
            tries *= 4
