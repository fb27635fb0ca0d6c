"""Everything that touches CuPy: memory, streams, compiling, launching and capturing."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal, get_args

import cupy
import numpy as np
from numpy.typing import NDArray

from distrib.background import in_background
from distrib.errors import DistribError
from distrib.learner.cuda.source import KERNEL, with_only

Lane = Literal["main", "priorities", "control", "copies", "downloads"]

_DEFAULT_SHARED_BYTES = 32 * 1024  # safely under what a kernel gets without asking
_OVERLAP_DRIVER = 12030  # CUDA 12.3, the first to capture overlapping launches in a graph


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
        is_new_enough = properties["major"] >= 9 and cupy.cuda.runtime.driverGetVersion() >= _OVERLAP_DRIVER
        self.can_overlap = is_new_enough and find_spec("cuda.bindings") is not None
        self._is_overlapping = False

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

    def download(self, array: Any) -> NDArray[Any]:
        """Copies any library's array, which must not be empty, to pinned memory, which is pooled once dropped."""
        borrowed = cupy.from_dlpack(array)
        copy = np.ndarray(borrowed.shape, borrowed.dtype, self.pinned(borrowed.nbytes))
        borrowed.get(out=copy)
        return copy

    def compile(self, source: str, options: tuple[str, ...]) -> Callable[[str], Any]:
        """Compiles `source`, and returns a function that gives its kernels by name.

        The kernels compile side by side, in parts of two, since each part must parse the whole source. CuPy keeps the
        compiled code on disk.
        """
        names, device = KERNEL.findall(source), cupy.cuda.runtime.getDevice()

        def compiled(part: list[str]) -> dict[str, Any]:
            with cupy.cuda.Device(device):  # a new thread starts on the first
                module = cupy.RawModule(code=with_only(source, part), options=options)
                return {name: module.get_function(name) for name in part}

        count = math.ceil(len(names) / 2)
        parts = [in_background(compiled, names[first::count]) for first in range(count)]
        return {name: kernel for part in parts for name, kernel in part.result().items()}.__getitem__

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
        if self._is_overlapping:
            _launch_early(kernel, blocks, threads, arguments, shared, self._streams[lane])
            return
        with self._streams[lane]:
            kernel((blocks,), (threads,), tuple(arguments), shared_mem=shared)

    @contextmanager
    def overlapping(self, is_wanted: bool) -> Iterator[None]:
        """Meanwhile each kernel starts before the one ahead has ended, if the device can. It must call `take_turn`."""
        self._is_overlapping = is_wanted and self.can_overlap
        try:
            yield
        finally:
            self._is_overlapping = False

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


def _launch_early(kernel: Any, blocks: int, threads: int, arguments: Sequence[Any], shared: int, stream: Any) -> None:
    """A programmatic dependent launch, which CuPy does not offer."""
    from cuda.bindings import driver

    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    launch = driver.CUlaunchConfig()
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = blocks, 1, 1
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = threads, 1, 1
    launch.sharedMemBytes, launch.hStream, launch.attrs, launch.numAttrs = shared, stream.ptr, [early], 1
    values = [np.array(argument) for argument in arguments]
    addresses = np.array([value.ctypes.data for value in values], np.uintp)
    (status,) = driver.cuLaunchKernelEx(launch, kernel.kernel.ptr, addresses.ctypes.data, 0)
    if status:
        raise cupy.cuda.driver.CUDADriverError(int(status))
