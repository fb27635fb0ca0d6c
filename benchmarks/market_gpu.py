"""The GPU actor: its rollout graph alone, and whole runs beside CPU actors, at batch 4,096 and replay ratio 1.

python -m benchmarks.market_gpu
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.end_to_end import Rates, rates_in
from benchmarks.yardstick import microseconds
from distrib import isv
from distrib.actors.actor import ActorSpec
from distrib.cluster.connection import connected
from distrib.envs.environment import Environment
from distrib.learner.devices import cuda_device
from distrib.market.environment import market_environment
from distrib.market.settings import MarketSettings
from distrib.market.splits import market_for
from distrib.market.synth import synthetic_books
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import PageFormat
from distrib.run import session
from distrib.run.networks import network_for

ENVS, PAGES = 4096, 8
HORIZON = 16  # decisions; it bounds the discount, and has no effect on the speed
TRAINING = {"batch": 4096, "replay_ratio": 1, "rollout_steps": 16, "device": "cuda", "quiet": True}


def environment() -> Environment:
    books = synthetic_books(300_000, edge=1, seed=0)
    market = market_for(books, MarketSettings(fee_bps=0.2))
    training, validation = (market.tape(some, "books", held_out=False) for some in (books, books.rows(slice(2000))))
    return market_environment("market", training, validation, market.terms, market.timing.episode_steps)


def graph_steps_per_second(market: Environment) -> float:
    """With two layers of 128, and the gates at work."""
    network = network_for(market.spaces, MarketSettings())
    spec = ActorSpec(market.spaces, network, PageFormat.of(market.spaces, 16), ENVS)
    device = cuda_device()
    rollouts = market.on_gpu(device, spec, 0, np.random.SeedSequence(0))
    values = isv.from_named({"gate_warmup": 0, "gate_threshold": 0.05, "gate_long": 0.05, "gate_short": 0.05})
    rollouts.load(Snapshot(network.initial_weights(np.random.default_rng(0)), values, market.spaces.first_scales()))
    return 1e6 / microseconds(device, rollouts.graph(PAGES), ENVS * PAGES * 16)


def training(market: Environment, steps: int, **settings: Any) -> Rates:
    with tempfile.TemporaryDirectory() as out:
        session.start(market, MarketSettings(steps=steps, out=out, **TRAINING, **settings).for_training(HORIZON))
        return rates_in(Path(out), steps)


def rows() -> Iterator[dict[str, Any]]:
    market, cpus = environment(), os.cpu_count() or 2
    yield {"graph_steps_per_s": round(graph_steps_per_second(market))}
    with connected():
        ours, best = training(market, 200_000_000), 0.0
        yield {"actors": "one on the GPU", **vars(ours)}
        for envs in (256, 1024):
            theirs = training(market, 8_000_000, gpu_actors=False, actors=max(cpus - 2, 1), envs_per_actor=envs)
            best = max(best, theirs.steps_per_s)
            yield {"actors": f"{max(cpus - 2, 1)} on CPUs, with {envs} environments each", **vars(theirs)}
    yield {"ratio": round(ours.steps_per_s / best, 2)}


if __name__ == "__main__":
    for row in rows():
        print(json.dumps(row), flush=True)
