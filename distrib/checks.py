"""Checks of this machine, each by doing the thing."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

import numpy as np

from distrib import isv
from distrib.cluster.base import Placement
from distrib.cluster.connection import connected
from distrib.errors import DistribError
from distrib.learner import devices
from distrib.learner.backend import Shapes, State
from distrib.learner.learner import Learner, Pace
from distrib.model.network import Network
from distrib.replay.pages import Behaviour, PageFormat


@dataclass(frozen=True)
class Check:
    verdict: Literal["ok", "note", "FAIL"]
    name: str
    detail: str


def checks() -> Iterator[Check]:
    yield Check("ok", "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Check("ok", "Packages", ", ".join(f"{name} {version(name)}" for name in ("ray", "numpy", "gymnasium")))
    yield _learner_check("CPU", devices.cpu())
    gpus = 0.0
    try:
        with connected() as cluster:
            free = cluster.resources()
            worker = cluster.spawn(_Idle, (), Placement(), timeout=60)
            worker.started().result()
            worker.kill()
        gpus = free.gpus
        memory = f"{free.memory / 1e9:.1f} GB for workers"
        yield Check("ok", "Ray", f"{free.nodes} node(s), {free.cpus:g} CPUs, {free.gpus:g} GPUs, {memory}")
    except Exception as error:  # whatever Ray raises is the finding
        yield Check("FAIL", "Ray", str(error))
    try:
        yield _learner_check("GPU", devices.cuda())
    except DistribError as error:
        if gpus and "RAY_ADDRESS" not in os.environ:
            yield Check("FAIL", "GPU", str(error))
        else:
            yield Check("note", "GPU", "none is usable on this machine, so a local run learns on the CPU")


class _Idle:
    """A worker whose start shows that Ray can run distrib's code."""


def _learner_check(name: str, device: devices.Choice) -> Check:
    """A few updates on rows that all pay 1 and end, which must raise the value."""
    network, page_format = Network(4, (32,), 2, 11), PageFormat(16, 4, "float32", 2)
    shapes = Shapes(network, page_format, batch=32, pool_pages=4, fresh_pages=1)
    state = State.initial(network.initial_weights(np.random.default_rng(0)), isv.defaults())
    learner = Learner(device.make(shapes, state, 0), shapes, Pace(replay_ratio=1, learning_starts=0))
    pages = page_format.blank(4)
    pages["valid"], pages["terminated"], pages["rewards"] = True, True, 1
    learner.insert(pages, np.arange(4), 4)
    learner.backend.update(128, Behaviour())
    learned = learner.backend.read().result().snapshot.isv[isv.at.mean_q] > 0.5
    return (
        Check("ok", name, f"{device.name} learns") if learned else Check("FAIL", name, f"{device.name} does not learn")
    )
