"""Running a function on a thread of its own.

A `ThreadPoolExecutor` takes no more work once the main thread has ended, and a run in another thread may outlast that.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # it is raised again by `result`
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future
