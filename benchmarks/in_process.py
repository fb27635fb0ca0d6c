"""A run's actors, shards, learner and schedule in this process, with no driver and no run folder.

It gives the weights that `distrib train` would with as many actors, since the schedule decides those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from distrib.actors.actor import Actor
from distrib.cluster.in_process import LocalWorker
from distrib.envs.environment import Environment
from distrib.model.policy import Policy
from distrib.pending import Link
from distrib.replay.shard import Shard
from distrib.run.learner_worker import DriverGauges, LearnerWorker
from distrib.run.plan import Plan
from distrib.run.seeds import Stream, seeds
from distrib.storage.checkpoints import TrainingState


class InProcessRun:
    def __init__(
        self,
        environment: Environment,
        plan: Plan,
        start: TrainingState | None = None,
        shards: Sequence[Link] | None = None,
        worker: Callable[[Callable[[], Any]], Link] = LocalWorker,
    ) -> None:
        self.environment = environment
        self.plan = plan
        self.actors = [
            worker(
                partial(Actor, environment, plan.actor, index, seeds(plan.settings.seed, Stream.ACTORS, index, 0, 0))
            )
            for index in range(plan.actors)
        ]
        self.shards = shards or [self.new_shard(index) for index in range(plan.striping.shards)]
        self.learner = LearnerWorker()
        self.port = int(self.learner.open(plan, "local", start).metrics_address.rpartition(":")[2])
        self.learner.connect(self.shards)
        while self.learner.fill_pool():
            pass
        self.learner.seat_actors(self.actors)
        self.schedule = self.learner._schedule

    def new_shard(self, index: int) -> LocalWorker:
        return LocalWorker(partial(Shard, index, self.plan.striping, self.plan.actor.page_format))

    def advance(self, steps: int | None = None, seconds: float = 1e6) -> Self:
        self.report = self.learner.advance(steps or self.plan.settings.steps, seconds, DriverGauges(None, {}))
        return self

    @property
    def policy(self) -> Policy:
        return Policy(self.plan.actor.spaces, self.plan.actor.network, self.report.snapshot, "q")
