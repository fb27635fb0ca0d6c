"""The learner's process: a back end, the schedule that feeds it, and the metrics port."""

import copy
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import ray
from threadpoolctl import threadpool_limits

from distrib import isv
from distrib.errors import DistribError
from distrib.learner import devices
from distrib.learner.backend import State
from distrib.learner.learner import Learner
from distrib.learner.scaler import Scaler
from distrib.model.snapshot import Snapshot
from distrib.monitoring.prometheus import Metrics
from distrib.monitoring.scores import Score
from distrib.monitoring.status import Status
from distrib.pending import Link, WorkerLost
from distrib.replay.pages import selected
from distrib.replay.rotation import Rotation
from distrib.replay.store import Store
from distrib.run.isv_setup import isv_at_start, isv_for
from distrib.run.plan import Plan, most_pages_per_env
from distrib.run.schedule import Rules, Schedule
from distrib.run.seeds import Stream, integer_seed, seeds
from distrib.settings import Settings
from distrib.storage.checkpoints import TrainingState
from distrib.storage.running_totals import RunningTotals

_RATE_SECONDS = 3


@dataclass(frozen=True)
class LearnerInfo:
    device: str
    device_name: str
    metrics_address: str  # host:port
    notice: str | None


@dataclass(frozen=True)
class DriverGauges:
    """What only the driver knows, for the gauges."""

    evaluation: Score | None
    restarts: Mapping[str, int]


@dataclass(frozen=True)
class LearnerReport:
    status: Status
    snapshot: Snapshot
    lost_actors: Mapping[int, WorkerLost]
    lost_shards: Mapping[int, str]


class LearnerWorker:
    def open(self, plan: Plan, run_name: str, record: TrainingState | None) -> LearnerInfo:
        """Needs no other worker, so kernels compile while those start."""
        threadpool_limits(1)  # products this small gain nothing from threads, and the actors need the cores
        settings, network, spaces = plan.settings, plan.actor.network, plan.actor.spaces
        self._metrics = Metrics(run_name, settings.metrics_host, settings.metrics_port)
        choice, notice = devices.cpu(), None
        if plan.wants_gpu:
            try:
                choice = devices.cuda()
            except DistribError as error:
                if settings.device == "cuda":
                    raise
                notice = f"There is a GPU, but this run uses the CPU. {error}"
        if record is None:
            weights = network.initial_weights(np.random.default_rng(seeds(settings.seed, Stream.WEIGHTS)))
            record = TrainingState(
                State.initial(weights, isv.defaults(), spaces.first_scales()), 0, RunningTotals(), range(0)
            )
        self._plan, self._start, self._shapes = plan, record, plan.shapes(choice.pool_bytes)
        state = replace(
            record.state, isv=isv_at_start(plan, record.state.isv, record.steps, record.state.counters.updates)
        )
        backend = choice.make(self._shapes, state, integer_seed(settings.seed, Stream.BATCHES))
        scaler = None
        if len(state.scales):
            scaler = Scaler(plan.actor.page_format, state.scales, record.ranges, spaces)
        self._learner = Learner(backend, self._shapes, plan.pace, scaler)
        self._marks: deque[tuple[float, int, int]] = deque()
        host = ray.util.get_node_ip_address() if settings.metrics_host in ("0.0.0.0", "::") else settings.metrics_host
        return LearnerInfo(
            backend.device,
            choice.name,
            f"{f'[{host}]' if ':' in host else host}:{self._metrics.port}",
            notice,
        )

    def connect(self, actors: Sequence[Link], shards: Sequence[Link]) -> None:
        """Fills the pool from whatever the shards hold, and sets the actors to work."""
        plan, shapes, learner, settings = self._plan, self._shapes, self._learner, self._plan.settings
        store = Store(shards, plan.striping, shapes.page_format)
        store.catch_up()
        rotation = None
        if shapes.pool_pages < plan.striping.capacity:
            rotation = Rotation(store, np.random.default_rng(seeds(settings.seed, Stream.ROTATION, store.next_serial)))
        for pages in store.read(store.live[-shapes.pool_pages :]):
            learner.insert(pages, pages["serial"], new_pages=0)
            if rotation:
                rotation.hold(pages["serial"])
        learner.resume_at(self._start.steps)
        rules = Rules(
            total_steps=settings.steps,
            ordered=settings.schedule == "ordered",
            timeout=plan.timeout,
            envs_per_actor=plan.actor.envs,
            page_steps=settings.page_steps,
            most_pages_per_env=most_pages_per_env(shapes, plan.actor.envs),
        )
        self._schedule = Schedule(actors, store, learner, rotation, rules)
        self._schedule.history = self._start.history

    def advance(self, until_steps: int, seconds: float, gauges: DriverGauges) -> LearnerReport:
        schedule = self._schedule
        self._publish(gauges)
        schedule.advance(until_steps, seconds)
        if schedule.steps >= until_steps:
            schedule.deliver()
        return LearnerReport(self._publish(gauges), schedule.latest.snapshot, schedule.lost, schedule.store.lost)

    def record(self) -> TrainingState:
        """The learner's state. The pool's errors go to the shards first, so that those hold the whole replay."""
        schedule, learner, store = self._schedule, self._learner, self._schedule.store
        if schedule.rotation:
            schedule.rotation.flush()
        if filled := learner.filled_pages:
            store.write_errors(learner.serials[:filled].copy(), learner.backend.errors(0, filled).result())
        store.flush()
        ranges = copy.deepcopy(learner.scaler.ranges) if learner.scaler else None
        return TrainingState(learner.backend.state(), learner.steps, schedule.history, store.live, ranges)

    def retune(self, settings: Settings) -> None:
        """Writes the ISV in place. The graph reads it from there, so nothing is captured again."""
        self._plan = replace(self._plan, settings=settings)
        state = self._learner.backend.state()
        self._learner.backend.restore(replace(state, isv=isv_for(self._plan, state.isv)))
        self._schedule.refresh()

    def seat_actor(self, actor: int, link: Link) -> None:
        self._schedule.seat(actor, link)

    def seat_shard(self, shard: int, link: Link) -> None:
        """Takes on a new shard, and gives it its share of the pool's pages."""
        learner, store, piece = self._learner, self._schedule.store, self._shapes.page_format.pages_per_piece
        store.replace(shard, link)
        for first in range(0, learner.filled_pages, piece):
            pages = learner.backend.pages(first, min(piece, learner.filled_pages - first))
            pages["serial"] = learner.serials[first : first + len(pages)]
            store.add(selected(pages, store.striping.shard_of(pages["serial"]) == shard))

    def _publish(self, gauges: DriverGauges) -> Status:
        schedule, steps, page = self._schedule, self._schedule.steps, self._shapes.page_format.steps
        counters, history, marks = schedule.latest.counters, schedule.history, self._marks
        marks.append((now := time.monotonic(), steps, counters.updates))
        while len(marks) > 2 and now - marks[1][0] > _RATE_SECONDS:
            marks.popleft()
        then, steps_then, updates_then = marks[0]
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
            steps_per_second=(steps - steps_then) / ((now - then) or 1),
            updates_per_second=(counters.updates - updates_then) / ((now - then) or 1),
            episode_return=history.episode_return,
            replay_rows=len(schedule.store.live) * page,
            replay_fill_ratio=len(schedule.store.live) / schedule.store.striping.capacity,
            pool_rows=self._learner.filled_pages * page,
            lag_rows=schedule.lag_rows,
        )
        self._metrics.status = self._metrics.status.with_evaluation(gauges.evaluation)
        return self._metrics.status
