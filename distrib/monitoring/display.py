"""Progress on standard error: a live panel on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import IO, Any, Self, cast

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from distrib import isv
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status

_PLAIN_SECONDS = 5
_FIRST_REMINDER, _LONGEST_SILENCE = 15, 300  # seconds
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
        self._total = total_steps
        self._quiet = quiet
        output = cast(IO[str], _Output(on_closed_pipe))
        self._console = Console(file=output, markup=False, highlight=False, emoji=False)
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
        has_panel = self._console.is_terminal and not self._console.is_dumb_terminal
        if not has_panel or threading.current_thread() is not threading.main_thread():  # a terminal holds one panel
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
        self.say(f"{self._headline(status)} | {' '.join(f'{name}={value}' for name, value in _knobs(status))}")
        self._latest = None

    def _panel(self) -> RenderableType:
        if (status := self._latest) is None:
            return ""
        knobs = [Text.assemble((f"{name} ", "dim"), value) for name, value in _knobs(status)]
        bar = ProgressBar(total=self._total, completed=status.steps)
        return Group(bar, "", Text(self._headline(status), style="bold"), Columns(knobs, padding=(0, 3)))

    def _headline(self, status: Status) -> str:
        evaluation = "-" if status.eval_return is None else Score(status.eval_return, status.eval_standard_error)
        return (
            f"steps {status.steps:,}/{self._total:,}  return {_number(status.episode_return)}  "
            f"eval {evaluation}  {status.steps_per_second:,.0f} steps/s  "
            f"{status.updates_per_second:,.0f} updates/s"
        )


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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
