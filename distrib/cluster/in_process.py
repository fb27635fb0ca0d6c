"""Workers as plain objects in the caller's own process and thread, where a debugger can stop them.

A call runs when its result is first wanted, after those that were made before it. So the work is done in the order
that Ray would do it, and gives the same weights.
"""

import os
import traceback
from bdb import BdbQuit
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from distrib.cluster.base import Placement, Resources
from distrib.errors import DistribError, NoCuda
from distrib.learner.devices import cuda_device
from distrib.pending import Done, WorkerLost, WorkerRaised

_MEMORY_SHARE = 0.7  # of what is available, as a local Ray gives its workers


class LocalCall:
    def __init__(self, worker: "LocalWorker", work: Callable[[], Any]) -> None:
        self._worker = worker
        self._work: Callable[[], Any] | None = work
        self._value: Any = None
        self._error: Exception | None = None

    def ready(self) -> bool:
        while self._work:
            self._worker.run_next()
        return True

    def first_of(self, calls: Sequence[Any], seconds: float) -> int:
        calls[0].ready()
        return 0

    def result(self) -> Any:
        self.ready()
        if self._error:
            raise self._error
        return self._value

    def run(self) -> None:
        work = self._work
        assert work
        self.drop()  # so it stays, if a second Ctrl-C cuts the work short
        try:
            self._value, self._error = work(), None
        except (DistribError, WorkerLost) as error:
            self._error = error
        except BdbQuit:  # the user has left the debugger, and wants no other try
            raise KeyboardInterrupt from None
        except Exception as error:
            self._error = WorkerRaised(traceback.format_exc().rstrip())
            self._error.__cause__ = error

    def drop(self) -> None:
        self._work, self._error = None, WorkerLost("it has been stopped")


class LocalWorker:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._made = LocalCall(self, make)
        self._waiting = deque([self._made])

    @property
    def instance(self) -> Any:
        """The worker itself, once it has done all that it was asked."""
        return self._call(self._made.result).result()

    def call(self, method: str, *arguments: Any) -> LocalCall:
        def work() -> Any:
            values = [it.result() if isinstance(it, LocalCall | Done) else it for it in arguments]
            return getattr(self._made.result(), method)(*values)

        return self._call(work)

    def started(self) -> LocalCall:
        return self._made

    def run_next(self) -> None:
        self._waiting.popleft().run()

    def drop_waiting_calls(self) -> None:
        while self._waiting:
            self._waiting.pop().drop()

    def kill(self) -> None:
        self.drop_waiting_calls()
        self._made = LocalCall(self, lambda: None)  # which lets go of the worker's memory
        self._made.drop()

    def _call(self, work: Callable[[], Any]) -> LocalCall:
        self._waiting.append(call := LocalCall(self, work))
        return call


class InProcess:
    in_process = True

    def __init__(self, looks_for_gpu: bool) -> None:
        self._looks_for_gpu = looks_for_gpu

    def resources(self) -> Resources:
        memory = _MEMORY_SHARE * psutil.virtual_memory().available
        return Resources(os.cpu_count() or 1, self._looks_for_gpu and _has_cuda(), memory, memory, nodes=1)

    def share(self, value: Any) -> Any:
        return value

    def spawn(self, kind: type, arguments: tuple[Any, ...], placement: Placement, timeout: float) -> LocalWorker:
        return LocalWorker(lambda: kind(*arguments))

    def if_driver_dies(self, run: Path, files: dict[Path, bytes | None], message: str) -> None:
        """No other process would be left to do it."""


def _has_cuda() -> bool:
    try:
        cuda_device()
    except NoCuda:
        return False
    return True
