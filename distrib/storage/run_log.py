"""What a run writes down and shows as it goes."""

import time
from collections import Counter
from dataclasses import asdict
from typing import Any

from distrib import isv
from distrib.episodes import MOST_MEASURES, Episodes
from distrib.monitoring.display import Display
from distrib.monitoring.status import Status
from distrib.monitoring.tensorboard import EventFile
from distrib.monitoring.traces import evaluation_traces, metric_traces
from distrib.storage.episode_log import EpisodeLog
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
        self._episodes = EpisodeLog(folder.episodes)
        self._tensorboard: EventFile | None = None

    @property
    def seconds(self) -> float:
        """The time that the whole run has taken, through any resumes."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def episodes_until(self) -> int:
        """The steps by which every episode that has ended is written down."""
        return self._episodes.steps

    def go_on_from(self, status: Status, with_tensorboard: bool) -> None:
        """Notes that a learner has started, which may be from a checkpoint behind the logs."""
        self.steps = status.steps
        self._episodes.go_on_from(status.steps, list(status.measures))
        self.close()
        if with_tensorboard:
            self._tensorboard = EventFile.going_on(self._folder.tensorboard, status.steps)

    def close(self) -> None:
        file, self._tensorboard = self._tensorboard, None
        if file:
            file.close()

    def episodes(self, episodes: Episodes) -> None:
        was_over = self._episodes.is_over_the_limit
        self._episodes.add(episodes)
        if self._episodes.is_over_the_limit and not was_over:
            self.warn("notice", f"Episodes' infos have over {MOST_MEASURES} numbers. Only the first are kept.")

    def line(self, status: Status) -> dict[str, Any]:
        """A line of metrics.jsonl."""
        stamps = {"time": round(time.time(), 3), "seconds": round(self.seconds, 3)}
        return {**stamps, **asdict(status), "isv": isv.named(status.isv)}

    def status(self, status: Status, always: bool = False) -> None:
        self.steps = status.steps
        self.display.show(status)
        if always or self.seconds >= self._next_line:
            append_line(self._folder.metrics, line := self.line(status))
            if self._tensorboard:
                self._tensorboard.add_metrics(metric_traces([line]))
            self._next_line = self.seconds + min(self.seconds / _LINES_WHILE_YOUNG, _LONGEST_GAP)

    def event(self, kind: str, **details: Any) -> None:
        self._count(kind, details)
        line = {"seconds": round(self.seconds, 3), "event": kind, "steps": self.steps, **details}
        append_line(self._folder.events, line)
        if self._tensorboard:
            self._tensorboard.add_evaluations(evaluation_traces([{"time": time.time(), **line}]))

    def warn(self, kind: str, message: str, **details: Any) -> None:
        self.display.warn(message)
        self.event(kind, message=message, **details)

    def _count(self, kind: str | None, details: dict[str, Any]) -> None:
        if kind == "restart":
            self.restarts[details["role"]] += 1
