"""Progress: a live panel on a terminal, a bar in a notebook, and plain lines on standard error anywhere else."""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from itertools import islice
from types import TracebackType
from typing import IO, Any, Self, cast

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from distrib import isv
from distrib.monitoring.notebook import NotebookBar, is_in_a_notebook
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status

_PLAIN_SECONDS = 5
_FIRST_REMINDER, _LONGEST_SILENCE = 15, 300  # seconds
_LONGEST_ESTIMATE = 1e9  # seconds
_SHOWN_MEASURES = 6
_MARKET_KNOBS = "gate_threshold"


class _Output:
    """Standard error, less its failures: a run must be able to save itself when its terminal or its pipe is gone."""

    def __init__(self, on_closed_pipe: Callable[[], None]) -> None:
        self._stream = sys.stderr
        self._on_closed_pipe = on_closed_pipe

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            self._on_closed_pipe()
        except (OSError, ValueError, AttributeError):  # hung up, full, closed, or None
            return

    def flush(self) -> None:
        """Does nothing, since every write is flushed at once."""


class Display:
    def __init__(self, total_steps: int, quiet: bool, on_closed_pipe: Callable[[], None] = lambda: None) -> None:
        self.shows_knobs = True
        self._total = total_steps
        self._quiet = quiet
        output = cast(IO[str], _Output(on_closed_pipe))
        self._console = Console(file=output, markup=False, highlight=False, emoji=False, force_jupyter=False)
        self._bar = NotebookBar(total_steps) if is_in_a_notebook() else None
        is_first = threading.current_thread() is threading.main_thread()  # a terminal holds one panel
        self._has_panel = is_first and self._console.is_terminal and not self._console.is_dumb_terminal
        self._live: Live | None = None
        self._latest: Status | None = None
        self._next_line = self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        if self._live:
            self._live.stop()
        elif self._latest:
            self._print_line(self._latest)
        self._live = self._latest = None

    def say(self, message: str) -> None:
        if not self._quiet:
            self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(message, style="yellow", soft_wrap=True)

    def show(self, status: Status) -> None:
        if self._quiet:
            return
        self._latest = status
        if self._bar:
            self._bar.show(status.steps, self._headline(status), [" · ".join(self._details(status))])
            self._latest = None
        elif not self._has_panel:
            if (now := time.monotonic()) >= self._next_line:
                self._print_line(status)
                self._next_line = now + max(_PLAIN_SECONDS, min((now - self._started) / 20, 60))
        elif self._live is None:
            # It is drawn from here, and not by a thread of its own, which would draw over a debugger's prompt.
            self._live = Live(
                console=self._console, get_renderable=self._panel, auto_refresh=False, redirect_stdout=False
            )
            self._live.start(refresh=True)
            self._console.show_cursor(True)
        else:
            self._live.refresh()

    def _print_line(self, status: Status) -> None:
        self.say(f"{self._headline(status)} | {'  '.join(self._details(status))}")
        self._latest = None

    def _panel(self) -> RenderableType:
        if (status := self._latest) is None:
            return ""
        details = Columns([Text(detail, style="dim") for detail in self._details(status)], padding=(0, 3))
        bar = ProgressBar(total=self._total, completed=status.steps)
        return Group(bar, "", Text(self._headline(status), style="bold"), details)

    def _headline(self, status: Status) -> str:
        """What a user watches: how far the run is, and how well it does."""
        words = [f"steps {status.steps:,}/{self._total:,}"]
        if status.steps < self._total and status.steps_per_second > 0 and status.updates_per_second > 0:
            seconds = min((self._total - status.steps) / status.steps_per_second, _LONGEST_ESTIMATE)
            words.append(f"{timedelta(seconds=math.ceil(seconds))} left")
        words += [
            f"return {_score(status.episode_return, status.episode_standard_error)}",
            f"length {_number(status.mean_episode_length)}",
            f"eval {_score(status.eval_return, status.eval_standard_error)}",
        ]
        return "  ".join([*words, *named(status.measures)])

    def _details(self, status: Status) -> list[str]:
        rates = [f"{status.steps_per_second:,.0f} steps/s", f"{status.updates_per_second:,.0f} updates/s"]
        return rates + [f"{name}={value}" for name, value in _knobs(status)] * self.shows_knobs


def named(measures: Mapping[str, float]) -> list[str]:
    """The first of the user's measures, each after its key. No key can move a terminal's cursor or break a line."""
    shown = [
        f"{key if key.isprintable() else ascii(key)} {_number(mean)}"
        for key, mean in islice(measures.items(), _SHOWN_MEASURES)
    ]
    return shown + ["…"] * (len(measures) > len(shown))


class Reminder:
    """Says what is being waited for, once the wait is long, and then ever less often."""

    def __init__(self, display: Display, what: str) -> None:
        self._display = display
        self._what = what
        self._started = time.monotonic()
        self._due: float = _FIRST_REMINDER

    def tick(self) -> None:
        if (waited := time.monotonic() - self._started) >= self._due:
            self._display.say(f"Waiting for {self._what}, for {waited:.0f} s now.")
            self._due = waited + min(waited, _LONGEST_SILENCE)


def _knobs(status: Status) -> list[tuple[str, str]]:
    """Each knob's name and value, with a star if it is frozen. The gates are left out unless there is a market."""
    values = isv.named(status.isv)
    idle_gates = values["gated_share"] == isv.ABSENT
    return [
        (knob.name, f"{values[knob.name]:.4g}{'*' if values[controller.frozen] else ''}")
        for controller in isv.CONTROLLERS
        if not (idle_gates and controller.name == _MARKET_KNOBS)
        for knob in controller.knobs
    ]


def _score(mean: float | None, standard_error: float | None) -> str:
    return _number(mean) if mean is None or standard_error is None else str(Score(mean, standard_error))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
