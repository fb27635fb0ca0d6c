import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest

from distrib import DistribError
from distrib.cluster.in_process import LocalWorker
from distrib.isv import at
from distrib.model.argmax import softmax, support
from distrib.pending import WorkerLost
from distrib.run.plan import Plan
from tests import toys
from tests.local_run import LocalRun
from tests.marks import soak


class Recording(LocalWorker):
    def __init__(self, worker):
        super().__init__(worker)
        self.asked = []

    def call(self, method, snapshot, pages):
        self.asked.append((int(snapshot.result().isv[at.update_step]), pages))
        return super().call(method, snapshot, pages)


class Lost:
    def call(self, *arguments):
        return self

    def ready(self):
        return True

    def result(self):
        raise WorkerLost("it is gone")


def test_a_time_limit_is_no_terminal_state():
    run = LocalRun(toys.constant_with_time_limit, steps=12_000, gamma=0.9).advance()
    network, snapshot = run.plan.actor.network, run.report.snapshot
    mass = softmax(run.policy._outputs(np.ones((1, 1), np.float32)).value_logits)
    assert (mass @ support(snapshot.isv, network.atoms) / snapshot.isv[at.reward_scale])[0] == pytest.approx(
        [10, 10], abs=0.2
    )


def test_a_run_takes_its_steps_exactly_and_fractions_of_updates_carry_over():
    status = LocalRun("CartPole-v1", steps=5003, replay_ratio=0.07, actors=3).advance().report.status
    assert (status.steps, status.updates) == (5003, int(0.07 * (5003 - 256) / 32))


def test_each_actor_gets_the_snapshot_that_follows_its_chunk():
    run = LocalRun(toys.Constant, steps=512, actors=2, envs_per_actor=4, learning_starts=0, link=Recording).advance()
    assert [[updates for updates, _ in actor.asked] for actor in run.actors] == [
        [0, 0, 8, 24, 40, 56],
        [0, 0, 16, 32, 48, 64],
    ]


@pytest.mark.parametrize(
    ("updates", "expected"), [(16, [8, 8, 24, 24, 40, 40, 56, 56]), (1000, [8, 8, 8, 32, 32, 32, 56, 56])]
)
def test_actors_share_a_costly_snapshot_for_at_most_a_round(monkeypatch, updates, expected):
    monkeypatch.setattr(Plan, "updates_for_a_snapshot", updates)
    run = LocalRun(toys.Constant, steps=512, actors=3, envs_per_actor=4, learning_starts=0, link=Recording).advance()
    assert [run.actors[turn % 3].asked[2 + turn // 3][0] for turn in range(8)] == expected


@pytest.mark.parametrize(("rollout_steps", "pages"), [(1, 1), (39, 2), (41, 3), (128, 8)])
def test_rollout_steps_sets_the_length_of_a_rollout_in_whole_pages(rollout_steps, pages):
    run = LocalRun("CartPole-v1", actors=1, envs_per_actor=4, rollout_steps=rollout_steps, link=Recording).advance(600)
    assert {asked for _, asked in run.actors[0].asked} == {pages}
    assert run.report.status.lag_rows == 2 * 4 * 16 * pages


@pytest.mark.parametrize("pool_mb", [None, 0.2])
def test_pauses_and_checkpoints_have_no_effect_on_the_weights(pool_mb):
    straight, paused = (
        LocalRun("CartPole-v1", steps=8000, actors=2, shards=2, replay_ratio=1, pool_mb=pool_mb) for _ in range(2)
    )
    for steps in range(700, 8000, 700):
        paused.advance(steps).learner.record()
    assert straight.advance().report.snapshot.weights_sha256 == paused.advance().report.snapshot.weights_sha256


def test_the_learner_answers_between_the_updates_of_one_chunk_and_loses_none():
    straight, sliced = (
        LocalRun(toys.Constant, steps=256, actors=1, learning_starts=0, replay_ratio=25) for _ in range(2)
    )
    seen = []
    while sliced.advance(seconds=0.005).report.status.steps < 256:
        seen.append(sliced.learner.record().state.counters.updates)
    assert any(0 < updates < 200 for updates in seen)
    assert sliced.report.status.updates == 200
    assert sliced.report.snapshot.weights_sha256 == straight.advance().report.snapshot.weights_sha256


@pytest.mark.slow
@pytest.mark.parametrize("pool_mb", [soak(None), 0.06])
def test_memory_is_flat_when_the_learner_is_far_slower_than_its_actors(pool_mb):
    """Here an actor answers at once, which is as fast as one can be."""
    run = LocalRun("CartPole-v1", steps=50_000, capacity=2048, actors=1, replay_ratio=0.25, pool_mb=pool_mb).advance(
        6000
    )
    sizes = []
    tracemalloc.start()
    for steps in (14_000, 50_000):
        run.advance(steps)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000  # the pages that went by were 1.4 MB
    assert all(len(seat.rollouts) == 2 for seat in run.schedule._seats)


def test_an_environment_that_stops_giving_finite_rows_stops_the_run():
    with pytest.raises(DistribError, match="rewards are not finite"):
        LocalRun(partial(toys.NotFiniteLater, 70)).advance()


def test_many_gradients_in_a_row_that_are_not_finite_stop_the_run_with_sound_weights():
    run = LocalRun("CartPole-v1", entropy=0).advance(1000)
    run.schedule.learner.backend._state.isv[at.entropy] = np.nan
    with pytest.raises(DistribError, match="gradients were not finite"):
        run.advance()
    assert np.isfinite(run.learner.record().state.weights).all()


def test_a_lost_shard_is_reported_and_its_replacement_is_refilled_from_the_pool():
    run = LocalRun("CartPole-v1", shards=2).advance(3000)
    store = run.schedule.store
    store._shards[1] = Lost()
    assert run.advance().report.lost_shards.keys() == {1}
    run.learner.seat_shard(1, run.new_shard(1))
    assert not run.advance(run.report.status.steps + 500).report.lost_shards
    assert np.concatenate(list(store.read(store.live)))["serial"].tolist() == list(store.live)


def test_a_new_learner_refills_its_pool_from_the_shards():
    first = LocalRun("CartPole-v1", shards=2).advance(3000)
    record = first.learner.record()
    first.advance(4000)
    second = LocalRun("CartPole-v1", record, first.shards, shards=2)
    assert second.schedule.learner.steps == record.steps
    assert second.schedule.learner.serials.tolist() == first.schedule.learner.serials.tolist()
