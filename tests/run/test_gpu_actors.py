"""Runs whose actors live with the learner, and whose pages reach the shards behind its back."""

import itertools
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import distrib
from distrib import Settings
from distrib.cluster.in_process import LocalWorker
from distrib.envs.environment import find
from distrib.replay.pages import joined
from distrib.replay.shard import Shard
from distrib.replay.store import Store
from distrib.run import plan, write_behind
from distrib.run.guests import Guest
from distrib.run.learner_worker import DriverGauges, LearnerWorker
from distrib.run.plan import make_plan
from distrib.storage.lines import read_lines
from tests.local_run import LAPTOP
from tests.toys import Counting, Logged

HOST = replace(LAPTOP, cpus=16, gpus=1, memory=1e11, largest_node_memory=1e11)
SMALL = {"hidden": (32,), "atoms": 11, "batch": 16, "replay_ratio": 1, "learning_starts": 64, "envs_per_actor": 4}
SMALL |= {"page_steps": 4, "device": "cuda"}


@pytest.mark.parametrize(
    ("stepping", "settings", "expected"),
    [
        ("device", {"steps": 1000}, True),
        ("device", {"gpu_actors": False}, False),
        ("device", {"device": "cpu"}, False),
        ("kernels", {"steps": 1000}, True),
        ("threads", {"steps": 1000}, True),
        ("threads", {"actors": 8}, False),
        ("vector", {}, True),
        ("vector", {"steps": 100_000}, False),
        ("copies", {}, False),
        ("copies", {"actors": 1}, True),
        ("copies", {"actors": 1, "envs_per_actor": 16}, False),
    ],
)
def test_the_sizes_decide_where_actors_act(stepping, settings, expected):
    made = make_plan(Settings(**{"steps": 10**8, **settings}), find("CartPole-v1").spaces, HOST, stepping)
    assert made.gpu_actors == expected
    assert made.actors == 1 or not expected


def test_a_vector_on_the_device_holds_as_many_environments_as_the_lag_allows():
    spaces = find("CartPole-v1").spaces
    vector, market = (make_plan(Settings(steps=10**7), spaces, HOST, it) for it in ("device", "kernels"))
    assert vector.actor.envs > market.actor.envs
    assert vector.longest_rollout == 32


@pytest.mark.parametrize(("steps", "games"), [(500_000, 76), (1_000_000, 128), (50_000_000, 128)])
def test_threaded_games_fill_whole_groups_as_far_as_the_lag_allows(steps, games):
    assert make_plan(Settings(steps=steps), find("CartPole-v1").spaces, HOST, "threads").actor.envs == games


def test_an_id_with_a_vector_of_its_own_is_told_from_one_without():
    assert [find(name).stepping for name in ("CartPole-v1", "Acrobot-v1")] == ["vector", "copies"]


class Gated:
    """A shard that takes pages only while its gate is open."""

    def __init__(self, make):
        self._worker, self.gate, self.has_pages = LocalWorker(make), threading.Event(), threading.Event()
        self.gate.set()

    def call(self, method, *arguments):
        assert method != "add" or self.gate.wait(60)
        (call := self._worker.call(method, *arguments)).ready()
        if method == "add":
            self.has_pages.set()
        return call


class Run:
    """A learner with its actor, and shards that outlive it."""

    def __init__(self, shards=None, start=None, in_process=False, **settings):
        environment = find(Counting)
        settings = Settings(**{**SMALL, "steps": 10_000, "capacity": 160, **settings})
        self.plan = make_plan(settings, environment.spaces, HOST, "device", in_process=in_process)
        striping, page_format = self.plan.striping, self.plan.actor.page_format
        self.shards = shards or [Gated(partial(Shard, it, striping, page_format)) for it in range(striping.shards)]
        self.worker = LearnerWorker(environment)
        self.worker.open(self.plan, "test", start)
        self.worker.connect(self.shards)
        while self.worker.fill_pool():
            pass
        self.worker.seat_actors([Guest(0, 0)])
        self.learner = self.worker._learner

    def advance(self, steps):
        return self.worker.advance(steps, 1e6, DriverGauges(None, {}))

    def pool(self):
        pages = self.learner.backend.pages(0, self.learner.filled_pages)
        pages["serial"] = self.learner.serials[: len(pages)]
        return pages[pages["serial"].argsort()]

    def stored(self):
        store = Store(self.shards, self.plan.striping, self.plan.actor.page_format)
        store.catch_up()
        return joined(*store.read(store.live))


@pytest.fixture
def make_run(gpu_runs):
    runs = []
    yield lambda *arguments, **settings: runs.append(Run(*arguments, **settings)) or runs[-1]
    for run in runs:
        run.worker.close()


