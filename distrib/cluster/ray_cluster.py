"""Reaching Ray: the cluster that the user is on, or else a private one that stays on loopback."""

import logging
import os
import secrets
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node

from distrib.cluster import cleanup
from distrib.cluster.base import Resources
from distrib.errors import DistribError

# Ray reads its token once in a process, so every private cluster of this one gets the same.
_TOKEN = secrets.token_hex(32)


@contextmanager
def connected() -> Iterator[None]:
    """Leaves Ray as it was found."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        if address := os.environ.get("RAY_ADDRESS"):
            try:
                ray.init(address, logging_level=logging.WARNING)
            except ConnectionError as error:
                raise DistribError(f"Cannot reach the Ray cluster in RAY_ADDRESS ({address}): {error}") from None
        else:
            stack.enter_context(_private_cluster())
        yield


@contextmanager
def _private_cluster() -> Iterator[None]:
    """Left alone, a Ray head listens on every interface, and asks three cloud metadata services who hosts it.

    The first has a switch. The second has none: Ray's dashboard process does it even when the dashboard is
    off. So that process is not started, which also saves two seconds. A test watches every connection.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Or the run would wait for an idle worker on every core, however few it needs.
    variables |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        variables["RAY_AUTH_TOKEN"] = _TOKEN  # or Ray would write one to the home folder
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # these two were read on import
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        earlier = cleanup.children()
        with (
            mock.patch.object(Node, "start_api_server"),
            # Nor is there a use for the autoscaler, or for more of the agent than Ray's minimal install has.
            mock.patch.object(Node, "start_monitor"),
            mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
            # `timeout` signals our whole process group, and Ray must outlast that until the run is saved.
            mock.patch.object(services, "ConsolePopen", partial(subprocess.Popen, process_group=0)),
            mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR)
        with cleanup.watching(cleanup.children() - earlier, ray.shutdown):
            yield


def free_resources() -> Resources:
    """Waits a moment for busy ones, as Ray's count lags behind the end of an earlier run."""
    total, deadline = ray.cluster_resources(), time.monotonic() + 3
    while True:
        free = ray.available_resources()
        if all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU")) or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    memory = [node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]]
    return Resources(free.get("CPU", 0), free.get("GPU", 0), free.get("memory", 0), max(memory), len(working_nodes()))


def working_nodes() -> list[str]:
    """The nodes that offer CPUs. A head that offers none is meant to be left alone."""
    return sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
