"""The run's Ray actors: where each is placed, and how often it may be replaced."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrib.actors.actor import Actor
from distrib.actors.evaluator import Evaluator
from distrib.actors.gpu_actor import GpuActor
from distrib.cluster.ray_cluster import working_nodes
from distrib.cluster.ray_links import RayLink, WorkerRaised, first_ready
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.pending import WorkerLost
from distrib.replay.shard import Shard
from distrib.run.learner_worker import LearnerWorker
from distrib.run.plan import ROLLOUTS_IN_FLIGHT, Plan
from distrib.run.seeds import Stream, seeds
from distrib.storage.checkpoint_writer import CheckpointWriter

Role = Literal["actor", "shard", "learner", "evaluator", "archivist"]

_WITH_ENVIRONMENTS: tuple[Role, ...] = ("actor", "evaluator")
_CLOSING_SECONDS = 20
_HEALTHY_TIMEOUTS = 5  # a worker that has lasted this many timeouts is no longer "failing in a row"
_LEARNER_TIMEOUTS = 4  # it may itself be waiting out the timeouts of others


@dataclass
class _Slot:
    link: RayLink
    started: float
    failures_in_a_row: int = 0
    generation: int = 0


class Workers:
    def __init__(
        self,
        environment: Environment,
        plan: Plan,
        start_steps: int,
        pause: Callable[[], None],
        on_restart: Callable[[Role, int, str], None],
        actor_class: type = Actor,
    ) -> None:
        """`pause` is called during every wait, and may raise to end it."""
        self.restarts: dict[str, int] = dict.fromkeys(get_args(Role), 0)
        self._plan, self._start_steps, self._actor_class = plan, start_steps, actor_class
        self._pause, self._on_restart = pause, on_restart
        self._environment = ray.put(environment)  # its arrays reach each node once, and are shared there
        self._slots: dict[tuple[Role, int], _Slot] = {}

    def start(self) -> None:
        counts: dict[Role, int] = {
            "learner": 1,
            "actor": self._plan.actors,
            "shard": self._plan.striping.shards,
            "evaluator": min(self._plan.settings.eval_episodes, 1),
            "archivist": 1,
        }
        for role, count in counts.items():
            for index in range(count):
                self._slots[role, index] = _Slot(self._spawn(role, index, 0), time.monotonic())

    def one(self, role: Role, index: int = 0) -> RayLink:
        return self._slots[role, index].link

    def all(self, role: Role) -> list[RayLink]:
        return [slot.link for (its_role, _), slot in self._slots.items() if its_role == role]

    def await_start(self, role: Role, indices: Iterable[int] = (0,)) -> None:
        timeout = self._plan.timeout
        for call in [self.one(role, index).call("__ray_ready__") for index in indices]:
            deadline = time.monotonic() + timeout
            while first_ready([call], 0.2) is None:
                self._pause()
                if time.monotonic() > deadline:
                    raise WorkerLost(f"it was not scheduled and started in {timeout:g} s (the setting 'timeout')")
            call.result()

    def replace(self, role: Role, index: int, loss: Exception) -> RayLink:
        """Ends what is left of a worker and starts another, or raises if it has failed too often."""
        slot, settings = self._slots[role, index], self._plan.settings
        while True:
            self._pause()
            if isinstance(loss, WorkerRaised) and role in _WITH_ENVIRONMENTS:
                self._close([slot])
            ray.kill(slot.link.handle)
            if time.monotonic() - slot.started > _HEALTHY_TIMEOUTS * self._plan.timeout:
                slot.failures_in_a_row = 0
            slot.failures_in_a_row += 1
            if slot.failures_in_a_row > settings.max_restarts:
                raise failure(role, index, loss, slot.failures_in_a_row)
            self.restarts[role] += 1
            self._on_restart(role, index, str(loss))
            slot.generation += 1
            slot.link, slot.started = self._spawn(role, index, slot.generation), time.monotonic()
            try:
                self.await_start(role, [index])
            except WorkerLost as again:
                loss = again
            else:
                return slot.link

    def retire(self, *roles: Role) -> list[str]:
        """Ends these workers, once they have closed their environments. Gives the tracebacks of any that could not."""
        slots = [self._slots.pop(key) for key in list(self._slots) if key[0] in roles]
        try:
            return self._close(slots)
        finally:
            for slot in slots:
                ray.kill(slot.link.handle)

    def dismiss(self) -> list[str]:
        try:
            return self.retire(*_WITH_ENVIRONMENTS)
        finally:
            for slot in self._slots.values():
                ray.kill(slot.link.handle)

    def _close(self, slots: list[_Slot]) -> list[str]:
        """An actor first ends the rollouts that it has been asked for."""
        deadline = time.monotonic() + _CLOSING_SECONDS + 2 * ROLLOUTS_IN_FLIGHT * self._plan.rollout_seconds
        problems = []
        for call in [slot.link.call("close") for slot in slots]:
            if first_ready([call], deadline - time.monotonic()) is not None:
                try:
                    call.result()
                except WorkerRaised as error:
                    problems.append(str(error))
                except (WorkerLost, DistribError):  # it is gone, or never started
                    continue
        return problems

    def _spawn(self, role: Role, index: int, generation: int) -> RayLink:
        plan, spec, settings = self._plan, self._plan.actor, self._plan.settings
        # A replacement reserves no CPU, because the node that was lost may have taken the last free one with it.
        cpus = plan.cpu_share if generation == 0 else 0
        options: dict[str, Any] = {"num_cpus": 0}
        timeout: float = plan.timeout
        worker: type
        arguments: tuple[Any, ...]
        match role:
            case "actor":
                worker, options = self._actor_class, {"num_cpus": cpus, "scheduling_strategy": "SPREAD"}
                if plan.gpu_actors:
                    worker, options = GpuActor, {"num_gpus": plan.gpu_share, "num_cpus": 0}
                arguments = (
                    self._environment,
                    spec,
                    index,
                    seeds(settings.seed, Stream.ACTORS, index, self._start_steps, generation),
                )
            case "shard":
                worker, arguments, nodes = Shard, (index, plan.striping, spec.page_format), working_nodes()
                if nodes:
                    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
                        nodes[index % len(nodes)], soft=False
                    )
            case "learner":
                worker, arguments, timeout = LearnerWorker, (), _LEARNER_TIMEOUTS * timeout
                options = {"num_gpus": plan.gpu_share, "num_cpus": 0} if plan.wants_gpu else {"num_cpus": cpus}
            case "evaluator":
                worker, arguments = Evaluator, (self._environment, plan.evaluation_copies, settings.eval_max_steps)
            case "archivist":
                worker, arguments = CheckpointWriter, (spec.network, spec.page_format, plan.striping)
                options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
                    ray.get_runtime_context().get_node_id(), soft=False
                )
        options["enable_task_events"] = False  # Ray would keep a record of every call
        return RayLink(ray.remote(worker).options(**options).remote(*arguments), timeout)


def title(role: Role, index: int) -> str:
    return f"{role.capitalize()} {index}" if role in ("actor", "shard") else f"The {role}"


def failure(role: Role, index: int, loss: Exception, times: int = 1) -> DistribError:
    how_often = f" {times} times in a row" if times > 1 else ""
    cause = f"\n{loss}" if isinstance(loss, WorkerRaised) else f" {loss}."
    return DistribError(f"{title(role, index)} failed{how_often}:{cause}")
