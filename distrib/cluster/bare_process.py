"""What a private Ray runs in place of two of its scripts, whose path and arguments follow.

    bare_process.py agent|worker SCRIPT ...

A raylet ends if its dashboard agent does. A private Ray has no dashboard, so its agent need only stay alive.
"""

import os
import runpy
import sys
import time
from contextlib import suppress


def _last_as_long_as_the_raylet() -> None:
    raylet = os.getppid()
    while raylet != 1 and os.getppid() == raylet:
        time.sleep(1)


def _run_worker() -> None:
    """Ray's extra serializers would import PyArrow, Pydantic and Starlette. A worker sends none of their objects."""
    with suppress(ImportError):
        from ray.util import serialization_addons

        serialization_addons.apply = lambda serialization_context: None
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _, role, *sys.argv = sys.argv
    {"agent": _last_as_long_as_the_raylet, "worker": _run_worker}[role]()
