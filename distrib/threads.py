"""How many threads may work at once."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from distrib.background import in_background

T = TypeVar("T")

_lock, _limit = threading.Lock(), ExitStack()
_holders = 0


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_patient_threads(make: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Calls `make`. On Linux, the threads that it starts never take the core of the thread that wakes them."""

    def made() -> T:
        with suppress(AttributeError, OSError):  # another system, or a sandbox that forbids it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # of this thread, and so of those it starts
        return make(*arguments, **keywords)

    return in_background(made).result()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps NumPy's products on one thread. Ours are too small to gain from more, and other workers need the cores.

    The limit holds for the whole process, so it is lifted when the last thread that wants it is done.
    """
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_controller().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is done once."""
    return ThreadpoolController()
