"""Workers as Ray actors, and calls to them in the terms that the rest of the program uses."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrib.cluster.base import CannotTravel, Placement, Resources
from distrib.cluster.choice import has_nvidia_driver
from distrib.cluster.cleanup import Cleanup
from distrib.errors import DistribError
from distrib.pending import Done, Shared, WorkerLost, WorkerRaised, WorkerSilent

_LEAST_GPU_SHARE = 0.01  # which is enough for Ray to let a worker see a GPU


class RayCall:
    def __init__(self, reference: Any, timeout: float) -> None:
        self.reference = reference
        self._timeout = timeout
        self._done: Done[Any] | None = None

    def ready(self) -> bool:
        return self.first_of([self], 0) is not None

    def first_of(self, calls: Sequence["RayCall"], seconds: float) -> int | None:
        references = [call.reference for call in calls]
        ready, _ = ray.wait(references, timeout=seconds)
        return references.index(ready[0]) if ready else None

    def result(self) -> Any:
        if self._done is None:
            try:
                self._done = Done(ray.get(self.reference, timeout=self._timeout))
            except GetTimeoutError:
                raise WorkerSilent(f"it gave no answer in {self._timeout:g} s") from None
            except RayError as error:
                raise _translated(error) from None
        return self._done.value


class RayWorker:
    def __init__(self, handle: Any, timeout: float) -> None:
        self._handle = handle
        self._timeout = timeout

    def call(self, method: str, *arguments: Any) -> RayCall:
        return RayCall(getattr(self._handle, method).remote(*map(_sendable, arguments)), self._timeout)

    def started(self) -> RayCall:
        return self.call("__ray_ready__")

    def drop_waiting_calls(self) -> None:
        """Ray has already handed them to the worker's process, so they run."""

    def kill(self) -> None:
        ray.kill(self._handle)


class RayCluster:
    in_process = False

    def __init__(self, is_private: bool, other_runs: int, cleanup: Cleanup) -> None:
        """`other_runs` are those of this process that were on the cluster first."""
        self._is_private = is_private
        self._other_runs = other_runs
        self._cleanup = cleanup
        # Runs that start side by side would all count the same free CPUs, and then wait for ever for each other's.
        self._reserves_cpus = not (is_private or other_runs or _is_in_a_task())

    def resources(self) -> Resources:
        total = ray.cluster_resources()
        free = _settled_resources(total) if self._reserves_cpus else ray.available_resources()
        cpus = (free if self._reserves_cpus or _is_in_a_task() else total).get("CPU", 0)
        nodes, here = _live_nodes(), ray.get_runtime_context().get_node_id()
        gpus = (
            total.get("GPU", 0) if self._is_private else min(free.get("GPU", 0), total.get("GPU", 0) - self._other_runs)
        )
        if gpus and not has_nvidia_driver():  # Ray also counts the GPUs of Apple, AMD and Intel
            gpus -= sum(node["Resources"].get("GPU", 0) for node in nodes if node["NodeID"] == here)
        largest = max(node["Resources"].get("memory", 0) for node in nodes)
        return Resources(cpus, max(gpus, 0), free.get("memory", 0), largest, len(_node_ids(working=True)))

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def spawn(self, kind: type, arguments: tuple[Any, ...], placement: Placement, timeout: float) -> RayWorker:
        options: dict[str, Any] = {
            "num_cpus": placement.cpus * self._reserves_cpus,
            "num_gpus": placement.gpus,
            "enable_task_events": False,  # or Ray would keep a record of every call
        }
        if placement.gpus and self._is_private and (self._other_runs or ray.cluster_resources()["GPU"] == 1):
            options["num_gpus"] = _LEAST_GPU_SHARE  # which leaves room for the runs of other threads
        working = _node_ids(working=True)
        if placement.node == "driver":
            options["scheduling_strategy"] = _on_node(ray.get_runtime_context().get_node_id())
        elif isinstance(placement.node, int) and working:
            options["scheduling_strategy"] = _on_node(working[placement.node % len(working)])
        else:
            if placement.node == "spread":
                options["scheduling_strategy"] = "SPREAD"
            if working and not placement.gpus and (idle := _node_ids(working=False)):
                options["label_selector"] = {"ray.io/node-id": f"!in({','.join(idle)})"}
        return RayWorker(ray.remote(kind).options(**options).remote(*arguments), timeout)

    def if_driver_dies(self, run: Path, files: dict[Path, bytes | None], message: str) -> None:
        self._cleanup.if_driver_dies(run, files, message)


def is_a_task_with_no_cpus_to_spare() -> bool:
    """A task in a placement group that keeps its children, as Ray Tune's trials are, has only its own bundle."""
    if not _is_in_a_task():
        return False
    context = ray.get_runtime_context()
    is_confined = context.get_placement_group_id() and context.should_capture_child_tasks_in_placement_group
    return bool(is_confined) or ray.available_resources().get("CPU", 0) < 1


def _is_in_a_task() -> bool:
    return ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE


def _settled_resources(total: dict[str, float]) -> dict[str, float]:
    """The free resources, after a moment's wait for busy ones: Ray's count lags behind the end of an earlier run."""
    deadline = time.monotonic() + 3
    while True:
        free = ray.available_resources()
        if all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU")) or time.monotonic() > deadline:
            return free
        time.sleep(0.05)


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _node_ids(working: bool) -> list[str]:
    """A working node is one that offers CPUs. A head that offers none is meant to be left alone."""
    return sorted(node["NodeID"] for node in _live_nodes() if bool(node["Resources"].get("CPU")) == working)


def _on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _sendable(argument: Any) -> Any:
    """A reference lets Ray move a large result straight from where it was made."""
    if isinstance(argument, RayCall):
        return argument.reference
    if isinstance(argument, Shared):
        if not argument.copies:
            argument.copies.append(ray.put(argument.value))
        return argument.copies[0]
    return argument.value if isinstance(argument, Done) else argument


def _translated(error: RayError) -> Exception:
    text = re.sub(r"\x1b\[\d+m", "", str(error)).rstrip()
    while_starting = getattr(error, "actor_init_failed", False)
    raised = error if isinstance(error, RayTaskError) else getattr(error, "cause", None)
    cause = raised.cause if isinstance(raised, RayTaskError) else None
    if isinstance(cause, DistribError):
        return cause
    if while_starting and "RaySystemError" in text and "input arguments" in text:
        return CannotTravel(f"The environment cannot be made again in another process ({text.splitlines()[-1]}).")
    if isinstance(cause, RayError):  # an argument was lost on its way there
        return WorkerLost("it could not get the data that it was sent")
    return WorkerRaised(text) if cause or while_starting else WorkerLost("its process or its node has died")
