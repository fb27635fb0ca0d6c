"""Arrays that lie on a GPU, from JAX, PyTorch or CuPy. None of those is imported unless an environment has done so."""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

DEVICE_TYPES = (2, 13)  # DLPack's numbers for CUDA's own and its managed memory

_download_for_jax: Callable[[Any], Any] | None = None


def download_for_jax(download: Callable[[Any], Any]) -> None:
    """A process that has CuPy offers its copy to the host, which takes a quarter of the time of JAX's own."""
    global _download_for_jax
    _download_for_jax = download


def share_the_gpu() -> None:
    """Unless told otherwise, JAX takes three quarters of the GPU's memory in each process, and a run has several."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def is_on_device(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in DEVICE_TYPES


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    """Applies a function to each leaf of nested dicts and tuples, in their order."""
    if isinstance(nested, Mapping):
        return {key: mapped(function, inner) for key, inner in nested.items()}
    return tuple(mapped(function, inner) for inner in nested) if isinstance(nested, tuple) else function(nested)


def detached(array: Any) -> Any:
    """PyTorch exports no tensor that is part of a gradient's graph."""
    return array.detach() if getattr(array, "requires_grad", False) else array


def to_host(nested: Any) -> Any:
    """The same dicts, tuples and lists, with NumPy's copy of each array that is on a GPU."""

    def copied(value: Any) -> Any:
        if isinstance(value, list):
            return [to_host(inner) for inner in value]
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.frompyfunc(to_host, 1, 1)(value)
        if not is_on_device(value):
            return value
        if hasattr(value, "cpu"):  # PyTorch
            return detached(value).cpu().numpy()
        if _download_for_jax and _is_jax(value) and value.size and value.dtype.kind in "biuf":  # not bfloat16
            return _download_for_jax(value)
        return value.get() if hasattr(value, "get") else np.asarray(value)  # CuPy, or JAX

    if not _download_for_jax:  # JAX's copies then travel together, where each would be waited for in turn
        mapped(lambda value: _is_jax(value) and value.copy_to_host_async(), nested)
    return mapped(copied, nested)


def _is_jax(value: Any) -> bool:
    return hasattr(value, "copy_to_host_async")


@dataclass(frozen=True)
class Library:
    """The library that an environment's arrays are from, in which it also wants its actions."""

    module: Any
    upload: Callable[[Any], Any]  # puts a NumPy array on the environment's device

    def from_host(self, nested: Any) -> Any:
        return mapped(self.upload, nested)

    def from_dlpack(self, array: Any) -> Any:
        return self.module.from_dlpack(array)


def library_of(observations: Any) -> Library | None:
    """None, unless some of the observations lie on a GPU."""
    leaves: list[Any] = []
    mapped(leaves.append, observations)
    if (array := next(filter(is_on_device, leaves), None)) is None:
        return None
    if hasattr(array, "__array_namespace__"):
        module = array.__array_namespace__()
        # JAX's `asarray` takes five times as long.
        upload = importlib.import_module("jax").device_put if _is_jax(array) else module.asarray
        return Library(module, partial(upload, device=array.device))
    if hasattr(array, "cpu"):
        module = importlib.import_module("torch")
        return Library(module, partial(module.asarray, device=array.device))
    module = importlib.import_module("cupy")
    return Library(module, module.asarray)
