"""A run's traces as TensorBoard event files, written as the run goes or afterwards."""

import math
import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from distrib import isv
from distrib.errors import DistribError
from distrib.files import writing
from distrib.monitoring.traces import MEASURE, READINGS, Traces

_FILE = "events.out.tfevents.distrib"
_MOST_POINTS = 2000  # for each tag of a finished run; TensorBoard itself keeps 1,000 by default


def check_installed() -> None:
    try:
        import tensorboardX  # noqa: F401
    except ImportError:
        raise DistribError(
            "TensorBoard logs need tensorboardX. Install it, or distrib's 'tensorboard' extra."
        ) from None


class EventFile:
    """SummaryWriter is not used: it takes one scalar at a time, and a failed write stays in its thread."""

    def __init__(self, path: Path, first_step: int) -> None:
        """The file tells TensorBoard to forget the points that earlier ones have from `first_step` on."""
        check_installed()
        from tensorboardX.proto import event_pb2
        from tensorboardX.record_writer import RecordWriter

        self._path = path
        self._messages = event_pb2
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = RecordWriter(str(path))
        version = event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write([version, event_pb2.Event(wall_time=time.time(), step=first_step, session_log=start)])

    @classmethod
    def going_on(cls, folder: Path, steps: int) -> "EventFile":
        return cls(_next_file(folder), steps + 1)

    def add_metrics(self, traces: Traces) -> None:
        self._add(traces, _metric_tags() | {name: name for name in traces if name.startswith(MEASURE)})

    def add_evaluations(self, traces: Traces) -> None:
        self._add(traces, {f"evaluation/{name}": name for name in traces if name not in ("time", "steps")})

    def close(self) -> None:
        with writing(self._path):
            self._writer.close()

    def _add(self, traces: Traces, names: Mapping[str, str]) -> None:
        rows, events = len(traces["steps"]), []
        points = min(rows, _MOST_POINTS)
        for row in (round(point * (rows - 1) / max(points - 1, 1)) for point in range(points)):
            events.append(event := self._messages.Event(wall_time=traces["time"][row], step=int(traces["steps"][row])))
            for tag, name in names.items():
                if math.isfinite(value := traces[name][row]):
                    event.summary.value.add(tag=tag, simple_value=value)
        self._write(events)

    def _write(self, events: Iterable[Any]) -> None:
        with writing(self._path):
            for event in events:
                self._writer.write(event.SerializeToString())
            self._writer.flush()


def write_events(folder: Path, traces: Traces, evaluations: Traces) -> None:
    """Writes a whole run as one file, in place of those that distrib has written there before.

    Those are emptied, and removed only the next time: a running TensorBoard reads no further once its file is gone.
    """
    partial = folder / ".partial"
    with writing(folder):
        earlier = list(folder.glob(f"{_FILE}*"))
        try:
            file = EventFile(partial, 0)
            file.add_metrics(traces)
            file.add_evaluations(evaluations)
            file.close()
            partial.replace(_next_file(folder))
        finally:
            partial.unlink(missing_ok=True)
        for path in earlier:
            if path.stat().st_size:
                path.write_bytes(b"")
            else:
                path.unlink()


def _next_file(folder: Path) -> Path:
    """TensorBoard reads files in the order of their names."""
    return folder / f"{_FILE}.{time.time_ns()}"


@cache
def _metric_tags() -> dict[str, str]:
    """Maps each tag to the name of its trace. TensorBoard groups charts by what comes before the slash."""
    tags = {f"run/{name}": name for name in READINGS}
    for controller in isv.CONTROLLERS:
        names = [name for knob in controller.knobs for name in (knob.name, *(knob.bounds or ()))]
        for name in filter(None, (*names, controller.frozen, controller.signal, controller.target)):
            tags[f"{controller.name}/{name}"] = name
    others = [slot.name for slot in isv.SLOTS if slot.role == "signal" and slot.name not in tags.values()]
    return tags | {f"signals/{name}": name for name in others}
