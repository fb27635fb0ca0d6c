"""Ends the processes of a private Ray cluster when their driver is done with them, or dies.

Ray's own agents can outlive both by minutes, while they try to report to a head that is gone. So this file
also runs as a small process of its own, which reads process ids until its input closes, and then kills them.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


def children() -> set[psutil.Process]:
    return set(psutil.Process().children())


@contextmanager
def watching(roots: set[psutil.Process], shut_down: Callable[[], None]) -> Iterator[None]:
    """On the way out, calls `shut_down`, and then waits until `roots` and their descendants are gone."""
    command = [sys.executable, "-P", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as janitor:

        def report() -> None:
            for root in roots:
                with suppress(psutil.Error, OSError):
                    for process in (root, *root.children(recursive=True)):
                        print(process.pid, process.create_time(), file=janitor.stdin, flush=True)

        report()
        try:
            yield
        finally:
            report()
            shut_down()


def _sweep() -> None:
    doomed = []
    for line in sys.stdin:
        pid, born = line.split()
        with suppress(psutil.Error):
            if (
                abs((process := psutil.Process(int(pid))).create_time() - float(born)) < 1
            ):  # not a later owner of the id
                doomed.append(process)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    for process in doomed:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


if __name__ == "__main__":
    _sweep()
