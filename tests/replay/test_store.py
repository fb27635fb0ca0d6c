from functools import partial

import numpy as np
import pytest

from distrib.cluster.in_process import LocalWorker
from distrib.pending import Done
from distrib.replay.pages import Behaviour, Chunk, PageFormat
from distrib.replay.shard import Shard, Striping
from distrib.replay.store import Store

FORMAT = PageFormat(4, 1, "float32", 2)


def make_store(capacity, shards, stripe):
    striping = Striping(capacity, shards, stripe)
    return Store([LocalWorker(partial(Shard, index, striping, FORMAT)) for index in range(shards)], striping, FORMAT)


def add(store, count):
    pages = FORMAT.blank(count)
    pages["rewards"] = store.next_serial + np.arange(count)[:, None]
    store.add_chunk(Done(Chunk(pages, Behaviour())))


def everything(store):
    return np.concatenate(list(store.read(range(store.next_serial))))


@pytest.mark.parametrize("seed", range(20))
def test_the_shards_together_hold_exactly_the_newest_pages(seed):
    rng = np.random.default_rng(seed)
    capacity = int(rng.integers(1, 60))
    store = make_store(capacity, int(rng.integers(1, 5)), int(rng.integers(1, 9)))
    for count in rng.integers(1, 70, size=8):
        add(store, count)
        pages = everything(store)
        assert pages["serial"].tolist() == pages["rewards"][:, 0].tolist() == list(range(store.next_serial))[-capacity:]


def test_a_priority_for_an_overwritten_page_is_dropped():
    store = make_store(6, 2, 2)
    add(store, 8)
    store.write_errors(np.array([1, 2]), np.full((2, 4), 5, np.float32))  # page 7 has taken the place of page 1
    assert everything(store)["errors"][:, 0].tolist() == [5, -1, -1, -1, -1, -1]


def test_an_old_page_that_comes_back_late_does_not_displace_a_newer_one():
    store = make_store(6, 2, 2)
    add(store, 6)
    old = everything(store)
    add(store, 3)
    store.add(old)
    assert everything(store)["serial"].tolist() == [3, 4, 5, 6, 7, 8]
