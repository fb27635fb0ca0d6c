"""Runs on a vector environment whose arrays are on the device."""

import signal

import pytest

import distrib
from distrib.envs import probe
from distrib.envs.environment import find
from distrib.storage.lines import read_lines
from tests import processes
from tests.device_arrays import counting
from tests.run.test_gpu_actors import SMALL
from tests.toys import Counting


def test_a_vector_on_the_device_is_trained_evaluated_and_resumed(gpu_runs, tmp_path, capsys):
    settings = {**SMALL, "actors": 0, "eval_every": 0, "eval_max_steps": 9, "replay_ratio": 4, "gamma": 0}
    first, again = (distrib.train(counting, steps=300, out=tmp_path / name, **settings) for name in "ab")
    assert "4 environments on the GPU" in "".join(capsys.readouterr())
    assert first.weights_sha256 == again.weights_sha256
    assert len(distrib.history(first.run).episodes["return"]) > 30
    resumed = distrib.resume(first.run, env=counting, steps=600)
    assert resumed.steps == 600
    assert resumed.eval_return > 3 > 1 > resumed.random_return


def test_slow_steps_on_the_device_do_not_change_the_plan(gpu_runs, monkeypatch):
    monkeypatch.setattr(probe, "SLOW_STEP", 1e-9)
    assert find(Counting).timing.is_slow
    assert not find(counting).timing.is_slow


@pytest.mark.gpu
@pytest.mark.usefixtures("ray_cluster")
def test_ray_gives_the_weights_of_one_process(tmp_path):
    settings = {**SMALL, "steps": 3000, "eval_every": 0, "eval_max_steps": 9, "quiet": True}
    on_ray, alone = (
        distrib.train(counting, actors=actors, out=tmp_path / str(actors), **settings) for actors in (1, 0)
    )
    assert on_ray.weights_sha256 == alone.weights_sha256
    assert on_ray.eval_return is not None


@pytest.mark.gpu
@pytest.mark.slow
def test_a_killed_shard_and_then_a_killed_learner_lose_none_of_the_replay(tmp_path):
    run, settings = tmp_path / "run", ("envs_per_actor=16", "capacity=4096", "checkpoint_every=1", "eval_episodes=0")
    arguments = "train", "tests.device_arrays:counting", "--steps", "1e9", "--out", run, *processes.QUICK
    command, log = processes.command(*arguments, *(f"--set={it}" for it in settings)), tmp_path / "log"
    with processes.started(command, log) as process:
        processes.wait_for(lambda: processes.events(run, "checkpoint") and processes.latest(run)["steps"] > 5000)
        assert "Actors: 1 on the GPU" in log.read_text()
        for count, name in enumerate(("Shard", "LearnerWorker"), start=1):
            processes.kill(processes.workers(process, name))
            processes.wait_for(lambda count=count: len(processes.events(run, "restart")) == count)
            processes.wait_for_more_steps(run, 500)
        since = processes.events(run, "restart")[-1]["time"]
        first = next(line for line in read_lines(run / "metrics.jsonl") if line["time"] > since)
        assert first["pool_rows"] == first["replay_rows"] == 4096
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
