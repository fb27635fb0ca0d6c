"""Pages in device memory, which an actor fills there and the learner then reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distrib.model.argmax import Mask
from distrib.replay.pages import PageFormat, Pages

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device


class PageBuffer:
    """One chunk's pages at a time. It meets `DevicePages` once it is full, and its actor has waited for the device."""

    def __init__(self, device: "Device", page_format: PageFormat) -> None:
        self._device = device
        self._dtype = page_format.dtype
        self._capacity = self._filled = 0
        self._last_read = device.mark()
        self.address = 0
        self.by_policy: Mask = np.zeros(0, bool)

    def __len__(self) -> int:
        return len(self.by_policy)

    @property
    def room(self) -> int:
        return len(self) - self._filled

    def begin(self, count: int, spare: int = 0) -> bool:
        """Empties it for `count` pages, with memory for `spare` more. Gives True if that has moved it."""
        self.by_policy = np.zeros(count, bool)
        self._filled = 0
        self._device.wait("main", self._last_read)
        if count + spare <= self._capacity:
            return False
        self._last_read.synchronize()
        self._capacity = count + spare
        self._memory = self._device.allocate(self._capacity * self._dtype.itemsize)
        self.address = self._memory.address
        return True

    def extend(self, by_policy: Mask) -> int:
        """Takes up the places for some more pages, and gives the address of the first."""
        first = self._filled
        self._filled += len(by_policy)
        self.by_policy[first : self._filled] = by_policy
        return self.address + first * self._dtype.itemsize

    def fetch(self, every: int = 1) -> Pages:
        pages = np.empty(-(-len(self) // every), self._dtype)
        size = self._dtype.itemsize
        if every == 1 or len(pages) == 1:
            self._device.copy(pages.ctypes.data, self.address, pages.nbytes)
        else:
            self._device.copy_rows(pages.ctypes.data, self.address, size, every * size, len(pages))
        self._device.mark().synchronize()
        return pages

    def keep_until(self, mark: Any) -> None:
        self._last_read = mark
