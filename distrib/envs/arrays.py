"""Arrays that lie on a GPU, from JAX, PyTorch or CuPy. None of those is imported unless an environment has done so."""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

DEVICE_TYPES = (2, 13)  # DLPack's numbers for CUDA's own and its managed memory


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
        return value.get() if hasattr(value, "get") else np.asarray(value)  # CuPy, or JAX

    return mapped(copied, nested)


@dataclass(frozen=True)
class Library:
    """The library that an environment's arrays are from, in which it also wants its actions."""

    module: Any
    placement: dict[str, Any]  # the arguments that put a new array on the environment's device

    def from_host(self, nested: Any) -> Any:
        return mapped(lambda array: self.module.asarray(array, **self.placement), nested)

    def from_dlpack(self, array: Any) -> Any:
        return self.module.from_dlpack(array)


def library_of(observations: Any) -> Library | None:
    """None, unless some of the observations lie on a GPU."""
    leaves: list[Any] = []
    mapped(leaves.append, observations)
    if (array := next(filter(is_on_device, leaves), None)) is None:
        return None
    if hasattr(array, "__array_namespace__"):
        return Library(array.__array_namespace__(), {"device": array.device})
    name = "torch" if hasattr(array, "cpu") else "cupy"
    return Library(importlib.import_module(name), {"device": array.device} if name == "torch" else {})
