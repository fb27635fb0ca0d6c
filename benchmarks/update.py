"""Times one full update, controllers on, beside JAX's fastest form in the same run.

python -m benchmarks.update [BATCH ...] [--torso mlp|grid|atari] [--stages] [--no-peer]
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.yardstick import TORSOS, filled_backend, microseconds
from distrib.learner.cuda.device import Device
from distrib.learner.cuda.source import OPTIONS, source
from distrib.learner.cuda.update import STAGES, CudaBackend
from distrib.replay.pages import Behaviour

UPDATES = 1024
LAW_COUNT = 12
LAWS = Path(__file__).with_name("laws.cu").read_text()


def peer_microseconds(torso: str, batch: int) -> dict[str, float]:
    """JAX's time in each of its forms. The two precisions compile together, and are then timed one by one."""
    command = [sys.executable, Path(__file__).parent / "peers" / "gpu_update.py", "jax", str(batch), "--torso", torso]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
    peers, times = [start([*command, "--wait", *precision]) for precision in ([], ["--bfloat16"])], {}
    for peer in peers:
        peer.stdout.readline()
    for peer in peers:
        lines, _ = peer.communicate("\n")
        if peer.returncode:
            raise subprocess.CalledProcessError(peer.returncode, peer.args)
        times |= {result["form"]: result["us"] for result in map(json.loads, lines.splitlines())}
    return times


def update_microseconds(device: Device, backend: CudaBackend) -> float:
    time = microseconds(device, partial(backend.update, UPDATES, Behaviour()), UPDATES)
    counters = backend.state().counters
    assert (counters.updates, counters.skipped_updates, counters.skipped_drawn_rows) == (8 * UPDATES, 0, 0)
    return time


def stage_microseconds(device: Device, backend: CudaBackend) -> dict[str, float]:
    """Each stage alone, repeated in a graph. The time includes the gap between two nodes."""

    def repeat(stage: str) -> None:
        for _ in range(256):
            getattr(backend.stages, stage)()

    has_images = backend._shapes.network.convolutions
    stages = [stage for stage in STAGES if has_images or not stage.startswith(("stage_images", "convol"))]
    return {stage: round(microseconds(device, device.capture(partial(repeat, stage)), 256), 2) for stage in stages}


def controller_microseconds(device: Device, backend: CudaBackend) -> tuple[float, float]:
    """The laws alone, without the measuring before them: in one launch, and in a launch for each."""
    stages = backend.stages
    kernel = device.compile(source(backend._shapes, stages.layout) + LAWS, OPTIONS)("laws")

    def repeat(launches: list[tuple[int, int]]) -> None:
        for first, count in launches * 64:
            device.launch(kernel, 1, 32 * count, (stages.isv, stages.mailbox, np.int32(first)))

    fused, apart = [(0, LAW_COUNT)], [(law, 1) for law in range(LAW_COUNT)]
    return microseconds(device, device.capture(partial(repeat, fused)), 64), microseconds(
        device, device.capture(partial(repeat, apart)), 64
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", type=int, nargs="*", default=[32, 256, 4096])
    parser.add_argument("--stages", action="store_true")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--torso", choices=TORSOS, default="mlp")
    arguments = parser.parse_args()
    torso, device = arguments.torso, Device()
    for batch in arguments.batches:
        backend = filled_backend(device, batch, TORSOS[torso])
        ours = update_microseconds(device, backend)
        row: dict[str, object] = {"gpu": device.name, "batch": batch, "distrib_us": round(ours, 2)}
        if not arguments.no_peer:
            peer = peer_microseconds(torso, batch)
            row |= {"jax_us": peer, "ratio": round(min(peer.values()) / ours, 2)}
        if arguments.stages:
            row["stages_us"] = stage_microseconds(device, backend)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
