"""Workers that die or freeze at any moment, on real Ray. The run ends, with its work or with a message."""

import random
import shutil
import sys
import time
from contextlib import suppress

import psutil
import pytest

from distrib.storage import checkpoints
from tests.marks import soak
from tests.processes import (
    events,
    kill,
    latest,
    reports_an_error,
    started,
    summary,
    wait_for,
    wait_for_more_steps,
    workers,
)

pytestmark = pytest.mark.slow

SCRIPT = """
import pathlib, sys, time
from distrib import DistribError, Settings
from distrib.actors.evaluator import Evaluator
from distrib.envs.environment import find
from distrib.run import session, workers
from tests.run.scripted import make_env, make_scripted_actor

workers._LEAST_START_SECONDS = 15
class Stuck(Evaluator):
    def advance(self, seconds):
        time.sleep(1e6)
{more}
settings = dict(
    steps=10**9, actors=2, shards=2, envs_per_actor=8, capacity=20_000, pool_mb=0.2, hidden=(16,), batch=32,
    replay_ratio=1, device="cpu", timeout=2, checkpoint_every=0.5, eval_every=5000,
    eval_episodes=2, out=sys.argv[1]
)
def goes_on(progress):
    return not pathlib.Path(sys.argv[1]).with_name("enough").exists()
try:
    session.start(find(make_env), Settings(**settings | {changes}), make_scripted_actor(), goes_on)
except DistribError as error:
    sys.exit(f"Error: {{error}}")
"""
KINDS = ("Scripted", "Shard", "LearnerWorker", "Evaluator", "CheckpointWriter")


def training(tmp_path, more="", **changes):
    script = SCRIPT.format(more=more, changes=changes)
    return started([sys.executable, "-c", script, tmp_path / "run"], tmp_path / "log", RAY_TMPDIR="/tmp")


def assert_sound_ending(tmp_path, process):
    run, log = tmp_path / "run", (tmp_path / "log").read_text()
    if "Ray's logs are kept in " in log:
        shutil.rmtree(log.rpartition("Ray's logs are kept in ")[2].strip())
    assert (summary(run)["outcome"], reports_an_error(log)) in (("stopped", False), ("failed", True)), log
    assert process.returncode == reports_an_error(log)
    assert "Traceback" not in log, log
    assert next(checkpoints.usable(run / "checkpoints", pytest.fail)).record().steps > 0


@pytest.mark.parametrize(("seed", "max_restarts"), [(0, 20), soak(1, 20), soak(2, 1)])
def test_workers_are_killed_and_frozen_at_random(tmp_path, seed, max_restarts):
    """The run has no budget, since one that outlasts the faults on a fast machine takes minutes on a slow one."""
    rng, run = random.Random(seed), tmp_path / "run"
    with training(tmp_path, max_restarts=max_restarts) as process:
        wait_for(lambda: events(run, "checkpoint"))
        for turn in range(36):
            # A fault can miss, or hit a worker that is lost already, so there may have to be more than twelve.
            if turn >= 12 and (process.poll() is not None or len(events(run, "restart")) >= 5):
                break
            time.sleep(rng.uniform(0, 2))
            victims, freezes, place = workers(process, rng.choice(KINDS)), rng.random() < 0.4, rng.random()
            with suppress(psutil.Error, IndexError):  # there may be none just now, between two lives
                victim = victims[int(place * len(victims))]
                victim.suspend() if freezes else victim.kill()
            if turn % 3 == 2:  # the other faults come while the run is still mending
                reached = latest(run)["time"]
                wait_for(lambda reached=reached: process.poll() is not None or latest(run)["time"] > reached + 1, 200)
        (tmp_path / "enough").touch()
        process.wait(300)
    assert_sound_ending(tmp_path, process)
    assert len(events(run, "restart")) >= min(max_restarts, 5)
    assert max_restarts == 1 or summary(run)["steps"] == events(run, "checkpoint")[-1]["steps"]
    assert max_restarts == 1 or summary(run)["outcome"] == "stopped"


def test_a_frozen_writer_of_checkpoints_is_replaced_and_a_lost_shard_is_refilled_from_a_sound_checkpoint(tmp_path):
    run = tmp_path / "run"
    with training(tmp_path, checkpoint_every=4) as process:
        wait_for(lambda: events(run, "checkpoint"))
        workers(process, "CheckpointWriter")[0].suspend()
        assert "wrote nothing of a checkpoint" in wait_for(lambda: events(run, "restart"))[0]["message"]
        saved = len(events(run, "checkpoint"))
        newest = wait_for(lambda: events(run, "checkpoint")[saved:])[0]["checkpoint"]

        (run / "checkpoints" / newest / "replay-000000.safetensors").write_bytes(b"damaged")
        kill(workers(process, "Shard")[:1])
        (refill,) = wait_for(lambda: events(run, "refill"))
        assert refill["checkpoint"] < newest == events(run, "damaged_checkpoint")[0]["checkpoint"]
        wait_for_more_steps(run, 1)


def test_evaluations_that_always_time_out_end_the_run(tmp_path):
    with training(tmp_path, more="workers.Evaluator = Stuck", max_restarts=1) as process:
        process.wait(200)
    assert "Error: The evaluator failed 2 times in a row" in (tmp_path / "log").read_text()
    assert_sound_ending(tmp_path, process)
