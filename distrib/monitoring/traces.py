"""The lines of a run's logs as columns of numbers, along the path that led to its present weights."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib import isv
from distrib.episodes import MOST_MEASURES
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status

Traces = Mapping[str, NDArray[np.float64]]  # columns of one length; NaN where there is no value

READINGS = tuple(field.name for field in fields(Status) if field.metadata)
MEASURE = "info/"  # before the key of one of the user's measures, so that it cannot take the name of one of ours

_OF_AN_EVALUATION = "mean_return", "standard_error", "std_return", "min_return", "max_return", "mean_length", "episodes"


def metric_traces(lines: Iterable[Mapping[str, Any]]) -> Traces:
    """Turns the lines of metrics.jsonl into columns. A slot of the ISV goes by its own name."""
    flat = ({**line["isv"], **line} for line in lines if isinstance(line.get("isv"), dict))
    traces = _columns(flat, ("time", "seconds", *READINGS, *isv.BY_NAME))
    for slot in isv.SLOTS:
        if slot.role == "signal" and slot.default == isv.ABSENT:
            traces[slot.name][traces[slot.name] < 0] = np.nan
    return traces


def evaluation_traces(events: Iterable[Mapping[str, Any]]) -> Traces:
    evaluations = (
        {**event, "standard_error": Score.of(event).standard_error}
        for event in events
        if event.get("event") == "evaluation" and "mean_return" in event
    )
    return _columns(evaluations, ("steps", "time", "seconds", *_OF_AN_EVALUATION))


def measures_in(traces: Traces) -> dict[str, NDArray[np.float64]]:
    """The columns of the user's measures, by the user's keys."""
    return {name.removeprefix(MEASURE): column for name, column in traces.items() if name.startswith(MEASURE)}


def latest(traces: Traces, name: str) -> float:
    return float(traces[name][-1]) if len(traces[name]) else np.nan


def _columns(lines: Iterable[Mapping[str, Any]], names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Gathers the named fields of the lines, and their measures, into columns.

    When a run goes back to a checkpoint, the lines that it had written beyond it are dropped.
    """
    width = len(names) + MOST_MEASURES
    steps = names.index("steps")
    keys: dict[str, None] = {}
    table = array("d")  # 8 bytes a number, where the parsed lines of a long run would take gigabytes
    for line in lines:
        row = np.full(width, np.nan)
        try:
            measures = dict(line.get("measures", ()))
            keys |= dict.fromkeys([key for key in measures if key not in keys][: MOST_MEASURES - len(keys)])
            row[: len(names) + len(keys)] = np.array([*map(line.get, names), *map(measures.get, keys)], np.float64)
        except (TypeError, ValueError):
            continue
        if np.isfinite(row[steps]):
            while table and table[steps - width] >= row[steps]:
                del table[-width:]
            table.frombytes(row.tobytes())
    rows = np.frombuffer(table).reshape(-1, width)
    rows[np.isinf(rows)] = np.nan
    return dict(zip([*names, *(f"{MEASURE}{key}" for key in keys)], rows.T, strict=False))
