"""The schedule: take a chunk, run the updates that it pays for, and give its actor the snapshot that follows.

An actor gets a new rollout only in return for a chunk, so this is also the rate limiter, and it bounds
every queue. It runs in the learner's process, which keeps bulk data away from the driver.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distrib.episodes import Episodes
from distrib.errors import DistribError
from distrib.isv import at
from distrib.learner.backend import Reading
from distrib.learner.learner import Learner
from distrib.pending import Call, Done, Link, Pending, Shared, WorkerLost, WorkerSilent, first_ready
from distrib.replay.pages import Chunk, DeviceChunk, joined
from distrib.replay.rotation import Rotation
from distrib.replay.store import Store
from distrib.run.plan import ROLLOUTS_IN_FLIGHT
from distrib.run.write_behind import WriteBehind
from distrib.storage.episode_log import thinned
from distrib.storage.running_totals import RunningTotals

MOST_SKIPPED_IN_A_ROW = 100
_READINGS_IN_FLIGHT = 1  # the device works on one chunk while the next is made ready


class Diverged(DistribError):
    pass


@dataclass(frozen=True)
class Rules:
    total_steps: int
    ordered: bool
    timeout: float
    envs_per_actor: int
    page_steps: int
    most_pages_per_env: int
    updates_for_a_snapshot: int


@dataclass
class _Seat:
    """An actor, and the rollouts asked of it with their rows."""

    link: Link
    rollouts: deque[tuple[Call, int]] = field(default_factory=deque)
    awaited_since: float = 0


class Schedule:
    def __init__(
        self,
        actors: Sequence[Link],
        store: Store,
        learner: Learner,
        rotation: Rotation | None,
        rules: Rules,
        behind: WriteBehind | None = None,
    ) -> None:
        self.store, self.learner, self.rotation = store, learner, rotation
        self.history = RunningTotals()
        self.unlogged: list[Episodes] = []  # that the driver is not known to have written down
        self.lost: dict[int, WorkerLost] = {}  # actors that have failed; `advance` does nothing until they are replaced
        self.latest: Reading = learner.backend.read().result()
        self.steps = learner.steps  # whose updates have all been asked for
        self._rules = rules
        self._behind = behind
        self._paying: int | None = None  # the actor whose chunk still has updates to run
        self._seats = [_Seat(link) for link in actors]
        self._turns = deque(range(len(actors)))
        self._readings: deque[tuple[int, Pending[Reading]]] = deque()
        self._share_latest()
        for actor in range(len(actors)):
            self.seat(actor, actors[actor])

    @property
    def lag_rows(self) -> int:
        return sum(rows for seat in self._seats for _, rows in seat.rollouts)

    def seat(self, actor: int, link: Link) -> None:
        """Puts a new actor to work in a place."""
        self.deliver()
        self.lost.pop(actor, None)
        self._seats[actor] = _Seat(link)
        for _ in range(ROLLOUTS_IN_FLIGHT):
            self._ask(actor)

    def advance(self, until_steps: int, seconds: float) -> None:
        """Takes chunks until so many steps are in, the time is up, or a worker is lost.

        Where it pauses has no effect on the weights.
        """
        deadline = time.monotonic() + seconds
        while self.steps < until_steps and not self.lost and not self.store.lost and time.monotonic() < deadline:
            if self._paying is not None:
                self._train(self._paying)
                continue
            actor = self._next_ready(0)
            if actor is None:
                self.deliver()
                actor = self._next_ready(deadline - time.monotonic())
            if actor is not None:
                self._take(actor)

    def deliver(self, keep: int = 0) -> None:
        """Hands out every snapshot that is ready, and waits until no more than `keep` are owed."""
        while self._readings and (len(self._readings) > keep or self._readings[0][1].ready()):
            with self._timed("learning"):
                actor, reading = self._readings.popleft()
                self.latest = reading.result()
            with self._timed("transfer"):
                self._ask(actor)
            self._check_health()

    def refresh(self) -> None:
        """Brings `latest` up to the present."""
        self.deliver()
        self.latest = self.learner.backend.read().result()
        self._share_latest()

    def _share_latest(self) -> None:
        self._snapshot = Shared(self.latest.snapshot)
        self._snapshot_updates, self._snapshot_uses = self.latest.counters.updates, 0

    def _ask(self, actor: int) -> None:
        """A large snapshot takes longer to send than a small chunk's updates, so up to a round of actors share one."""
        rules, seat = self._rules, self._seats[actor]
        age = self.latest.counters.updates - self._snapshot_updates
        if age >= rules.updates_for_a_snapshot or self._snapshot_uses >= len(self._seats):
            self._share_latest()
        self._snapshot_uses += 1
        snapshot = self._snapshot.value
        pages = min(max(1, round(float(snapshot.isv[at.rollout_steps]) / rules.page_steps)), rules.most_pages_per_env)
        if not seat.rollouts:
            seat.awaited_since = time.monotonic()
        seat.rollouts.append(
            (seat.link.call("rollout", self._snapshot, pages), pages * rules.page_steps * rules.envs_per_actor)
        )

    def _next_ready(self, seconds: float) -> int | None:
        turns = [self._turns[0]] if self._rules.ordered else self._turns
        actors = [actor for actor in turns if self._seats[actor].rollouts]
        if not actors:
            return None
        longest = self._seats[actors[0]]
        if time.monotonic() - longest.awaited_since > self._rules.timeout and not longest.rollouts[0][0].ready():
            self.lost[actors[0]] = WorkerSilent(
                f"it gave no rollout in {self._rules.timeout:g} s (the setting 'timeout')"
            )
            return None
        with self._timed("acting"):
            found = first_ready([self._seats[actor].rollouts[0][0] for actor in actors], seconds)
        return None if found is None else actors[found]

    def _take(self, actor: int) -> None:
        seat, learner = self._seats[actor], self.learner
        rollout: Pending[Any] = seat.rollouts.popleft()[0]
        seat.awaited_since = time.monotonic()
        with self._timed("transfer"):
            try:
                chunk: Chunk | DeviceChunk = rollout.result()
            except WorkerLost as loss:
                self.lost[actor] = loss
                return
            is_too_long = chunk.behaviour.steps > (room := self._rules.total_steps - learner.steps)
            if isinstance(chunk, DeviceChunk) and self._behind and not is_too_long:
                self._behind.admit(chunk.pages)
            elif isinstance(chunk, DeviceChunk) or is_too_long:
                chunk = chunk.on_host() if isinstance(chunk, DeviceChunk) else chunk
                chunk = _trimmed(chunk, room) if is_too_long else chunk
                self._admit(Done(chunk))
            else:
                self._admit(rollout)
        if len(chunk.episodes):
            self.unlogged.append(thinned(chunk.episodes, self.history.episodes).later_by(learner.steps))
        learner.pay(chunk.behaviour)
        self.history.add(chunk.episodes)
        self._turns.remove(actor)
        self._turns.append(actor)
        self._paying = actor

    def _train(self, actor: int) -> None:
        with self._timed("learning"):
            if self.learner.train():
                self._readings.append((actor, self.learner.backend.read()))
                self._paying = None
                self.steps = self.learner.steps
        self.deliver(_READINGS_IN_FLIGHT)

    def _admit(self, rollout: Pending[Chunk]) -> None:
        if self._behind:
            self._behind.admit(rollout.result().pages)
            return
        new, serials = rollout.result().pages, self.store.add_chunk(rollout)
        if self.rotation is None:
            self.learner.insert(new, serials, len(new))
            return
        old = self.rotation.arrivals()
        evicted, errors = self.learner.next_evicted(len(new) + len(old))
        self.learner.insert(joined(new, old), np.concatenate([serials, old["serial"]]), len(new))
        self.rotation.moved(serials, evicted, errors)

    def _check_health(self) -> None:
        counters = self.latest.counters
        if counters.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise Diverged(f"Training stopped: the last {counters.skipped_in_a_row} gradients were not finite.")
        if counters.skipped_new_rows > max(1000, self.learner.steps / 2):
            raise Diverged("Training stopped: most of the environment's observations or rewards are not finite.")

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.history.seconds[activity] += time.perf_counter() - started


def _trimmed(chunk: Chunk, steps: int) -> Chunk:
    """The chunk's first `steps` steps, so that a run ends on its budget exactly."""
    pages = joined(chunk.pages)
    counted = pages["valid"].cumsum().reshape(len(pages), -1)
    pages["valid"] &= counted <= steps
    return replace(
        chunk,
        pages=pages[: np.searchsorted(counted[:, -1], steps) + 1],
        behaviour=replace(chunk.behaviour, steps=steps),
        episodes=chunk.episodes[chunk.episodes.steps <= steps],
    )
