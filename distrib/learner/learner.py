"""The learner's bookkeeping, the same on both back ends: which slot a page takes, and when to update."""

from dataclasses import dataclass, replace

import numpy as np

from distrib.learner.backend import Backend, Errors, Placement, Shapes
from distrib.learner.scaler import Scaler
from distrib.model.argmax import Mask
from distrib.pending import Pending
from distrib.replay.pages import NO_SERIAL, Behaviour, DevicePages, Pages, Serials


@dataclass(frozen=True)
class Pace:
    replay_ratio: float  # rows trained for each step taken
    learning_starts: int  # steps


class Learner:
    """A first-in, first-out pool of pages, and the updates that each step of experience pays for."""

    def __init__(self, backend: Backend, shapes: Shapes, pace: Pace, scaler: Scaler | None = None) -> None:
        self.backend = backend
        self.scaler = scaler
        self.steps = 0
        self.serials = np.full(shapes.pool_pages, NO_SERIAL, np.int64)  # of the page in each slot
        self._shapes = shapes
        self._pace = pace
        self._inserted = self._fresh_inserted = 0
        self._rows_owed = 0.0
        self._unreported = Behaviour()

    @property
    def filled_pages(self) -> int:
        return min(self._inserted, self._shapes.pool_pages)

    def next_evicted(self, count: int) -> tuple[Serials, Pending[Errors]]:
        """The serials and errors of the pages that the next `count` will push out."""
        first = self._inserted % len(self.serials)
        return self.serials[(first + np.arange(count)) % len(self.serials)], self.backend.errors(first, count)

    def insert(self, pages: Pages, serials: Serials, new_pages: int) -> None:
        """Puts pages in the pool's next slots.

        The first `new_pages` come from an actor, and the rest from the store.
        """
        if new_pages:
            self.watch(pages[:new_pages])
        self.backend.insert(pages, self.place(pages["by_policy"], serials, new_pages))

    def watch(self, new: Pages | DevicePages) -> None:
        """Fits the inputs' scales to an actor's pages."""
        if self.scaler and self.scaler.watch(new):
            self.backend.rescale(self.scaler.scales)

    def place(self, by_policy: Mask, serials: Serials, new_pages: int) -> Placement:
        """Gives these pages the pool's next slots. The back end must be given them next."""
        ring = self._shapes.fresh_pages
        slots = (self._inserted + np.arange(len(serials))) % len(self.serials)
        fresh = np.flatnonzero(by_policy[:new_pages])[-ring:] if ring else slots[:0]
        fresh_slots = np.full(len(serials), -1, np.int32)
        fresh_slots[fresh] = (self._fresh_inserted + np.arange(len(fresh))) % max(ring, 1)
        self.serials[slots] = serials
        self._inserted += len(serials)
        self._fresh_inserted += len(fresh)
        filled_fresh = min(self._fresh_inserted, ring)
        return Placement(slots.astype(np.int32), fresh_slots, new_pages, self.filled_pages, filled_fresh)

    def resume_at(self, steps: int) -> None:
        """Counts on from `steps`. If little came back from the store, learning waits as it does at the start."""
        self.steps = steps
        missing = self._pace.learning_starts - self.filled_pages * self._shapes.page_format.steps
        if missing > 0 and self.filled_pages < len(self.serials):
            self._pace = replace(self._pace, learning_starts=steps + missing)

    def pay(self, behaviour: Behaviour) -> None:
        """Adds the updates that these steps pay for. Fractions carry over."""
        self.steps += int(behaviour.steps)
        self._unreported += behaviour
        paying = min(behaviour.steps, self.steps - self._pace.learning_starts)
        self._rows_owed += self._pace.replay_ratio * max(paying, 0)

    def train(self) -> bool:
        """Runs some of the updates that are owed, few enough to keep the process responsive. True if none are left."""
        if count := int(min(self._rows_owed // self._shapes.batch, self.backend.updates_at_once)):
            self.backend.update(count, self._unreported)
            self._rows_owed -= count * self._shapes.batch
            self._unreported = Behaviour()
        return self._rows_owed < self._shapes.batch
