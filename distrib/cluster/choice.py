"""Choosing between Ray and the caller's process. Ray is imported only if it is chosen."""

import ctypes
import sys
from typing import Any

import cloudpickle


def why_not_ray(cargo: Any) -> str | None:
    """Gives the reason, if Ray cannot serve a run whose workers need `cargo`."""
    try:
        cloudpickle.dumps(cargo, protocol=5, buffer_callback=lambda _: None)  # which copies no large array
    except Exception as error:  # pickling runs the user's code, which may raise anything
        return f"The environment cannot be sent to another process ({error})."
    if "ray" in sys.modules:
        from distrib.cluster.ray_cluster import is_a_task_with_no_cpus_to_spare

        if is_a_task_with_no_cpus_to_spare():
            return "This is a Ray task with no CPUs to spare for workers."
    return None


def own_address() -> str:
    """The address by which the run's other processes, and a Prometheus beside its driver, reach this one."""
    ray = sys.modules.get("ray")
    return str(ray.util.get_node_ip_address()) if ray and ray.is_initialized() else "127.0.0.1"


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
