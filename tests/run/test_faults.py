"""Processes that are killed, frozen or told to stop, under a run on one machine."""

import os
import random
import shutil
import signal
import time
import urllib.request

import pytest

from tests.marks import soak
from tests.processes import (
    QUICK,
    command,
    distrib,
    events,
    kill,
    latest,
    members,
    started,
    summary,
    wait_for,
    wait_for_more_steps,
    workers,
)  # fmt: skip

pytestmark = pytest.mark.slow


def endless(run, *more):
    return command(
        "train",
        "CartPole-v1",
        "--steps",
        "1e9",
        "--out",
        run,
        "--actors",
        1,
        "--set",
        "envs_per_actor=16",
        "--set",
        "capacity=100k",
        *QUICK,
        *more,
    )


def scrape(log):
    address = log.read_text().rpartition("Metrics: ")[2].split()[0]
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read().decode()


def test_a_live_run_is_retuned_mended_and_stopped_by_ctrl_c(tmp_path, device_name):
    run, log = tmp_path / "run", tmp_path / "log"
    with started(
        endless(
            run,
            "--device",
            device_name,
            "--set",
            "timeout=15",
            "--set",
            "checkpoint_every=1",
            "--set",
            "eval_every=5000",
        ),
        log,
    ) as process:
        wait_for(lambda: events(run, "checkpoint"))
        assert "Another process is writing" in distrib("resume", run).stderr

        assert distrib("set", run, "gamma=0.5", "tau_min=0.3", "tau_max=0.4").returncode == 0
        assert "must not be above" in distrib("set", run, "tau_max=0.2").stderr
        values = wait_for_more_steps(run, 500)["isv"]
        assert (values["gamma"], values["gamma_frozen"]) == (0.5, 1)
        assert 0.3 <= values["tau"] <= 0.4
        assert [event["changes"] for event in events(run, "set")] == [{"gamma": 0.5, "tau_min": 0.3, "tau_max": 0.4}]

        for count, name in enumerate(("Evaluator", "CheckpointWriter", "LearnerWorker"), start=1):
            kill(workers(process, name))
            wait_for(lambda count=count: len(events(run, "restart")) == count)
        after_restart = wait_for_more_steps(run, 500)
        assert after_restart["isv"]["gamma"] == 0.5
        assert after_restart["pool_rows"] == after_restart["replay_rows"] > 5000

        if device_name == "cpu":
            (actor,) = workers(process, "Actor")
            actor.suspend()
            assert "no rollout in 15 s" in wait_for(lambda: events(run, "restart")[3:])[0]["message"]
        assert distrib("set", run, "gamma=auto").returncode == 0
        assert wait_for_more_steps(run, 500)["isv"]["gamma"] >= 0.97
        assert 'distrib_restarts_total{role="learner",run="run"} 1.0' in scrape(log)

        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        assert process.wait(60) == 130
        wait_for(lambda: not members(process), 20)
    assert summary(run)["outcome"] == "interrupted"
    assert summary(run)["steps"] == events(run, "checkpoint")[-1]["steps"] == latest(run)["steps"]
    assert "Traceback" not in log.read_text()


def test_restarts_are_bounded(tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    with started(endless(run, "--set", "max_restarts=1"), log) as process:
        for _ in range(2):
            wait_for_more_steps(run, 1)
            kill(wait_for(lambda: workers(process, "Actor")))
        assert process.wait(60) == 1
    shutil.rmtree(log.read_text().rpartition("Ray's logs are kept in ")[2].strip())
    assert "Error: Actor 0 failed 2 times in a row" in log.read_text()
    assert (summary(run)["outcome"], summary(run)["restarts"]) == ("failed", 1)
    assert events(run, "checkpoint")[-1]["steps"] == summary(run)["steps"]


@pytest.mark.parametrize("turns_on_ray", [4, soak(20)])
def test_resume_works_after_kill_9_at_twenty_random_moments(tmp_path, turns_on_ray):
    """There are four kinds of moment. The later turns are in one process, which starts sooner."""
    run, log, rng = tmp_path / "run", tmp_path / "log", random.Random(0)
    arguments, saved, cut_saves = endless(run, "--device", "cpu", "--set", "checkpoint_every=0.01"), 0, 0
    for turn in range(20):
        starts, saves = len(events(run, "start")), len(events(run, "checkpoint"))
        with started(arguments, log) as process:
            if turn % 4 == 0:  # while it starts
                wait_for((run / "settings.json").exists)
                time.sleep(rng.uniform(0, 3))
            else:
                start = wait_for(lambda starts=starts: process.poll() or events(run, "start")[starts:])
                assert process.poll() is None, log.read_text()
                assert start[0]["steps"] >= saved
                if turn % 4 == 2:  # or a slow machine would kill every run before its first checkpoint
                    wait_for(lambda saves=saves: events(run, "checkpoint")[saves:])
                time.sleep(rng.uniform(0, 1))
                if turn % 2:  # during a save
                    wait_for(lambda: list(run.glob("checkpoints/.partial-*")), pause=0.0005)
            process.kill()
            cut_saves += bool(list(run.glob("checkpoints/.partial-*")))
            if turn == 2:
                wait_for(lambda: not members(process), 60)  # Ray's processes follow a dead driver
        saved = max([0, *(event["steps"] for event in events(run, "checkpoint"))])
        arguments = command("resume", run, "--actors", int(turn + 1 < turns_on_ray or turn == 19))
    assert cut_saves >= 5
    assert len({start["steps"] for start in events(run, "start")}) > 5  # 0, and five checkpoints or more
    assert not events(run, "damaged_checkpoint")

    with started(arguments, log) as process:
        wait_for_more_steps(run, 1000)
        os.killpg(process.pid, signal.SIGTERM)  # as `timeout` does
        assert process.wait(60) == -signal.SIGTERM
    assert summary(run)["steps"] > saved > 0
    assert summary(run)["steps"] == events(run, "checkpoint")[-1]["steps"]
