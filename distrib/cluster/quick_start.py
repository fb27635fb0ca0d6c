"""Sparing a private Ray the waits and the imports that a run has no use for. Without any of these, it still runs.

Left alone, a raylet takes no work until its two agents have imported Ray and named their ports, and `ray.init` looks
only once a second whether it has come that far.
"""

import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from distrib.cluster.patching import do_nothing, patch, wrap

_BARE = ["-P", str(Path(__file__).with_name("bare_process.py"))]
_DASHBOARD_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")
_NO_PORT = -1
_RAYLET_SECONDS = 5  # after which Ray's own wait takes over
_CHANGED_IN_RAY = (ImportError, AttributeError, TypeError)


def shorten_start(starting: ExitStack, running: ExitStack) -> None:
    """`starting` is closed once Ray is up, and `running` once it is down."""

    def with_fewer_waits(start: Callable[[Any], None]) -> Callable[[Any], None]:
        def start_processes(node: Any) -> None:
            with suppress(*_CHANGED_IN_RAY):
                _do_without_dashboard_agent(starting, node)
            with suppress(OSError, *_CHANGED_IN_RAY):
                node._ray_params.runtime_env_agent_port = _reserved_port(running, node.node_ip_address)
            start(node)
            with suppress(*_CHANGED_IN_RAY):
                _await_raylet(node)

        return start_processes

    patch(starting, "_private.node", "Node.start_monitor", do_nothing)  # the autoscaler
    wrap(starting, "_private.node", "Node.start_ray_processes", with_fewer_waits)
    wrap(starting, "_private.services", "_site_flags", lambda flags: lambda: [*flags(), *_BARE, "worker"])
    patch(running, "util.serialization_addons", "apply", do_nothing)  # as in the workers


def _do_without_dashboard_agent(starting: ExitStack, node: Any) -> None:
    raylet = import_module("ray._raylet")

    def python_for(component: str, *arguments: Any, **options: Any) -> list[str]:
        return [sys.executable, "-u", *(["-S", *_BARE, "agent"] if component == "dashboard_agent" else [])]

    for name in _DASHBOARD_PORTS:
        raylet.persist_port(node.get_session_dir_path(), node.node_id, getattr(raylet, name), _NO_PORT)
    patch(starting, "_private.services", "_build_python_executable_command_memory_profileable", python_for)


def _reserved_port(running: ExitStack, host: str) -> int:
    """A port that the system gives to no other program, but on which an agent can listen. Not all systems allow it."""
    with ExitStack() as sockets:
        holder = sockets.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        socket.create_server(holder.getsockname()).close()  # as the agent will
        running.enter_context(sockets.pop_all())
    return int(holder.getsockname()[1])


def _await_raylet(node: Any) -> None:
    deadline = time.monotonic() + _RAYLET_SECONDS
    while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.005)
