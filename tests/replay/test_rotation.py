"""A store that is ten times the pool."""

import numpy as np
import pytest

from distrib.replay.pages import NO_ERROR
from tests.local_run import LocalRun


@pytest.fixture(scope="module")
def rotated():
    """The run, and the age in pages of every prioritized row drawn once the store was full."""
    run = LocalRun(
        "CartPole-v1",
        steps=60_000,
        capacity=25_600,
        pool_mb=0.12,
        actors=2,
        envs_per_actor=4,
        shards=3,
        replay_ratio=0.5,
        rollout_steps=16,
        per_alpha=0.01,  # so that what is drawn shows what is in the pool, and not what has been learned
    )
    run.advance(30_000)
    learner, store = run.schedule.learner, run.schedule.store
    assert len(learner.serials) == pytest.approx(160, abs=5)
    ages, update_once = [], learner.backend.update_once

    def recording(behaviour):
        batch, loss = update_once(behaviour)
        ages.extend(store.next_serial - learner.serials[batch.rows[:24] // 16])
        assert len(set(learner.serials)) == len(learner.serials)
        return batch, loss

    learner.backend.update_once = recording
    return run.advance(), np.array(ages)


def test_pages_of_every_age_are_drawn(rotated):
    shares = np.histogram(rotated[1], bins=10, range=(0, 1600))[0] / len(rotated[1])
    assert shares[0] == pytest.approx(0.25 + 0.75 / 10, abs=0.1)  # every new page enters the pool, with three old ones
    assert shares[1:] == pytest.approx(shares[1:].mean(), rel=0.25)


def test_evicted_pages_return_their_errors_to_their_shards(rotated):
    store = rotated[0].schedule.store
    pages = np.concatenate(list(store.read(store.live[:-100])))
    assert (pages["errors"][pages["valid"]] > 0).mean() > 0.99
    assert (pages["errors"][~pages["valid"]] == NO_ERROR).all()
    assert len(np.unique(pages["errors"])) > 5000


def test_a_page_that_returns_to_the_pool_has_the_errors_that_it_left_with():
    run = LocalRun(
        "CartPole-v1",
        steps=9000,
        capacity=4096,
        pool_mb=0.05,
        actors=1,
        envs_per_actor=4,
        rollout_steps=16,
        replay_ratio=1,
    )
    learner, left_with, returns = run.schedule.learner, {}, []
    next_evicted, insert = learner.next_evicted, learner.insert

    def evicting(count):
        serials, errors = next_evicted(count)
        left_with.update(zip(serials, errors.result(), strict=True))
        return serials, errors

    def inserting(pages, serials, new_pages):
        returns.extend((page["errors"] == left_with[page["serial"]]).all() for page in pages[new_pages:])
        insert(pages, serials, new_pages)

    learner.next_evicted, learner.insert = evicting, inserting
    run.advance()
    assert len(returns) > 1000
    assert all(returns)
