"""`distrib.train` and `distrib.resume`, on real Ray unless a test sets `actors=0`."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import distrib
from distrib.files import FORMAT
from distrib.monitoring.scores import Score
from distrib.replay.pages import raw
from distrib.run import checkpointing, evaluations
from distrib.storage import checkpoints
from tests import toys
from tests.local_run import SMALL
from tests.marks import soak
from tests.processes import ROOT, events, summary

pytestmark = pytest.mark.usefixtures("ray_cluster")


def newest(run):
    checkpoint = next(checkpoints.usable(run / "checkpoints", pytest.fail))
    return checkpoint.record(), np.concatenate(list(checkpoint.replay()))


@pytest.mark.slow
def test_the_defaults_learn_cartpole_and_stop_at_the_target(tmp_path, device_name):
    result = distrib.train("CartPole-v1", out=tmp_path, stop_at=475, device=device_name)
    assert (result.outcome, result.device) == ("reached_target", device_name)
    assert result.eval_return >= 475
    assert result.steps <= 100_000
    assert summary(tmp_path)["weights_sha256"] == distrib.load_policy(tmp_path)._snapshot.weights_sha256


@pytest.mark.slow
def test_the_same_seed_gives_the_same_weights_with_a_rotating_store_and_sleepy_actors(tmp_path, device_name):
    """A different seed, and a store that fits, are covered without Ray by test_schedule.py."""
    settings = distrib.Settings(
        **SMALL, steps=5000, actors=3, shards=2, capacity=3000, pool_mb=0.08, device=device_name
    )
    first = distrib.train(toys.sleepy_cartpole, settings, out=tmp_path / "first")
    second = distrib.train(toys.sleepy_cartpole, settings, out=tmp_path / "second", checkpoint_every=0.1)
    assert first.updates == second.updates == 593
    assert first.weights_sha256 == second.weights_sha256


@pytest.mark.parametrize("patience", [0, 600])
def test_a_slow_last_checkpoint_is_announced(tmp_path, capsys, monkeypatch, patience):
    monkeypatch.setattr(checkpointing, "_SILENT_SECONDS", patience)
    distrib.train("CartPole-v1", **SMALL | {"quiet": False}, steps=1000, actors=1, eval_episodes=0, out=tmp_path)
    assert ("Saving the replay" in "".join(capsys.readouterr())) == (patience == 0)
    assert newest(tmp_path)[0].steps == 1000


@pytest.mark.gpu
def test_on_the_gpu_the_seed_alone_decides_the_weights_when_the_store_fits(tmp_path):
    settings = distrib.Settings(steps=20_000, actors=4, shards=2, device="cuda")
    runs = [
        distrib.train(toys.sleepy_cartpole, settings, seed=seed, out=tmp_path / name)
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    assert runs[0].weights_sha256 == runs[1].weights_sha256 != runs[2].weights_sha256


def test_the_async_schedule_takes_chunks_as_they_come(tmp_path):
    result = distrib.train(toys.sleepy_cartpole, out=tmp_path, steps=4000, actors=2, schedule="async", **SMALL)
    assert (result.steps, result.updates) == (4000, 468)


def test_an_environment_that_raises_at_once_keeps_its_traceback_and_leaves_no_folder(tmp_path):
    with pytest.raises(distrib.DistribError, match=r"(?s)toys\.py.*ZeroDivisionError: the simulator broke"):
        distrib.train(toys.Raises, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_an_environment_that_raises_in_its_first_rollout_ends_the_run_with_its_traceback(tmp_path):
    with pytest.raises(distrib.DistribError, match=r"(?s)toys\.py.*ZeroDivisionError"):
        distrib.train(toys.RaisesLater, out=tmp_path, rollout_steps=80)
    assert distrib.train(toys.Counting, out=tmp_path, steps=100, actors=0, eval_episodes=0).steps == 100  # it is free


def test_every_copy_is_closed_and_evaluations_reuse_theirs(tmp_path):
    make = partial(toys.Logged, log := tmp_path / "log")
    distrib.train(make, out=tmp_path / "run", steps=3000, actors=2, stop_at=1000, eval_every=1000, **SMALL)
    assert len(events(tmp_path / "run", "evaluation")) == 3
    assert log.read_text().count("+") == log.read_text().count("-") == 2 + 16 + 20  # to try it out, act, and evaluate


@pytest.mark.slow
@pytest.mark.parametrize("off", [soak("eval_episodes"), "eval_every"])
def test_an_environment_of_which_one_copy_may_exist_trains(tmp_path, off):
    make = partial(toys.Logged, log := tmp_path / "log", alone=True)
    result = distrib.train(make, out=tmp_path / "run", steps=1000, actors=1, envs_per_actor=1, **SMALL, **{off: 0})
    assert (result.outcome, result.restarts, result.eval_return is None) == ("finished", 0, off == "eval_episodes")
    assert log.read_text() == "+-" * (3 + (off == "eval_every"))
    assert distrib.load_policy(result.run)._snapshot.weights_sha256 == result.weights_sha256


@pytest.mark.slow
def test_a_slow_environment_gets_its_own_sizes_and_deadlines(tmp_path):
    """A rollout takes 4 s, and would be given up."""
    settings = {"timeout": 3, "rollout_steps": 64, "eval_every": 0, "eval_episodes": 2}
    result = distrib.train(toys.Slow, out=tmp_path, steps=150, actors=2, **settings)
    stored = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert (result.steps, result.restarts, stored["envs_per_actor"], stored["learning_starts"]) == (150, 0, 1, 15)
    assert result.updates > 0


@pytest.mark.parametrize("actors", [0, soak(1)])
def test_a_stack_of_frames_that_breaks_late_in_a_run_loses_no_row(tmp_path, actors):
    result = distrib.train(partial(toys.changing_stack, 100), out=tmp_path, steps=3000, actors=actors, **SMALL)
    record, pages = newest(tmp_path)
    (notice,) = events(tmp_path, "notice")
    assert 500 < notice["steps"] < 2000
    assert (result.outcome, record.steps, pages["valid"].sum()) == ("finished", 3000, 3000)


def test_the_last_evaluation_is_precise_and_is_what_the_user_is_told(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(evaluations, "_LEAST_SECONDS", 100)
    result = distrib.train(toys.Gamble, out=tmp_path, steps=4000, actors=0, **SMALL)
    assert result.eval_standard_error < 0.05 * 0.25 * 1.1
    assert result.eval_return == pytest.approx(0.5, abs=4 * result.eval_standard_error)
    assert result.best_eval_return == pytest.approx(0.5, abs=4 * result.eval_standard_error)
    assert result.random_return == pytest.approx(0.25, abs=0.1)
    assert summary(tmp_path)["eval_standard_error"] == result.eval_standard_error
    assert f"Evaluation return: {Score(result.eval_return, result.eval_standard_error)} over" in capsys.readouterr().err


def test_a_lucky_evaluation_does_not_reach_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluations, "_LEAST_SECONDS", 2)  # enough, on a slow machine too, to tell 0.5 from 0.7
    result = distrib.train(
        toys.Gamble, out=tmp_path, steps=600, eval_every=1, eval_episodes=2, actors=0, stop_at=0.7, **SMALL
    )
    assert max(event["mean_return"] for event in events(tmp_path, "evaluation")) > 0.7
    assert result.outcome == "finished"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("cpu", "cpu"),
        pytest.param("cuda", "cpu", marks=pytest.mark.gpu),
        pytest.param("cpu", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_everything_carries_on_through_a_resume_with_other_workers(tmp_path, first, second):
    distrib.train("CartPole-v1", out=tmp_path, steps=4000, actors=1, shards=2, device=first, **SMALL)
    before, pages_before = newest(tmp_path)
    assert len(np.unique(pages_before["errors"])) > 1000

    # One more step pays for no update, so all that was saved must come back as it was.
    result = distrib.resume(tmp_path, steps=4001, actors=2, shards=3, device=second)
    after, pages_after = newest(tmp_path)
    assert (result.steps, result.device, after.state.counters) == (4001, second, before.state.counters)
    for name in ("weights", "target", "first_moment", "second_moment"):
        np.testing.assert_array_equal(getattr(after.state, name), getattr(before.state, name))
    assert {
        name
        for name, value in distrib.isv.named(after.state.isv).items()
        if value != distrib.isv.named(before.state.isv)[name]
    } - {"mean_novelty"} == {"chunks_in_flight", "planned_updates"}  # that one is measured on the pool
    np.testing.assert_array_equal(pages_after[:-1], pages_before)
    assert after.history.episodes >= before.history.episodes > 0
    assert raw(pages_after).size > raw(pages_before).size


def test_a_run_that_saves_no_replay_is_resumed_with_a_new_one(tmp_path):
    settings = {"actors": 0, "eval_episodes": 0, "checkpoint_every": 1e-6, **SMALL}
    first = distrib.train("CartPole-v1", out=tmp_path, steps=2000, eval_every=500, save_replay=False, **settings)
    assert len(events(tmp_path, "checkpoint")) > 1
    assert sorted(path.stem for path in tmp_path.glob("checkpoints/*/*")) == 2 * ["learner"] + 2 * ["manifest"]

    second = distrib.resume(tmp_path, steps=3056, save_replay=True)
    assert "goes on with an empty one" in events(tmp_path, "notice")[0]["message"]
    assert second.updates == first.updates + (1056 - 256) * 4 // 32
    assert newest(tmp_path)[1]["valid"].sum() == 1056


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_run_folder_of_each_format_opens_whole(tmp_path, number):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{number}", tmp_path / "run")
    stored, (record, pages) = summary(run), newest(run)
    assert stored["format"] == number
    assert distrib.load_policy(run / "final-policy.safetensors")._snapshot.weights_sha256 == stored["weights_sha256"]
    assert [distrib.load_policy(run)([0, 0, lean, lean]) for lean in (-0.2, 0.2)] == [0, 1]
    assert (record.steps, record.state.counters.updates, len(pages)) == (stored["steps"], stored["updates"], 64)
    result = distrib.resume(run, steps=stored["steps"] + 1000, actors=0)
    assert result.updates == stored["updates"] + 125
    assert result.seconds > stored["seconds"]
    assert result.eval_return > 60  # a random player gets 22
    after = distrib.load_policy(run / "final-policy.safetensors")._snapshot.scales
    assert len(after) == (0 if number == 1 else 4)
    np.testing.assert_array_equal(after.pairs(4), record.state.scales.pairs(4))
