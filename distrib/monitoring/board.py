"""One display for several seeds that train at once."""

import statistics
import threading
from collections.abc import Iterable
from dataclasses import replace

from distrib.monitoring.display import Display
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status


class Board:
    """Shows the seeds' steps and rates summed, and their returns as a mean over the seeds."""

    def __init__(self, display: Display) -> None:
        display.shows_knobs = False  # each seed has its own
        self._display = display
        self._lock = threading.Lock()
        self._statuses: dict[int, Status] = {}
        self._warned: set[str] = set()

    def display_of(self, seed: int) -> Display:
        return _SeedDisplay(self, seed)

    def say(self, message: str) -> None:
        with self._lock:
            self._display.say(message)

    def warn(self, seed: int, message: str) -> None:
        with self._lock:
            if message not in self._warned:
                self._warned.add(message)
                self._display.warn(f"Seed {seed}: {message}")

    def show(self, seed: int, status: Status) -> None:
        with self._lock:
            self._statuses[seed] = status
            seeds = self._statuses.values()
            training = _over(seed.episode_return for seed in seeds)
            length = _over(seed.mean_episode_length for seed in seeds)
            keys = dict.fromkeys(key for seed in seeds for key in seed.measures)
            total = Status(
                status.isv,
                steps=sum(seed.steps for seed in seeds),
                steps_per_second=sum(seed.steps_per_second for seed in seeds),
                updates_per_second=sum(seed.updates_per_second for seed in seeds),
                episode_return=training.mean if training else None,
                episode_standard_error=training.standard_error if training else None,
                mean_episode_length=length.mean if length else None,
                measures={
                    key: statistics.fmean(it.measures[key] for it in seeds if key in it.measures) for key in keys
                },
            )
            self._display.show(total.with_evaluation(_over(seed.eval_return for seed in seeds)))

    def note_end(self, seed: int) -> None:
        with self._lock:
            if seed in self._statuses:
                self._statuses[seed] = replace(self._statuses[seed], steps_per_second=0, updates_per_second=0)


class _SeedDisplay(Display):
    def __init__(self, board: Board, seed: int) -> None:
        super().__init__(0, quiet=True)
        self._board = board
        self._seed = seed

    def warn(self, message: str) -> None:
        self._board.warn(self._seed, message)

    def show(self, status: Status) -> None:
        self._board.show(self._seed, status)

    def close(self) -> None:
        self._board.note_end(self._seed)


def _over(values: Iterable[float | None]) -> Score | None:
    given = [value for value in values if value is not None]
    return Score.of_sample(given) if given else None
