"""What a run writes down and shows as it goes."""

import time
from collections import Counter
from dataclasses import asdict
from typing import Any

from distrib import isv
from distrib.monitoring.display import Display
from distrib.monitoring.status import Status
from distrib.storage.folder import RunFolder
from distrib.storage.lines import append_line, read_lines

_LONGEST_GAP = 30  # seconds between lines of metrics.jsonl; a short run writes them closer together
_LINES_WHILE_YOUNG = 200


class RunLog:
    def __init__(self, folder: RunFolder, display: Display) -> None:
        self.display = display
        self.steps = 0
        self._folder = folder
        self.restarts: Counter[str] = Counter()  # by role, through any resumes
        self._earlier_seconds = 0.0
        for log in (folder.metrics, folder.events):
            for line in read_lines(log):
                self._earlier_seconds = max(self._earlier_seconds, line.get("seconds", 0))
                self._count(line.get("event"), line)
        self._started = time.monotonic()
        self._next_line = 0.0

    @property
    def seconds(self) -> float:
        """The time that the whole run has taken, through any resumes."""
        return self._earlier_seconds + time.monotonic() - self._started

    def status(self, status: Status, always: bool = False) -> None:
        self.steps = status.steps
        self.display.show(status)
        if always or self.seconds >= self._next_line:
            append_line(
                self._folder.metrics,
                {"seconds": round(self.seconds, 3), **asdict(status), "isv": isv.named(status.isv)},
            )
            self._next_line = self.seconds + min(self.seconds / _LINES_WHILE_YOUNG, _LONGEST_GAP)

    def event(self, kind: str, **details: Any) -> None:
        self._count(kind, details)
        append_line(
            self._folder.events,
            {"seconds": round(self.seconds, 3), "event": kind, "steps": self.steps, **details},
        )

    def warn(self, kind: str, message: str, **details: Any) -> None:
        self.display.warn(message)
        self.event(kind, message=message, **details)

    def _count(self, kind: str | None, details: dict[str, Any]) -> None:
        if kind == "restart":
            self.restarts[details["role"]] += 1
