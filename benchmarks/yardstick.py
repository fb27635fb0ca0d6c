"""A CUDA learner on the shapes of peers/gpu_update.py, with a full pool of random rows."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.peers import gpu_update as peer
from distrib import isv
from distrib.learner.backend import Shapes, State
from distrib.learner.cuda.device import Device
from distrib.learner.cuda.update import CudaBackend
from distrib.learner.learner import Learner, Pace
from distrib.model.convolution import Convolutions
from distrib.model.network import Network
from distrib.replay.pages import PageFormat

MILLION = 1 << 20


@dataclass(frozen=True)
class Torso:
    network: Network
    page_format: PageFormat
    rows: int = MILLION


def with_vectors(network: Network) -> Torso:
    return Torso(network, PageFormat(16, network.inputs, "float32", network.actions))


def _with_images(name: str) -> Torso:
    (stack, height, width, channels), sizes, hidden = peer.IMAGE_TORSOS[name]
    convolutions = Convolutions(stack * channels, height, width, 1 / 256, sizes)
    network = Network(convolutions.pixels, hidden, peer.IMAGE_ACTIONS, peer.IMAGE_ATOMS, 0, convolutions)
    page_format = PageFormat(16, 0, "uint8", network.actions, convolutions.pixels // stack, "uint8", stack)
    return Torso(network, page_format, peer.IMAGE_FANOUT**2)


TORSOS = {"mlp": with_vectors(Network(peer.OBS, (peer.HIDDEN,) * 2, peer.ACTIONS, peer.ATOMS))}
TORSOS |= {name: _with_images(name) for name in peer.IMAGE_TORSOS}


def filled_backend(device: Device, batch: int, torso: Torso = TORSOS["mlp"]) -> CudaBackend:
    network, page, rng = torso.network, torso.page_format, np.random.default_rng(0)
    shapes = Shapes(network, page, batch, pool_pages=torso.rows // page.steps, fresh_pages=256)
    backend = CudaBackend(shapes, State.initial(network.initial_weights(rng), isv.defaults()), 0, device)
    pages = page.blank(512 if page.frame_pixels else 8192)
    if page.frame_pixels:
        pages["frames"], pages["ages"] = rng.integers(256, size=pages["frames"].shape, dtype=np.uint8), page.stack - 1
    steps = pages["rewards"].shape
    pages["observations"] = rng.standard_normal(pages["observations"].shape, np.float32)
    pages["actions"], pages["rewards"] = rng.integers(network.actions, size=steps), rng.normal(0, 0.1, steps)
    pages["terminated"], pages["valid"], pages["errors"] = (
        rng.random(steps) < 0.01,
        True,
        rng.random(steps) + 0.1,
    )
    pages["by_policy"], pages["log_probs"] = True, -np.log(network.actions)
    learner = Learner(backend, shapes, Pace(1, 0))
    for _ in range(shapes.pool_pages // len(pages)):
        learner.insert(pages, np.arange(len(pages)), len(pages))
    return backend


def microseconds(device: Device, run: Callable[[], object], count: int) -> float:
    """For each of the `count` things that `run` does, by the peer's method: the median of 7 runs after a first."""
    samples = []
    for _ in range(8):
        device.mark().synchronize()
        started = time.perf_counter()
        run()
        device.mark().synchronize()
        samples.append((time.perf_counter() - started) / count * 1e6)
    return statistics.median(samples[1:])
