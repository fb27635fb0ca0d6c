"""The user's own measures: the numbers in an episode's last `info`, such as `is_success` or a profit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from distrib.episodes import GATHERED_MEASURES, Measures
from distrib.model.argmax import Mask

LONGEST_KEY = 100  # characters
_LARGEST = 1e100  # a number beyond it counts as none, so that no sum overflows
_DEEPEST = 3  # levels of nested dicts


def in_infos(infos: Sequence[Mapping[Any, Any]]) -> Measures:
    """The measures in the infos of single environments. The key of a nested number is its path, as in `cost/fuel`."""
    measures: Measures = {}
    for place, info in enumerate(infos if any(infos) else ()):
        numbers = ((key, number) for key, value in _leaves(info) if abs(number := _number(value)) < _LARGEST)
        for key, number in islice(numbers, GATHERED_MEASURES):
            if key not in measures and len(measures) < GATHERED_MEASURES:
                measures[key] = np.full(len(infos), np.nan)
            if key in measures:
                measures[key][place] = number
    return measures


def in_vector_info(info: Mapping[Any, Any], which: Mask) -> Measures:
    """The measures of some environments, in the info of a vector environment."""
    if not info:
        return {}
    final = info.get("final_info", info)
    places = np.flatnonzero(which).tolist()
    if not isinstance(final, Mapping):  # an info for each environment
        return in_infos([final[place] or {} for place in places])
    return in_infos([_of_one(final, place, len(which)) for place in places])


def _of_one(info: Mapping[Any, Any], place: int, count: int) -> dict[Any, Any]:
    """One environment's share of a vector's info, in which `_key` marks those that gave `key`."""
    own = {}
    for key, values in info.items():
        is_marks = str(key).startswith("_") and str(key)[1:] in info
        if is_marks or key in ("final_obs", "final_observation") or (f"_{key}" in info and not info[f"_{key}"][place]):
            continue
        if isinstance(values, Mapping):
            own[key] = _of_one(values, place, count)
        elif (isinstance(values, list) or len(getattr(values, "shape", ())) > 0) and len(values) == count:
            own[key] = values[place]
    return own


def _leaves(info: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        path = f"{prefix}{key}"
        if isinstance(value, Mapping) and depth < _DEEPEST:
            yield from _leaves(value, f"{path}/", depth + 1)
        elif 0 < len(path) <= LONGEST_KEY:
            yield path.encode(errors="replace").decode(), value  # a lone surrogate could not be written anywhere


def _number(value: Any) -> float:
    """A number, a bool, or an array or tensor of one, as a float. Anything else is NaN."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", (2,))) == 1:
        value = value.item()
    try:
        return float(value) if hasattr(value, "__float__") and not hasattr(value, "shape") else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan
