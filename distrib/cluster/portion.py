"""An equal part of a cluster, for each of several runs that go side by side."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from distrib.cluster.base import Cluster, Placement, Resources, Worker


class Portion:
    def __init__(self, cluster: Cluster, whole: Resources, parts: int) -> None:
        """`whole` is what was free before any of the runs began."""
        self.in_process = cluster.in_process
        self._cluster = cluster
        self._resources = replace(whole, cpus=whole.cpus / parts, gpus=min(whole.gpus, 1), memory=whole.memory / parts)
        self._gpu_share = 1 / math.ceil(parts / max(int(whole.gpus), 1))

    def resources(self) -> Resources:
        return self._resources

    def share(self, value: Any) -> Any:
        return self._cluster.share(value)

    def spawn(self, kind: type, arguments: tuple[Any, ...], placement: Placement, timeout: float) -> Worker:
        gpus = math.floor(placement.gpus * self._gpu_share * 1000) / 1000  # rounded up, the shares would not fit
        return self._cluster.spawn(kind, arguments, replace(placement, gpus=gpus), timeout)

    def if_driver_dies(self, run: Path, files: dict[Path, bytes | None], message: str) -> None:
        self._cluster.if_driver_dies(run, files, message)
