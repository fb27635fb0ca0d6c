"""Copies between the host and the device, through pinned buffers that are made once and reused."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device

T = TypeVar("T")
Bytes = NDArray[np.uint8]
Span = tuple[int, int]  # a device address and a size


def write(device: "Device", address: int, array: NDArray[Any]) -> None:
    """Copies an array to the device, and waits for the copy. For setting up, not for the training loop."""
    array = np.ascontiguousarray(array)
    device.copy(address, array.ctypes.data, array.nbytes)
    device.mark().synchronize()


def read(device: "Device", address: int, dtype: Any, count: int) -> NDArray[Any]:
    """Copies an array from the device, waiting for all that is queued. For checkpoints, not for the training loop."""
    array = np.empty(count, dtype)
    device.copy(array.ctypes.data, address, array.nbytes)
    device.mark().synchronize()
    return array


class Paired:
    """An array in pinned memory, and its counterpart on the device. Both start as zeros."""

    def __init__(self, device: "Device", dtype: Any, count: int) -> None:
        self._device = device
        pinned = device.pinned(np.dtype(dtype).itemsize * count)
        pinned[:] = 0
        self.host: NDArray[Any] = pinned.view(dtype)
        self._host_address = pinned.ctypes.data
        self._memory = device.allocate(pinned.size)
        self.address = np.uint64(self._memory.address)

    def send(self, count: int | None = None) -> None:
        """Queues an upload of the first elements. `host` must not change until the device has been waited for."""
        self._device.copy(self._memory.address, self._host_address, self.host[:count].nbytes)

    def fetched(self, count: int | None = None) -> NDArray[Any]:
        """Waits for all that is queued, and gives the first elements of `host` as a copy of the device's."""
        self._device.copy(self._host_address, self._memory.address, self.host[:count].nbytes)
        self._device.mark().synchronize()
        return self.host[:count]


class Inbox:
    """Uploads on a stream of their own, so that pages travel while updates run."""

    def __init__(self, device: "Device", size: int, depth: int = 3) -> None:
        self._device = device
        self._buffers = deque((device.pinned(size), device.allocate(size), device.mark()) for _ in range(depth))

    @contextmanager
    def sent(self, *parts: Bytes) -> Iterator[int]:
        """Uploads the parts end to end, and yields their device address for the kernels launched in the block."""
        device = self._device
        host, memory, last_use = self._buffers.popleft()
        last_use.synchronize()
        size = sum(part.size for part in parts)
        np.concatenate([part.reshape(-1) for part in parts], out=host[:size])
        device.copy(memory.address, host.ctypes.data, size, "copies")
        device.wait("main", device.mark("copies"))
        yield memory.address
        self._buffers.append((host, memory, device.mark()))


class Download(Generic[T]):
    def __init__(self, host: Bytes, arrived: Any, parse: Callable[[Bytes], T]) -> None:
        self._host = host
        self._arrived = arrived
        self._parse = parse
        self._copied = False

    def ready(self) -> bool:
        return self._copied or bool(self._arrived.done)

    def result(self) -> T:
        self.release()
        return self._parse(self._host)

    def release(self) -> None:
        """Takes the bytes out of the pinned buffer."""
        if not self._copied:
            self._arrived.synchronize()
            self._host = self._host.copy()
            self._copied = True


class Outbox:
    """Downloads that are queued between updates, and collected later."""

    def __init__(self, device: "Device", size: int, depth: int = 4) -> None:
        self.size = size
        self._device = device
        self._buffers: deque[tuple[Bytes, Download[Any] | None]] = deque(
            (device.pinned(size), None) for _ in range(depth)
        )

    def fetch(self, spans: Sequence[Span], parse: Callable[[Bytes], T]) -> Download[T]:
        host, earlier = self._buffers.popleft()
        if earlier:
            earlier.release()
        filled = 0
        for address, size in spans:
            if size:
                self._device.copy(host[filled:].ctypes.data, address, size)
            filled += size
        download = Download(host[:filled], self._device.mark(), parse)
        self._buffers.append((host, download))
        return download
