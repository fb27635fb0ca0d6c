"""Rates of whole runs through Ray, and the peers that they are set beside."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distrib
from distrib.storage.lines import read_lines

PEERS = Path(__file__).parent / "peers"
LIKE_RLLIB = {
    "hidden": (256, 256),
    "atoms": 21,
    "batch": 256,
    "device": "cuda",
}  # the shapes of peers/rllib_throughput.py


@dataclass(frozen=True)
class Rates:
    steps_per_s: float
    updates_per_s: float
    shares: dict[str, float]  # of the learner's time


def rates(steps: int, **settings: Any) -> Rates:
    with tempfile.TemporaryDirectory() as out:
        distrib.train("CartPole-v1", steps=steps, out=out, quiet=True, **settings)
        return rates_in(Path(out), steps)


def rates_in(run: Path, steps: int) -> Rates:
    """Over the last two thirds of a run, by the driver's clock."""
    lines = [line for line in read_lines(run / "metrics.jsonl") if line["steps"] >= steps / 3]
    first, last = lines[0], next(line for line in lines if line["steps"] == steps)

    def rate(name: str) -> float:
        return (last[name] - first[name]) / (last["seconds"] - first["seconds"])

    shares = {name: round(rate(f"{name}_seconds"), 2) for name in ("acting", "transfer", "learning")}
    return Rates(round(rate("steps")), round(rate("updates")), shares)


def rllib_rows_per_s(runners: int, seconds: float) -> float:
    """Starts a Ray of its own in Ray's default way, so run it where that may not reach the network."""
    output = subprocess.check_output(
        [sys.executable, PEERS / "rllib_throughput.py", str(runners), str(seconds)], text=True
    )
    return json.loads(output.splitlines()[-1])["rows_per_s"]


def seconds_to_first_update(*flags: str) -> float:
    """From starting the command until metrics.jsonl shows an update."""
    with tempfile.TemporaryDirectory() as out:
        started = time.time()
        command = [
            "train",
            "CartPole-v1",
            "--steps",
            "100000",
            "--stop-at",
            "0",
            *flags,
            "--set",
            "quiet=true",
        ]
        subprocess.run([sys.executable, "-m", "distrib", *command, "--out", out], check=True)
        return next(line["time"] for line in read_lines(Path(out, "metrics.jsonl")) if line["updates"]) - started


def seconds_to_solve(seed: int) -> float:
    """Training time on the CPU to a greedy mean of 475 over 20 episodes, tried about every 1,000 steps.

    As for the peer, start-up and evaluations are off the clock. Actors do work ahead during an evaluation.
    """
    with tempfile.TemporaryDirectory() as out:
        summary = distrib.train(
            "CartPole-v1", seed=seed, stop_at=475, eval_every=1000, device="cpu", out=out, quiet=True
        )
        *_, last = read_lines(Path(out, "metrics.jsonl"))
    assert summary.outcome == "reached_target"
    return last["acting_seconds"] + last["transfer_seconds"] + last["learning_seconds"]


def sb3_seconds_to_solve(seeds: range) -> list[dict[str, Any]]:
    output = subprocess.check_output([sys.executable, PEERS / "cpu_cartpole.py", "sb3", *map(str, seeds)], text=True)
    return [json.loads(line) for line in output.splitlines()]