def test_pages_that_stay_on_the_device_give_the_weights_and_the_replay_of_pages_that_travel(make_run):
    staying, travelling = make_run(steps=401), make_run(steps=401)
    travelling.worker._schedule._behind = travelling.worker._behind = None
    reports = [run.advance(401) for run in (staying, travelling)]
    assert reports[0].status.steps == 401
    assert reports[0].status.updates > 10
    assert reports[0].snapshot.weights_sha256 == reports[1].snapshot.weights_sha256
    for run in (staying, travelling):
        run.worker.record()
    np.testing.assert_array_equal(staying.stored(), travelling.stored())
    np.testing.assert_array_equal(staying.stored(), staying.pool())


def test_a_slow_shard_does_not_hold_the_learner_up_and_the_next_learner_gets_a_whole_replay(make_run):
    first = make_run()
    first.advance(200)
    start = first.worker.record()
    (shard,) = first.shards
    shard.gate.clear()
    shard.has_pages.clear()
    first.advance(210)  # a chunk, which the thread takes to the gate
    first.advance(600)  # and two more laps of the pool
    first.worker._behind.close()
    shard.gate.set()
    assert shard.has_pages.wait(60)

    second = make_run(first.shards, start)
    assert second.learner.filled_pages == 40
    assert second.learner.serials.max() >= start.serials.stop
    assert second.advance(400).status.updates > start.state.counters.updates


def test_copying_rests_only_once_the_pool_laps_it_and_a_checkpoint_does_not_wait_for_the_rest(make_run, monkeypatch):
    is_resting, may_wake = threading.Event(), threading.Event()
    monkeypatch.setattr(write_behind, "sleep", lambda seconds: is_resting.set() or may_wake.wait(60))
    run = make_run()
    (shard,) = run.shards
    while run.learner.steps < 400:  # two laps of the pool, with the shard brought up to date after each chunk
        run.advance(run.learner.steps + 1)
        run.worker.record()
    assert not is_resting.is_set()

    shard.gate.clear()
    run.advance(1000)
    shard.gate.set()
    assert is_resting.wait(60)
    run.advance(1100)
    run.worker.record()
    np.testing.assert_array_equal(run.stored(), run.pool())
    may_wake.set()


@pytest.mark.parametrize("save_replay", [True, False])
def test_in_one_process_the_shards_are_filled_only_if_the_replay_is_saved(make_run, save_replay):
    run = make_run(save_replay=save_replay, in_process=True)
    run.advance(100)
    run.worker.record()
    assert run.shards[0].has_pages.is_set() == save_replay


def test_a_new_shard_gets_its_pages_from_the_pool(make_run):
    run = make_run()
    run.advance(300)
    run.shards[0] = Gated(partial(Shard, 0, run.plan.striping, run.plan.actor.page_format))
    run.worker.seat_shard(0, run.shards[0])
    np.testing.assert_array_equal(run.stored(), run.pool())


def test_a_pool_that_is_smaller_than_the_store_rotates(make_run):
    run = make_run(capacity=640, pool_mb=0.008)
    run.advance(500)
    run.worker.record()
    assert run.learner.filled_pages < len(stored := run.stored())
    assert stored["valid"].sum() == run.learner.steps
    assert run.learner.serials.min() < len(stored) - run.learner.filled_pages


def test_an_environment_that_cannot_be_closed_is_named(gpu_runs, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(plan, "_WORK_FOR_A_GPU", 0)
    closes = itertools.count()

    class Stuck(Counting):
        def close(self):
            assert next(closes) == 0, "the valve is stuck"

    summary = distrib.train(Stuck, steps=32, actors=0, out=tmp_path / "run", eval_episodes=0, **SMALL)
    assert summary.outcome == "finished"
    assert "the valve is stuck" in "".join(capsys.readouterr())


def test_an_actor_that_fails_is_replaced_and_every_environment_is_closed(gpu_runs, monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "_WORK_FOR_A_GPU", 0)
    log, steps = tmp_path / "log", itertools.count()

    class Failing(Logged):
        def __init__(self):
            super().__init__(log)
            self.env = Counting()

        def step(self, action):
            return 1 / 0 if next(steps) == 250 else super().step(action)

    summary = distrib.train(Failing, steps=400, actors=0, out=tmp_path / "run", quiet=True, eval_episodes=0, **SMALL)
    assert (summary.outcome, summary.steps, summary.restarts) == ("finished", 400, 1)
    (restart,) = (it for it in read_lines(summary.run / "events.jsonl") if it["event"] == "restart")
    assert restart["role"] == "actor"
    assert "ZeroDivisionError" in restart["cause"]
    assert log.read_text().count("+") == log.read_text().count("-") > 8
