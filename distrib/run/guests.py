"""Actors that live in the learner's process, as those on a GPU do.

Two processes take turns on a GPU, a millisecond or more at a time, and share none of its memory. In one process, an
actor's kernels run beside the update's, and its pages stay on the device. It plays a rollout on the learner's thread,
while the device works through the updates of the chunk before.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distrib.actors.gpu.actor import GpuActor
from distrib.cluster.in_process import LocalWorker
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.learner import devices
from distrib.pending import Call, Link, WorkerLost
from distrib.run.plan import Plan
from distrib.run.seeds import Stream, seeds


@dataclass(frozen=True)
class Guest:
    """Stands for such an actor among the driver's workers. The learner makes the actor itself, and closes it."""

    index: int
    generation: int

    def call(self, method: str, *arguments: Any) -> Call:
        return self.started()

    def started(self) -> Call:
        return LocalWorker(lambda: None).started()

    def drop_waiting_calls(self) -> None:
        """It has none."""

    def kill(self) -> None:
        """The learner lets go of the actor when it is given the next."""


class Guests:
    def __init__(self, environment: Environment, plan: Plan, start_steps: int) -> None:
        self._make = environment.on_gpu or partial(GpuActor, environment)
        self._plan = plan
        self._start_steps = start_steps
        self._actors: dict[Guest, LocalWorker] = {}
        self._problems: list[Exception] = []

    def link_to(self, guest: Guest) -> Link:
        """Makes the actor if it is new, in place of the last. A refusal is raised here, and a failure by a rollout."""
        if guest in self._actors:
            return self._actors[guest]
        for earlier in [it for it in self._actors if it.index == guest.index]:
            self._dismiss(earlier)
        seed = seeds(self._plan.settings.seed, Stream.ACTORS, guest.index, self._start_steps, guest.generation)
        device = devices.cuda_device(is_urgent=True)
        actor = self._actors[guest] = LocalWorker(partial(self._make, device, self._plan.actor, guest.index, seed))
        with suppress(WorkerLost):
            actor.started().result()
        return actor

    def retire(self) -> None:
        for guest in list(self._actors):
            self._dismiss(guest)

    def close(self) -> None:
        """Raises the first error that closing any actor's environments has given."""
        self.retire()
        if self._problems:
            raise self._problems[0]

    def _dismiss(self, guest: Guest) -> None:
        actor = self._actors.pop(guest)
        actor.drop_waiting_calls()
        try:
            actor.started().result()
        except (WorkerLost, DistribError):  # it never started
            return
        try:
            actor.call("close").result()
        except (WorkerLost, DistribError) as problem:
            self._problems.append(problem)
        actor.kill()
