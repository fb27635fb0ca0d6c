"""`distrib.train` and `distrib.resume` on real Ray."""

import shutil

import numpy as np
import pytest

import distrib
from distrib.replay.pages import raw
from distrib.run import checkpoints, keeper
from tests import envs
from tests.local_run import SMALL
from tests.processes import ROOT, events, summary

pytestmark = pytest.mark.usefixtures("ray_cluster")


def newest(run):
    checkpoint = next(checkpoints.usable(run / "checkpoints", pytest.fail))
    return checkpoint.record(), np.concatenate(list(checkpoint.replay()))


def test_the_defaults_learn_cartpole_and_stop_at_the_target(tmp_path, device_name):
    result = distrib.train("CartPole-v1", out=tmp_path, stop_at=475, device=device_name)
    assert (result.outcome, result.device) == ("reached_target", device_name)
    assert result.eval_return >= 475
    assert result.steps <= 100_000
    assert summary(tmp_path)["weights_sha256"] == distrib.load_policy(tmp_path)._snapshot.weights_sha256


def test_the_same_seed_gives_the_same_weights_with_a_rotating_store_and_sleepy_actors(tmp_path, device_name):
    """A different seed, and a store that fits, are covered without Ray by test_schedule.py."""
    settings = distrib.Settings(
        **SMALL, steps=10_000, actors=3, shards=2, capacity=6000, pool_mb=0.08, device=device_name
    )
    first = distrib.train(envs.sleepy_cartpole, settings, out=tmp_path / "first")
    second = distrib.train(envs.sleepy_cartpole, settings, out=tmp_path / "second", checkpoint_every=0.1)
    assert first.updates == second.updates == 1218
    assert first.weights_sha256 == second.weights_sha256


@pytest.mark.parametrize("patience", [0, 600])
def test_a_slow_last_checkpoint_is_announced(tmp_path, capsys, monkeypatch, patience):
    monkeypatch.setattr(keeper, "_SILENT_SECONDS", patience)
    distrib.train("CartPole-v1", **SMALL | {"quiet": False}, steps=1000, actors=1, out=tmp_path)
    assert ("Saving the replay" in "".join(capsys.readouterr())) == (patience == 0)
    assert newest(tmp_path)[0].steps == 1000


@pytest.mark.gpu
def test_on_the_gpu_the_seed_alone_decides_the_weights_when_the_store_fits(tmp_path):
    settings = distrib.Settings(steps=20_000, actors=4, shards=2, device="cuda")
    runs = [
        distrib.train(envs.sleepy_cartpole, settings, seed=seed, out=tmp_path / name)
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    assert runs[0].weights_sha256 == runs[1].weights_sha256 != runs[2].weights_sha256


def test_the_async_schedule_takes_chunks_as_they_come(tmp_path):
    result = distrib.train(envs.sleepy_cartpole, out=tmp_path, steps=4000, actors=2, schedule="async", **SMALL)
    assert (result.steps, result.updates) == (4000, 468)


def test_an_environment_that_always_raises_ends_the_run_with_its_traceback(tmp_path):
    with pytest.raises(distrib.DistribError, match=r"(?s)envs\.py.*ZeroDivisionError: the simulator broke"):
        distrib.train(envs.Raises, out=tmp_path)
    assert not events(tmp_path, "restart")
    assert summary(tmp_path)["outcome"] == "failed"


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
    } == {"chunks_in_flight", "planned_updates"}
    np.testing.assert_array_equal(pages_after[:-1], pages_before)
    assert after.history.episodes >= before.history.episodes > 0
    assert raw(pages_after).size > raw(pages_before).size


def test_a_run_folder_of_format_1_opens_whole(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "run")
    stored, (record, pages) = summary(run), newest(run)
    assert distrib.load_policy(run / "final-policy.safetensors")._snapshot.weights_sha256 == stored["weights_sha256"]
    assert [distrib.load_policy(run)([0, 0, lean, lean]) for lean in (-0.2, 0.2)] == [0, 1]
    assert (record.steps, record.state.counters.updates, len(pages)) == (
        stored["steps"],
        stored["updates"],
        64,
    )
    result = distrib.resume(run, steps=stored["steps"] + 1000)
    assert result.updates == stored["updates"] + 125
    assert result.seconds > stored["seconds"]
