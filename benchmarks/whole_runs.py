"""Whole runs on gymnax's games and on Atari, from the command to its exit, and what they are set beside."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import distrib
from benchmarks.end_to_end import PEERS, Rates, rates_in
from distrib.storage.lines import read_lines

EXAMPLES = Path(__file__).parents[1] / "examples"
GYMNAX_STEPS = 10_000_000
RAINBOW_AT_5M = {"Breakout": 67, "Phoenix": 5992, "Qbert": 12_940}  # Dopamine's training returns
_CACHES = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "JAX_COMPILATION_CACHE_DIR")


@dataclass(frozen=True)
class Race:
    cold_seconds: float  # with no compiled code on disk
    warm_seconds: float
    mean_return: float  # of the two runs' final greedy policies


def on_gymnax(game: str) -> Race:
    def command(seed: int, folder: Path) -> tuple[list[Any], dict[str, str]]:
        variables = {"DISTRIB_SEED": str(seed), "DISTRIB_OUT": str(folder / str(seed)), "DISTRIB_QUIET": "true"}
        return [EXAMPLES / "gymnax_games.py", game, GYMNAX_STEPS], variables

    return _race(command, lambda output: float(output.splitlines()[-1].split()[1]))


def pqn_on_gymnax(game: str) -> Race:
    return _race(
        lambda seed, folder: ([PEERS / "pqn.py", game, GYMNAX_STEPS, seed], {}),
        lambda output: json.loads(output.splitlines()[-1])["return"],
    )


def _race(command: Callable[[int, Path], tuple[list[Any], dict[str, str]]], read: Callable[[str], float]) -> Race:
    """Runs a script with two seeds. The second finds what the first has compiled."""
    seconds, returns = [], []
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: str(Path(folder, name)) for name in _CACHES}
        caches["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for seed in range(2):
            arguments, variables = command(seed, Path(folder))
            started = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, *map(str, arguments)], text=True, env=os.environ | caches | variables
            )
            seconds.append(round(time.perf_counter() - started, 1))
            returns.append(read(output))
    return Race(*seconds, statistics.mean(returns))


def emulator_steps_per_s(game: str, envs: int = 128, seconds: float = 5) -> float:
    """ale-py's vector environment on all the CPUs, with random actions and nothing else to do."""
    from ale_py.vector_env import AtariVectorEnv

    games, rng = AtariVectorEnv(game, envs, repeat_action_probability=0.25), np.random.default_rng(0)
    games.reset(seed=0)
    started, steps = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        games.step(rng.integers(games.single_action_space.n, size=envs))
        steps += envs
    return round(steps / spent)


def atari_rates(game: str, steps: int = 1_000_000) -> Rates:
    with tempfile.TemporaryDirectory() as out:
        distrib.train(game, steps=steps, replay_ratio=4, eval_episodes=0, device="cuda", out=out, quiet=True)
        return rates_in(Path(out), steps)


def seconds_to_return(game: str, steps: int, target: float, seed: int) -> float:
    """From the command until five greedy episodes, played beside training, reach the target. Infinite if none do."""
    with tempfile.TemporaryDirectory() as out:
        started = time.time()
        command = "train", game, f"--steps={steps}", f"--seed={seed}", "--device=cuda", f"--out={out}"
        settings = "--set=eval_episodes=5", "--set=quiet=true"
        with subprocess.Popen([sys.executable, "-m", "distrib", *command, *settings]) as run:
            while run.poll() is None and not _times_of_return(Path(out), target):
                time.sleep(1)
            run.terminate()
        if not (times := _times_of_return(Path(out), target)) and run.returncode:
            raise subprocess.CalledProcessError(run.returncode, run.args)
    return min(times, default=math.inf) - started


def _times_of_return(run: Path, target: float) -> list[float]:
    evaluations = (line for line in read_lines(run / "events.jsonl") if line["event"] == "evaluation")
    return [line["time"] for line in evaluations if line["mean_return"] >= target]


def training_return(game: str, steps: int) -> float:
    """The mean return of the training episodes that end in the last 250,000 steps: one of Dopamine's rounds."""
    with tempfile.TemporaryDirectory() as out:
        distrib.train(game, steps=steps, eval_episodes=0, device="cuda", out=out, quiet=True)
        episodes = distrib.history(out).episodes
    return float(np.mean(episodes["return"], where=np.asarray(episodes["steps"]) > steps - 250_000))
