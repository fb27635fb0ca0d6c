import itertools
import json
import signal
import time

import numpy as np
import pytest

import distrib
from distrib.cluster.base import Placement, Resources
from distrib.cluster.portion import Portion
from distrib.monitoring.scores import students_t
from distrib.run.side_by_side import runs_at_once
from tests import processes
from tests.api.shop import SHOP, Shop, train


def test_each_seed_gets_the_weights_that_it_would_alone_and_the_mean_has_an_interval(tmp_path):
    summary = train("CartPole-v1", tmp_path / "all", steps=1000, seed=4, seeds=2, actors=1)
    returns = [seed.eval_return for seed in summary.seeds]
    reach = 12.706 * np.std(returns, ddof=1) / np.sqrt(2)
    assert [seed.run.name for seed in summary.seeds] == ["seed-4", "seed-5"]
    assert summary.eval_interval == pytest.approx((np.mean(returns) - reach, np.mean(returns) + reach))
    assert summary.seeds[1].weights_sha256 == train("CartPole-v1", tmp_path / "one", steps=1000, seed=5).weights_sha256
    assert json.loads((summary.run / "summary.json").read_text())["eval_return"] == summary.eval_return
    with pytest.raises(distrib.DistribError, match="a run for each seed"):
        distrib.evaluate(summary)
    with pytest.raises(distrib.DistribError, match="already holds a run"):
        train("CartPole-v1", summary.run)


def test_a_callback_ends_its_own_seed_and_its_exception_ends_all(tmp_path):
    summary = train(SHOP, tmp_path / "a", steps=1000, seeds=2, callback=lambda it: it.run.name != "seed-0")
    assert [seed.outcome for seed in summary.seeds] == ["stopped", "finished"]
    with pytest.raises(ZeroDivisionError):
        train(SHOP, tmp_path / "b", steps=1000, seeds=2, callback=lambda it: 1 / 0)
    assert [seed.steps for seed in distrib.resume(tmp_path / "b").seeds] == [1000, 1000]


@pytest.mark.slow
def test_ctrl_c_saves_the_seeds_under_way_and_resume_finishes_them_all(tmp_path):
    command = processes.command(
        "train", SHOP, "--seeds", 3, "--steps", "100M", "--out", tmp_path / "run", *processes.QUICK
    )
    with processes.started(command, tmp_path / "log") as process:
        while not list(tmp_path.glob("run/*/episodes.jsonl")):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    saved = [json.loads(file.read_text()) for file in tmp_path.glob("run/*/summary.json")]
    assert {summary["outcome"] for summary in saved} == {"interrupted"}
    done = processes.distrib(
        "resume", tmp_path / "run", "--steps", max(it["steps"] for it in saved) + 3000, "--actors", 0
    )
    assert "3 seeds took" in done.stderr
    assert "Mean evaluation return: 5, with a 95% interval from 5 to 5" in done.stderr


@pytest.mark.parametrize("changes", [{"seeds": 0}, {"seeds": [1, 2]}, {"seeds": 2, "metrics_port": 9100}])
def test_seeds_that_cannot_run_are_refused(tmp_path, changes):
    with pytest.raises(distrib.DistribError, match="seeds"):
        train(SHOP, tmp_path, **changes)


@pytest.mark.parametrize(
    ("cpus", "gpus", "at_once", "share"), [(2, 0, 2, 0.5), (16, 1, 5, 0.2), (8, 2, 4, 0.5), (64, 8, 5, 1)]
)
def test_seeds_share_the_cpus_and_spread_over_the_gpus(cpus, gpus, at_once, share):
    class Recorder:
        in_process = False

        def spawn(self, kind, arguments, placement, timeout):
            return placement

    whole = Resources(cpus, gpus, 64e9, 64e9, 1)
    portion = Portion(Recorder(), whole, runs_at_once(5, distrib.Settings(), whole))
    assert portion.resources().cpus == cpus / at_once
    assert portion.spawn(object, (), Placement(gpus=1), 1).gpus == share


def test_students_t_matches_its_tables():
    assert [students_t(it) for it in (1, 4, 5, 9, 30, 1000)] == pytest.approx(
        [12.706, 2.776, 2.571, 2.262, 2.042, 1.962], rel=1e-3
    )


def test_a_refused_resume_leaves_the_summary_of_the_seeds(tmp_path):
    summary = train(SHOP, tmp_path, steps=300, seeds=2)
    with pytest.raises(distrib.DistribError, match="already at 300 steps"):
        distrib.resume(summary, steps=100)
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] == 600


def test_seeds_that_a_failure_kept_from_starting_are_trained_by_resume(tmp_path):
    taken = itertools.count()

    class Wearing(Shop):
        def step(self, action):
            assert next(taken) < 2000, "worn out"
            return super().step(action)

    with pytest.raises(distrib.DistribError, match="worn out"):
        train(Wearing, tmp_path, seeds=3, max_restarts=0, eval_every=0)
    assert [seed.steps for seed in distrib.resume(tmp_path, env=Shop).seeds] == [3000] * 3
