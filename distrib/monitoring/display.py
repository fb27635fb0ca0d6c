"""Progress on standard error: a live panel on a terminal, and plain lines anywhere else."""

import time
from types import TracebackType
from typing import Self

from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from distrib import isv
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status

_PLAIN_SECONDS = 5
_MARKET_KNOBS = "gate_threshold"


class Display:
    def __init__(self, total_steps: int, quiet: bool) -> None:
        self._total, self._quiet = total_steps, quiet
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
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
        if not self._console.is_terminal or self._console.is_dumb_terminal:
            if (now := time.monotonic()) >= self._next_line:
                self._print_line(status)
                self._next_line = now + max(_PLAIN_SECONDS, min((now - self._started) / 20, 60))
        elif self._live is None:
            self._live = Live(
                console=self._console, get_renderable=self._panel, refresh_per_second=2, redirect_stdout=False
            )
            self._live.start()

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


def _knobs(status: Status) -> list[tuple[str, str]]:
    """A frozen knob has a star. The gates are left out until they have a market to act on."""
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
