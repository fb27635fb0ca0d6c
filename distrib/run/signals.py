"""Turning Ctrl-C, SIGTERM, a hang-up and a closed pipe into a request to stop, so that a run can save itself first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP


class Interrupted(Exception):
    pass


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.is_unread = False  # whoever read the run's output has gone, as `head` does

    def check(self) -> None:
        if self.signal is not None or self.is_unread:
            raise Interrupted

    def note_closed_pipe(self) -> None:
        self.is_unread = True

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self.signal is not None and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = self.signal or number


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """A signal that arrives inside is delivered to the caller's own handler on the way out.

    Only the main thread can catch signals. A hang-up that is ignored, as under `nohup`, stays ignored.
    """
    request, handlers = StopRequest(), {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                handlers[number] = signal.signal(number, request.handle)
    try:
        yield request
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if request.signal is not None:
        signal.raise_signal(request.signal)
