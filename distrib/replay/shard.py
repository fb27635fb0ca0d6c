"""One shard of the replay store, and the arithmetic that says which shard holds a page."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrib.replay.pages import NO_SERIAL, Chunk, PageFormat, Pages, Serials, raw, selected


@dataclass(frozen=True)
class Striping:
    """The store is a ring of `capacity` pages, dealt to the shards `stripe` pages at a time.

    A serial alone gives a page's shard and slot, so the newest `capacity` serials are the ones held,
    whatever the order in which they arrive.
    """

    capacity: int
    shards: int
    stripe: int

    @property
    def slots_per_shard(self) -> int:
        return -(-self.capacity // (self.stripe * self.shards)) * self.stripe

    def shard_of(self, serials: Serials) -> Serials:
        return serials % self.capacity // self.stripe % self.shards

    def slot_of(self, serials: Serials) -> Serials:
        stripes, within = np.divmod(serials % self.capacity, self.stripe)
        return stripes // self.shards * self.stripe + within


class Shard:
    def __init__(self, index: int, striping: Striping, page_format: PageFormat) -> None:
        self._index = index
        self._striping = striping
        self._pages = np.zeros(striping.slots_per_shard, page_format.dtype)  # untouched memory costs nothing
        self._serials = np.full(striping.slots_per_shard, NO_SERIAL, np.int64)

    def add_chunk(self, chunk: Chunk, first_serial: int) -> None:
        self._keep(chunk.pages, first_serial + np.arange(len(chunk.pages)))

    def add(self, pages: Pages) -> None:
        """Takes pages that already carry their serials."""
        self._keep(pages, pages["serial"])

    def fetch(self, serials: Serials, or_older: bool = False) -> Pages:
        """Returns those of the requested pages that are here, `or_older` ones from the slots of any that never came."""
        slots = self._striping.slot_of(serials)
        held = self._serials[slots]
        return selected(self._pages, slots[(held == serials) | (or_older & (held != NO_SERIAL) & (held < serials))])

    def write_errors(self, serials: Serials, errors: NDArray[np.float32]) -> None:
        """Stores the errors [pages, steps] of these pages. A write to a page that has been overwritten is dropped."""
        slots = self._striping.slot_of(serials)
        held = self._serials[slots] == serials
        self._pages["errors"][slots[held]] = errors[held]

    def newest_serial(self) -> int:
        return int(self._serials.max())

    def _keep(self, pages: Pages, serials: Serials) -> None:
        """Stores this shard's share of the pages, each unless a newer one has its slot."""
        mine = np.flatnonzero(self._striping.shard_of(serials) == self._index)
        slots = self._striping.slot_of(serials[mine])
        np.maximum.at(self._serials, slots, serials[mine])
        newest = self._serials[slots] == serials[mine]
        mine, slots = mine[newest], slots[newest]
        raw(self._pages)[slots] = raw(pages)[mine]
        self._pages["serial"][slots] = serials[mine]
