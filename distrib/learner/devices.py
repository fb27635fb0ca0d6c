"""Choosing a back end. CuPy is imported only when a GPU is wanted."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from distrib.background import in_background
from distrib.envs import arrays
from distrib.errors import DistribError, NoCuda
from distrib.learner.backend import Backend, Shapes, State
from distrib.learner.cpu.update import CpuBackend
from distrib.learner.cuda.context import begin_context
from distrib.learner.cuda.layout import Layout
from distrib.learner.cuda.source import OPTIONS, source
from distrib.learner.cuda.update import CudaBackend

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device

CPU_POOL_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Choice:
    name: str
    pool_bytes: float  # the default size of the pool there
    make: Callable[[Shapes, State, int], Backend]


def cpu() -> Choice:
    return Choice("NumPy on the CPU", CPU_POOL_BYTES, CpuBackend)


def cuda_device(is_urgent: bool = False) -> "Device":
    begin_context()
    try:
        from distrib.learner.cuda.device import Device

        device = Device(is_urgent)
    except ImportError as error:
        raise NoCuda(f"CuPy cannot be imported ({error}). Install distrib with its cuda12 or cuda13 extra.") from None
    except DistribError as error:
        raise NoCuda(str(error)) from None
    arrays.download_for_jax(device.download)
    return device


def import_meanwhile() -> None:
    """Imports CuPy on another thread. Whatever goes wrong, `cuda_device` meets again."""
    in_background(import_module, "distrib.learner.cuda.device")


@contextmanager
def compiling(shapes: Shapes) -> Iterator[None]:
    """Compiles a learner's kernels on another thread meanwhile. Whatever goes wrong, its back end meets again."""
    device = cuda_device()
    compiled = in_background(lambda: device.compile(source(shapes, Layout(shapes)), OPTIONS))
    try:
        yield
    finally:
        wait([compiled])


def cuda() -> Choice:
    device = cuda_device()
    half = device.free_bytes() // 2
    whole_gigabytes = half // 10**9 * 10**9  # so that the size, and with it the weights, repeat from run to run
    return Choice(
        device.name,
        whole_gigabytes or half,
        lambda shapes, state, seed: CudaBackend(shapes, state, seed, device),
    )
