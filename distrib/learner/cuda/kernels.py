"""A source's compiled kernels, and the device memory that they work on."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distrib.learner.cuda import transfers
from distrib.learner.cuda.source import KERNEL, OPTIONS

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device, Lane

_SMALL_BLOCK = 128  # threads, for kernels whose warps work alone: small blocks spread over many multiprocessors


class Kernels:
    def __init__(self, device: "Device", source: str) -> None:
        self.device = device
        find = device.compile(source, OPTIONS)
        self._kernels = {name: find(name) for name in KERNEL.findall(source)}
        self._memories: list[Any] = []

    def zeros(self, dtype: Any, count: int = 1) -> np.uint64:
        """Allocates an array, and gives its address."""
        self._memories.append(self.device.allocate(np.dtype(dtype).itemsize * max(count, 1)))
        return np.uint64(self._memories[-1].address)

    def upload(self, array: NDArray[Any]) -> np.uint64:
        address = self.zeros(array.dtype, array.size)
        transfers.write(self.device, int(address), array)
        return address

    def launch(
        self, kernel: str, blocks: int, threads: int, *arguments: Any, shared: int = 0, lane: "Lane" = "main"
    ) -> None:
        self.device.launch(self._kernels[kernel], blocks, threads, arguments, shared, lane)

    def launch_threads(self, kernel: str, threads: int, *arguments: Any, lane: "Lane" = "main") -> None:
        """Launches at least so many threads, in small blocks."""
        self.launch(kernel, -(-threads // _SMALL_BLOCK), _SMALL_BLOCK, *arguments, lane=lane)

    def launch_warps(self, kernel: str, warps: int, *arguments: Any, lane: "Lane" = "main") -> None:
        self.launch_threads(kernel, 32 * warps, *arguments, lane=lane)
