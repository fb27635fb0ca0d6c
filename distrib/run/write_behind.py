"""Copying the pool's new pages to the shards behind the learner's back, where the pool holds the whole store.

The pool itself is the queue, so the learner never waits for a shard. If pages arrive faster than the shards take them,
a shard's slot keeps a page of an earlier lap for a while. Copying then cannot catch up, and would only take the
interpreter from the learner, so it rests between pieces.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import sleep

import numpy as np

from distrib.learner.cuda.update import CudaBackend
from distrib.learner.learner import Learner
from distrib.replay.pages import DevicePages, Pages
from distrib.replay.store import Store

_REST_SECONDS = 0.5


class WriteBehind:
    def __init__(self, store: Store, learner: Learner, piece: int, in_background: bool) -> None:
        """Unless it works `in_background`, pages reach the shards only when they are `caught_up` with."""
        assert isinstance(learner.backend, CudaBackend)
        self._store = store
        self._learner = learner
        self._backend = learner.backend
        self._piece = piece  # the most pages in one copy
        self._sent = learner.serials.copy()  # for each slot of the pool, the page that the shards last got from it
        self._next_slot = 0
        self._unsent = 0  # pages that the last piece left behind, and all that have come since
        self._is_lapped = False  # whether some were overwritten before the last piece
        self._pool_lock, self._store_lock = threading.Lock(), threading.Lock()
        self._has_work = threading.Event()
        self._is_closed = False
        if in_background:
            threading.Thread(target=self._work, name="write-behind", daemon=True).start()

    def admit(self, pages: Pages | DevicePages) -> None:
        """Puts an actor's pages in the pool."""
        learner, count = self._learner, len(pages)
        learner.watch(pages)
        by_policy = pages["by_policy"] if isinstance(pages, np.ndarray) else pages.by_policy
        with self._pool_lock:
            self._backend.insert(pages, learner.place(by_policy, self._store.number(count), count))
            self._unsent += count
        self._has_work.set()

    @contextmanager
    def caught_up(self) -> Iterator[None]:
        """Sends all that the shards lack, and leaves the store to the caller meanwhile."""
        with self._store_lock:
            while self._send_piece():
                pass
            yield

    def close(self) -> None:
        self._is_closed = True
        self._has_work.set()

    def _work(self) -> None:
        while self._has_work.wait() and not self._is_closed:
            self._has_work.clear()
            with self._store_lock:
                if self._send_piece():
                    self._has_work.set()
            if self._is_lapped:
                sleep(_REST_SECONDS)

    def _send_piece(self) -> bool:
        """Sends the next run of slots whose pages the shards lack. Gives False if there is none."""
        with self._pool_lock:
            behind = np.flatnonzero(self._learner.serials != self._sent)
            self._is_lapped = self._unsent > len(behind)
            if not len(behind):
                return False
            slots = behind[np.searchsorted(behind, self._next_slot) % len(behind) :][: self._piece]
            slots = slots[slots - slots[0] == np.arange(len(slots))]
            serials = self._sent[slots] = self._learner.serials[slots]
            self._unsent = len(behind) - len(slots)
            copy = self._backend.copy_out(int(slots[0]), len(slots))
        pages = copy()
        pages["serial"] = serials
        self._store.add(pages)
        self._next_slot = int(slots[-1]) + 1
        return True
