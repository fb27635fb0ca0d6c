"""Reaching Ray: the cluster that the user is on, or else a private one. All the runs of a process share one.

Ray is started and stopped by a thread of its own. On Linux its processes die with the thread that started them, and
that must not be the thread of whichever run came first.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from distrib.cluster.cleanup import Cleanup
from distrib.errors import DistribError, WorkerFailed

if TYPE_CHECKING:
    from distrib.cluster.ray_cluster import RayCluster

_START_SECONDS, _STOP_SECONDS = 300, 30
_SUBMIT = "Start the run on the cluster instead: ray job submit --address {} -- distrib train ..."


class _Connection:
    def __init__(self) -> None:
        ray = sys.modules.get("ray")
        is_up = bool(ray and ray.is_initialized())
        self._address = None if is_up else os.environ.get("RAY_ADDRESS")
        _refuse_what_is_no_node(self._address, is_client=bool(ray and ray.util.client.ray.is_connected()))
        self.is_private = not is_up and not self._address
        self.runs = 0
        self.cleanup = Cleanup(with_folder=self.is_private)
        self._error: BaseException | None = None
        self._is_started, self._is_wanted_no_more = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._hold, args=(is_up,), name="distrib-ray", daemon=True)
        self._thread.start()

    def await_start(self, pause: Callable[[], None]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_started.wait(0.05):
            pause()
            if time.monotonic() > deadline:
                raise WorkerFailed(f"Ray did not start in {_START_SECONDS} s. --actors 0 trains without it.")
        if self._error and self._address:
            raise DistribError(f"Cannot reach the Ray cluster in RAY_ADDRESS ({self._address}): {self._error}")
        if self._error:
            raise WorkerFailed(f"Ray could not start: {self._error} --actors 0 trains without it.") from self._error

    def close(self) -> None:
        self._is_wanted_no_more.set()
        self._thread.join(_STOP_SECONDS)
        self.cleanup.finish()

    def _hold(self, is_up: bool) -> None:
        with ExitStack() as stack:
            try:
                if self.cleanup.folder:
                    from distrib.cluster.private_ray import private_ray

                    stack.enter_context(private_ray(self.cleanup.folder))
                elif not is_up:
                    import ray

                    stack.callback(ray.shutdown)
                    ray.init(self._address, logging_level=logging.WARNING)
            except BaseException as error:  # it is raised again in the thread of each run
                self._error = error
            self._is_started.set()
            self._is_wanted_no_more.wait()


_lock = threading.Lock()
_connection: _Connection | None = None


@contextmanager
def connected(pause: Callable[[], None] = lambda: None) -> Iterator["RayCluster"]:
    """Leaves Ray as it was found. The logs of a private one are kept only if a worker has failed the run."""
    global _connection
    with _lock:
        connection = _connection = _connection or _Connection()
        other_runs = connection.runs
        connection.runs += 1
    try:
        connection.await_start(pause)
        from distrib.cluster.ray_cluster import RayCluster

        yield RayCluster(connection.is_private, other_runs, connection.cleanup)
    except WorkerFailed as failure:
        if folder := connection.cleanup.keep_logs():
            failure.args = (f"{failure}\nRay's logs are kept in {folder}",)
        raise
    finally:
        with _lock:
            connection.runs -= 1
            if connection.runs == 0:
                _connection = None
                connection.close()


def _refuse_what_is_no_node(address: str | None, is_client: bool) -> None:
    """The driver must be on a node of the cluster, since a worker there writes its checkpoints."""
    if address and address.startswith(("http://", "https://")):
        raise DistribError(f"RAY_ADDRESS ({address}) is the address of Ray's job server. {_SUBMIT.format(address)}")
    if is_client or (address and "://" in address):
        raise DistribError(
            "distrib cannot run through Ray Client (ray://), as its workers must reach the run folder. "
            + _SUBMIT.format("http://HEAD:8265")
        )
