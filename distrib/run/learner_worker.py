"""The learner's process: a back end, the schedule that feeds it, and the metrics port."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from distrib import isv
from distrib.cluster.choice import own_address
from distrib.envs.environment import Environment
from distrib.episodes import Episodes
from distrib.learner import devices
from distrib.learner.backend import State
from distrib.learner.learner import Learner
from distrib.learner.scaler import Scaler
from distrib.model.memory import as_seen
from distrib.model.snapshot import Snapshot
from distrib.monitoring.prometheus import Metrics
from distrib.monitoring.rate import Rate
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status
from distrib.pending import Link, WorkerLost
from distrib.replay.pages import selected
from distrib.replay.rotation import Rotation
from distrib.replay.store import Store
from distrib.run.guests import Guest, Guests
from distrib.run.isv_setup import isv_at_start, isv_for
from distrib.run.plan import Plan, most_pages_per_env
from distrib.run.schedule import Rules, Schedule
from distrib.run.seeds import Stream, integer_seed, seeds
from distrib.run.write_behind import WriteBehind
from distrib.settings import Settings
from distrib.storage.checkpoints import TrainingState
from distrib.storage.running_totals import RunningTotals
from distrib.threads import one_thread


@dataclass(frozen=True)
class LearnerInfo:
    device: str
    device_name: str
    metrics_address: str  # host:port


@dataclass(frozen=True)
class DriverGauges:
    """What only the driver knows."""

    evaluation: Score | None
    restarts: Mapping[str, int]
    logged_steps: float = math.inf  # the episodes that ended by then are written down


@dataclass(frozen=True)
class LearnerReport:
    status: Status
    snapshot: Snapshot
    lost_actors: Mapping[int, WorkerLost]
    lost_shards: Mapping[int, WorkerLost]
    episodes: Episodes  # for the log


class LearnerWorker:
    """The learner, which is started by `open`, `connect`, `fill_pool` until that gives False, and `seat_actors`."""

    def __init__(self, environment: Environment | None = None) -> None:
        """It is given the environment if the actors are to live here."""
        self._environment = environment
        self._held = ExitStack()
        self._guests: Guests | None = None
        self._behind: WriteBehind | None = None

    def open(self, plan: Plan, run_name: str, start: TrainingState | None) -> LearnerInfo:
        """Makes the back end. That needs no other worker, so kernels compile while those start."""
        settings, network, spaces = plan.settings, plan.actor.network, as_seen(plan.actor.spaces)
        self._held.enter_context(one_thread())
        self._metrics = self._held.enter_context(
            closing(Metrics(run_name, settings.metrics_host, settings.metrics_port))
        )
        choice = devices.cuda() if plan.wants_gpu else devices.cpu()
        if start is None:
            weights = network.initial_weights(np.random.default_rng(seeds(settings.seed, Stream.WEIGHTS)))
            first = State.initial(weights, isv.defaults(), spaces.first_scales())
            start = TrainingState(first, 0, RunningTotals(), range(0))
        self._plan = plan
        self._start = start
        self._shapes = plan.shapes(choice.pool_bytes)
        state = replace(start.state, isv=isv_at_start(plan, start.state.isv, start.steps, start.state.counters.updates))
        if self._environment:
            self._guests = self._held.enter_context(closing(Guests(self._environment, plan, start.steps)))
            with devices.compiling(self._shapes):
                for index in range(plan.actors):
                    self._guests.link_to(Guest(index, generation=0))
        backend = choice.make(self._shapes, state, integer_seed(settings.seed, Stream.BATCHES))
        scaler = Scaler(plan.actor.page_format, state.scales, start.ranges, spaces) if len(state.scales) else None
        self._learner = Learner(backend, self._shapes, plan.pace, scaler)
        self._step_rate, self._update_rate = Rate(), Rate()
        host = own_address() if settings.metrics_host in ("0.0.0.0", "::") else settings.metrics_host
        return LearnerInfo(backend.device, choice.name, f"{f'[{host}]' if ':' in host else host}:{self._metrics.port}")

    def connect(self, shards: Sequence[Link]) -> None:
        plan, pool_pages = self._plan, self._shapes.pool_pages
        self._store = store = Store(shards, plan.striping, self._shapes.page_format)
        store.catch_up()
        self._rotation = None
        if pool_pages < plan.striping.capacity:
            rng = np.random.default_rng(seeds(plan.settings.seed, Stream.ROTATION, store.next_serial))
            self._rotation = Rotation(store, rng)
        self._pieces = store.read(store.live[-pool_pages:], or_older=plan.gpu_actors and not self._rotation)

    def fill_pool(self) -> bool:
        """Takes one more piece of whatever the shards hold, and gives False if there was none left."""
        if (pages := next(self._pieces, None)) is not None:
            self._learner.insert(pages, pages["serial"], new_pages=0)
            if self._rotation:
                self._rotation.hold(pages["serial"])
        return pages is not None

    def seat_actors(self, actors: Sequence[Link]) -> None:
        plan, settings = self._plan, self._plan.settings
        self._learner.resume_at(self._start.steps)
        rules = Rules(
            total_steps=settings.steps,
            ordered=settings.schedule == "ordered",
            timeout=plan.timeout,
            envs_per_actor=plan.actor.envs,
            page_steps=settings.page_steps,
            most_pages_per_env=most_pages_per_env(self._shapes, plan.actor.envs),
            updates_for_a_snapshot=plan.updates_for_a_snapshot,
        )
        if plan.gpu_actors and not self._rotation:
            piece = self._shapes.page_format.pages_per_piece
            behind = WriteBehind(self._store, self._learner, piece, in_background=not plan.in_process)
            self._behind = self._held.enter_context(closing(behind))
        links = [self._link_to(actor) for actor in actors]
        self._schedule = Schedule(links, self._store, self._learner, self._rotation, rules, self._behind)
        self._schedule.history = copy.deepcopy(self._start.history)

    def close(self) -> None:
        self._held.close()

    def advance(self, until_steps: int, seconds: float, gauges: DriverGauges) -> LearnerReport:
        schedule = self._schedule
        self._publish(gauges)
        schedule.advance(until_steps, seconds)
        if schedule.steps >= until_steps:
            schedule.deliver()
        if self._guests and schedule.steps >= self._plan.settings.steps:
            self._guests.retire()  # which frees their licences for the evaluator
        lost = dict(schedule.lost), dict(schedule.store.lost)
        episodes = self.episodes_after(gauges.logged_steps)
        return LearnerReport(self._publish(gauges), schedule.latest.snapshot, *lost, episodes)

    def episodes_after(self, steps: float) -> Episodes:
        """Episodes are kept until the driver asks for later ones, as an interrupted driver may not read an answer."""
        episodes = Episodes.joined(self._schedule.unlogged)
        self._schedule.unlogged = [episodes := episodes[episodes.steps > steps]]
        return episodes

    def record(self) -> TrainingState:
        """The learner's state. The pool's errors go to the shards first, so that those hold the whole replay."""
        schedule, learner, store = self._schedule, self._learner, self._schedule.store
        if schedule.rotation:
            schedule.rotation.flush()
        if self._plan.settings.save_replay or not self._plan.in_process:  # or else the shards outlast nothing
            with self._whole_store():
                if filled := learner.filled_pages:
                    store.write_errors(learner.serials[:filled].copy(), learner.backend.errors(0, filled).result())
                store.flush()
        ranges = copy.deepcopy(learner.scaler.ranges) if learner.scaler else None
        return TrainingState(
            learner.backend.state(), learner.steps, copy.deepcopy(schedule.history), store.live, ranges
        )

    def retune(self, settings: Settings) -> None:
        """Writes the ISV in place. The graph reads it from there, so nothing is captured again."""
        self._plan = replace(self._plan, settings=settings)
        state = self._learner.backend.state()
        self._learner.backend.restore(replace(state, isv=isv_for(self._plan, state.isv)))
        self._schedule.refresh()

    def seat_actor(self, actor: int, link: Link) -> None:
        self._schedule.seat(actor, self._link_to(link))

    def seat_shard(self, shard: int, link: Link) -> None:
        """Takes on a new shard, and gives it its share of the pool's pages."""
        learner, store, piece = self._learner, self._schedule.store, self._shapes.page_format.pages_per_piece
        with self._whole_store():
            store.replace(shard, link)
            for first in range(0, learner.filled_pages, piece):
                pages = learner.backend.pages(first, min(piece, learner.filled_pages - first))
                pages["serial"] = learner.serials[first : first + len(pages)]
                store.add(selected(pages, store.striping.shard_of(pages["serial"]) == shard))

    def _link_to(self, actor: Link) -> Link:
        return self._guests.link_to(actor) if self._guests and isinstance(actor, Guest) else actor

    def _whole_store(self) -> AbstractContextManager[None]:
        """While this is held, the shards have been sent every page, and no other thread uses them."""
        return self._behind.caught_up() if self._behind else nullcontext()

    def _publish(self, gauges: DriverGauges) -> Status:
        schedule, steps, page = self._schedule, self._schedule.steps, self._shapes.page_format.steps
        counters, history, now = schedule.latest.counters, schedule.history, time.monotonic()
        self._metrics.restarts = gauges.restarts
        self._metrics.status = Status(
            isv=schedule.latest.snapshot.isv,
            steps=steps,
            updates=counters.updates,
            episodes=history.episodes,
            skipped_rows=counters.skipped_new_rows + counters.skipped_drawn_rows,
            skipped_updates=counters.skipped_updates,
            acting_seconds=history.seconds["acting"],
            transfer_seconds=history.seconds["transfer"],
            learning_seconds=history.seconds["learning"],
            steps_per_second=self._step_rate.per_second(now, steps),
            updates_per_second=self._update_rate.per_second(now, counters.updates),
            episode_return=history.episode_return,
            episode_standard_error=history.standard_error,
            mean_episode_length=history.episode_length,
            measures=dict(history.measures),
            replay_rows=len(schedule.store.live) * page,
            replay_fill_ratio=len(schedule.store.live) / schedule.store.striping.capacity,
            pool_rows=self._learner.filled_pages * page,
            lag_rows=schedule.lag_rows,
        )
        self._metrics.status = self._metrics.status.with_evaluation(gauges.evaluation)
        return self._metrics.status
