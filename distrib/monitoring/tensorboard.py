"""A run's traces as a TensorBoard event file."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from distrib import isv
from distrib.errors import DistribError
from distrib.files import writing
from distrib.monitoring.report.traces import READINGS, Traces

_FILE = "events.out.tfevents.distrib"  # one name, so that writing again replaces it
_MOST_POINTS = 2000  # for each tag; TensorBoard itself keeps 1,000 by default


def write_events(folder: Path, traces: Traces, evaluations: Traces) -> None:
    # SummaryWriter is not used: it takes one scalar at a time, and a failed write stays in its thread.
    try:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
    except ImportError:
        raise DistribError(
            "TensorBoard logs need tensorboardX. Install it, or distrib's 'tensorboard' extra."
        ) from None

    def write(table: Traces, names: Mapping[str, str]) -> None:
        rows = len(table["steps"])
        for row in np.linspace(0, rows - 1, min(rows, _MOST_POINTS)).round().astype(int):
            event = Event(wall_time=table["time"][row], step=int(table["steps"][row]))
            for tag, name in names.items():
                if math.isfinite(value := table[name][row]):
                    event.summary.value.add(tag=tag, simple_value=value)
            writer.write(event.SerializeToString())

    partial = folder / ".partial"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            writer = RecordWriter(str(partial))
            writer.write(Event(file_version="brain.Event:2").SerializeToString())
            write(traces, _tags())
            write(evaluations, {f"evaluation/{name}": name for name in evaluations if "return" in name})
            writer.close()
            partial.replace(folder / _FILE)
        finally:
            partial.unlink(missing_ok=True)


def _tags() -> dict[str, str]:
    """Maps each tag to the name of its trace. TensorBoard groups charts by what comes before the slash."""
    tags = {f"run/{name}": name for name in READINGS}
    for controller in isv.CONTROLLERS:
        names = [name for knob in controller.knobs for name in (knob.name, *(knob.bounds or ()))]
        for name in filter(None, (*names, controller.frozen, controller.signal, controller.target)):
            tags[f"{controller.name}/{name}"] = name
    others = [slot.name for slot in isv.SLOTS if slot.role == "signal" and slot.name not in tags.values()]
    return tags | {f"signals/{name}": name for name in others}
