"""Everything that touches CuPy: memory, streams, compiling, launching and capturing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import cupy
import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError

Lane = Literal["main", "priorities", "control", "copies", "downloads"]

_DEFAULT_SHARED_BYTES = 32 * 1024  # safely under what a kernel gets without asking


@dataclass(frozen=True)
class Memory:
    address: int
    owner: Any


class Device:
    def __init__(self, is_urgent: bool = False) -> None:
        """Each instance has streams of its own. An urgent one has only the main lane, whose kernels jump the queue."""
        try:
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
            priority = {"priority": -1} if is_urgent else {}
            lanes = ("main",) if is_urgent else get_args(Lane)
            self._streams = {lane: cupy.cuda.Stream(non_blocking=True, **priority) for lane in lanes}
            cupy.cuda.nvrtc.getVersion()
        except RuntimeError as error:
            raise DistribError(f"CUDA is not usable: {str(error).splitlines()[0]}") from None
        self.name: str = properties["name"].decode()
        if properties["major"] < 8:
            raise DistribError(f"The {self.name} is too old: the kernels need compute capability 8.0 or later.")

    def free_bytes(self) -> int:
        return int(cupy.cuda.runtime.memGetInfo()[0])

    def allocate(self, size: int) -> Memory:
        """Allocates zeroed memory outside CuPy's pool, so that compute-sanitizer sees every buffer's true end."""
        try:
            memory = cupy.cuda.Memory(size)
        except (RuntimeError, MemoryError):
            raise DistribError(
                f"The GPU has no room for {size / 1e9:,.2f} GB more ({self.free_bytes() / 1e9:,.2f} GB are free). "
                "Lower 'pool_mb'."
            ) from None
        cupy.cuda.runtime.memsetAsync(memory.ptr, 0, size, self._streams["main"].ptr)
        self._streams["main"].synchronize()
        return Memory(memory.ptr, memory)

    def pinned(self, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def compile(self, source: str, options: tuple[str, ...]) -> Callable[[str], Any]:
        """Compiles `source`, and returns a function that gives its kernels by name.

        CuPy keeps the compiled code on disk.
        """
        return cupy.RawModule(code=source, options=options).get_function

    def launch(
        self,
        kernel: Any,
        blocks: int,
        threads: int,
        arguments: Sequence[Any],
        shared: int = 0,
        lane: Lane = "main",
    ) -> None:
        if shared > _DEFAULT_SHARED_BYTES and kernel.max_dynamic_shared_size_bytes != shared:
            kernel.max_dynamic_shared_size_bytes = shared
        with self._streams[lane]:
            kernel((blocks,), (threads,), tuple(arguments), shared_mem=shared)

    def copy(self, to: int, source: int, size: int, lane: Lane = "main") -> None:
        cupy.cuda.runtime.memcpyAsync(to, source, size, cupy.cuda.runtime.memcpyDefault, self._streams[lane].ptr)

    def copy_rows(self, to: int, source: int, size: int, stride: int, count: int) -> None:
        """Copies `count` runs of `size` bytes, which lie `stride` apart, to consecutive places."""
        runtime = cupy.cuda.runtime
        runtime.memcpy2DAsync(to, size, source, stride, size, count, runtime.memcpyDefault, self._streams["main"].ptr)

    def current(self) -> AbstractContextManager[Any]:
        """Makes the main lane CuPy's current stream, against which DLPack orders the work of other libraries."""
        return self._streams["main"]

    def borrow(self, array: Any, dtypes: Sequence[np.dtype[Any]]) -> Memory:
        """Any library's array, contiguous and of one of these dtypes. It is copied only if it is not. Use `current`."""
        array = cupy.asarray(array) if isinstance(array, np.ndarray | cupy.ndarray) else cupy.from_dlpack(array)
        if array.dtype not in dtypes or not array.flags.c_contiguous:
            array = cupy.ascontiguousarray(array, array.dtype if array.dtype in dtypes else np.float64)
        return Memory(array.data.ptr, array)

    def to_lend(self, shape: tuple[int, ...], dtype: Any) -> Memory:
        """New memory, whose owner any library can take through DLPack. Use `current`."""
        array = cupy.empty(shape, dtype)
        return Memory(array.data.ptr, array)

    def mark(self, lane: Lane = "main") -> Any:
        """An event after all that is queued on a lane. It has `done` and `synchronize()`."""
        return self._streams[lane].record(cupy.cuda.Event(disable_timing=True))

    def wait(self, lane: Lane, mark: Any) -> None:
        """Makes a lane wait on the device. Under capture, this is an edge of the graph."""
        self._streams[lane].wait_event(mark)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Records what `enqueue` launches as a CUDA graph, and gives a function that replays it."""
        main = self._streams["main"]
        main.begin_capture()
        enqueue()
        graph = main.end_capture()
        graph.upload(main)
        return lambda: graph.launch(main)
