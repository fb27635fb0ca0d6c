"""The lines of a run's logs as columns of numbers, along the path that led to its present weights."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib import isv
from distrib.monitoring.status import Status

Traces = Mapping[str, NDArray[np.float64]]  # columns of one length; NaN where there is no value

READINGS = tuple(field.name for field in fields(Status) if field.metadata)


def metric_traces(lines: Iterable[Mapping[str, Any]]) -> Traces:
    """Turns the lines of metrics.jsonl into columns. A slot of the ISV goes by its own name."""
    flat = ({**line["isv"], **line} for line in lines if isinstance(line.get("isv"), dict))
    traces = _columns(flat, ("time", "seconds", *READINGS, *isv.BY_NAME))
    for slot in isv.SLOTS:
        if slot.role == "signal" and slot.default == isv.ABSENT:
            traces[slot.name][traces[slot.name] < 0] = np.nan
    return traces


def evaluation_traces(events: Iterable[Mapping[str, Any]]) -> Traces:
    evaluations = (event for event in events if event.get("event") == "evaluation")
    return _columns(evaluations, ("time", "steps", "mean_return", "min_return", "max_return"))


def latest(traces: Traces, name: str) -> float:
    return float(traces[name][-1]) if len(traces[name]) else np.nan


def _columns(lines: Iterable[Mapping[str, Any]], names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Gathers the named fields of the lines into columns.

    When a run goes back to a checkpoint, the lines that it had written beyond it are dropped.
    """
    width = len(names)
    steps = names.index("steps")
    table = array("d")  # 8 bytes a number, where the parsed lines of a long run would take gigabytes
    for line in lines:
        try:
            row = np.array([line.get(name) for name in names], np.float64)
        except (TypeError, ValueError):
            continue
        if np.isfinite(row[steps]):
            while table and table[steps - width] >= row[steps]:
                del table[-width:]
            table.frombytes(row.tobytes())
    rows = np.frombuffer(table).reshape(-1, width)
    rows[np.isinf(rows)] = np.nan
    return dict(zip(names, rows.T, strict=True))
