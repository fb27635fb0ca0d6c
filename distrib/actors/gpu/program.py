"""An actor's compiled kernels, and the device memory that they work on."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distrib.actors.actor import ActorSpec
from distrib.actors.gpu.source import kernel_names
from distrib.learner.backend import Shapes
from distrib.learner.cuda import transfers
from distrib.learner.cuda.layout import Layout
from distrib.learner.cuda.source import OPTIONS

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device

_SMALL_BLOCK = 128  # threads


class Program:
    def __init__(self, device: "Device", spec: ActorSpec, source: Callable[[Shapes, Layout], str]) -> None:
        self.device = device
        self.spec = spec
        self.shapes = Shapes(spec.network, spec.page_format, spec.envs, pool_pages=0, fresh_pages=0)
        self.layout = Layout(self.shapes)
        find = device.compile(text := source(self.shapes, self.layout), OPTIONS)
        self._kernels = {name: find(name) for name in kernel_names(text)}
        self._memories: list[Any] = []

    def zeros(self, dtype: Any, count: int = 1) -> np.uint64:
        """Allocates an array, and gives its address."""
        self._memories.append(self.device.allocate(np.dtype(dtype).itemsize * max(count, 1)))
        return np.uint64(self._memories[-1].address)

    def upload(self, array: NDArray[Any]) -> np.uint64:
        address = self.zeros(array.dtype, array.size)
        transfers.write(self.device, int(address), array)
        return address

    def launch(self, kernel: str, blocks: int, threads: int, *arguments: Any, shared: int = 0) -> None:
        self.device.launch(self._kernels[kernel], blocks, threads, arguments, shared)

    def launch_threads(self, kernel: str, threads: int, *arguments: Any) -> None:
        """Launches at least so many threads, in small blocks."""
        self.launch(kernel, -(-threads // _SMALL_BLOCK), _SMALL_BLOCK, *arguments)
