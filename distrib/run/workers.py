"""The run's workers: where each is placed, how long it is waited for, and how often it may be replaced."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from distrib.actors.actor import Actor
from distrib.actors.evaluator import Evaluator
from distrib.cluster.base import Cluster, Placement, Worker
from distrib.envs.environment import Environment
from distrib.errors import DistribError, WorkerFailed
from distrib.monitoring.display import Reminder
from distrib.pending import Call, WorkerLost, WorkerRaised, WorkerSilent, first_ready
from distrib.replay.shard import Shard
from distrib.run.guests import Guest
from distrib.run.learner_worker import LearnerWorker
from distrib.run.plan import ROLLOUTS_IN_FLIGHT, Plan, evaluation_copies
from distrib.run.seeds import Stream, seeds
from distrib.storage.checkpoint_writer import CheckpointWriter
from distrib.storage.run_log import RunLog

# These are also the values of a label in the metrics. The archivist is the writer of checkpoints.
Role = Literal["actor", "shard", "learner", "evaluator", "archivist"]

_WITH_ENVIRONMENTS: tuple[Role, ...] = ("actor", "evaluator")
_WITH_SINGLE_JOBS: tuple[Role, ...] = ("evaluator", "archivist")  # only a finished job shows that one is healthy
_CLOSING_SECONDS = 20
_LEAST_START_SECONDS = 30  # a busy machine can take this long to start a process, however short the timeout
_HEALTHY_TIMEOUTS = 5  # any other worker is no longer "failing in a row" once it has worked for so many timeouts
_LEARNER_TIMEOUTS = 4  # the learner may itself be waiting out the timeouts of others


@dataclass
class _Slot:
    worker: Worker
    started: float
    failures_in_a_row: int = 0
    generation: int = 0


class Workers:
    def __init__(
        self,
        cluster: Cluster,
        environment: Environment,
        plan: Plan,
        log: RunLog,
        pause: Callable[[], None],
        actor_class: type = Actor,
    ) -> None:
        """`pause` is called during every wait, and may raise to end it."""
        self.pause = pause
        self._cluster = cluster
        self._plan = plan
        self._log = log
        self._actor_class = actor_class
        separate = environment.separate_evaluation
        self._environment = cluster.share(replace(environment, separate_evaluation=None))
        self._eval_environment = cluster.share(separate) if separate else self._environment
        self._eval_copies = evaluation_copies(
            plan.settings, plan.settings.eval_episodes, environment.for_evaluation.timing
        )
        self._has_gpu: dict[Role, bool] = {  # an environment whose arrays are on a GPU needs one wherever it is made
            "learner": plan.wants_gpu,
            "actor": plan.wants_gpu and environment.has_device_arrays and not plan.gpu_actors,
            "evaluator": plan.wants_gpu and environment.for_evaluation.has_device_arrays,
        }
        self._start_steps = 0
        self._slots: dict[tuple[Role, int], _Slot] = {}

    @property
    def restarts(self) -> dict[str, int]:
        return {role: self._log.restarts[role] for role in get_args(Role)}

    def start(self, steps: int) -> None:
        """Asks for all of them, and waits for none."""
        self._start_steps = steps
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

    def one(self, role: Role, index: int = 0) -> Worker:
        return self._slots[role, index].worker

    def all(self, role: Role) -> list[Worker]:
        return [slot.worker for (its_role, _), slot in self._slots.items() if its_role == role]

    def timeout(self, role: Role) -> float:
        return self._plan.timeout * (_LEARNER_TIMEOUTS if role == "learner" else 1)

    def start_timeout(self, role: Role) -> float:
        return max(self.timeout(role), _LEAST_START_SECONDS)

    def wait(self, call: Call, seconds: float, what: str, may_stop: bool = True) -> Any:
        """Gives a call's result. A long wait is shown to the user, and unless `may_stop` is off, Ctrl-C ends it."""
        deadline, reminder = time.monotonic() + seconds, Reminder(self._log.display, what)
        while first_ready([call], 0.2) is None:
            if may_stop:
                self.pause()
            reminder.tick()
            if time.monotonic() > deadline:
                raise WorkerSilent(f"it gave no answer in {seconds:g} s (see the setting 'timeout')")
        return call.result()

    def await_start(self, role: Role, index: int = 0) -> None:
        seconds = self.start_timeout(role)
        try:
            self.wait(self.one(role, index).started(), seconds, f"{title(role, index).lower()} to start")
        except WorkerSilent:
            raise WorkerSilent(f"it was not scheduled and started in {seconds:g} s (the setting 'timeout')") from None

    def note_success(self, role: Role) -> None:
        self._slots[role, 0].failures_in_a_row = 0

    def replace(self, role: Role, index: int, loss: Exception) -> Worker:
        """Ends what is left of a worker and starts another, or raises if it has failed too often."""
        slot = self._slots[role, index]
        while True:
            self.pause()
            if isinstance(loss, WorkerRaised) and role in _WITH_ENVIRONMENTS:
                self._close([slot])
            slot.worker.kill()
            worked = time.monotonic() - slot.started - isinstance(loss, WorkerSilent) * self.start_timeout(role)
            if role not in _WITH_SINGLE_JOBS and worked > _HEALTHY_TIMEOUTS * self._plan.timeout:
                slot.failures_in_a_row = 0
            slot.failures_in_a_row += 1
            if slot.failures_in_a_row > self._plan.settings.max_restarts:
                raise failure(role, index, loss, slot.failures_in_a_row) from loss.__cause__
            message = f"{title(role, index)} is being replaced: {str(loss).strip().splitlines()[-1]}"
            self._log.warn("restart", message, role=role, index=index, cause=str(loss))
            slot.generation += 1
            slot.worker = self._spawn(role, index, slot.generation)
            slot.started = time.monotonic()
            try:
                self.await_start(role, index)
            except WorkerLost as again:
                loss = again
            else:
                return slot.worker

    def retire(self, *roles: Role) -> None:
        """Ends these workers, once they have closed what they hold."""
        slots = [self._slots.pop(key) for key in list(self._slots) if key[0] in roles]
        try:
            self._close(slots)
        finally:
            for slot in slots:
                slot.worker.kill()

    def dismiss(self) -> None:
        """A learner is closed if it holds environments, or if it has no process that would take its port with it."""
        is_closed = self._cluster.in_process or self._plan.gpu_actors
        closed: tuple[Role, ...] = (*_WITH_ENVIRONMENTS, "learner") if is_closed else _WITH_ENVIRONMENTS
        try:
            self.retire(*closed)
        finally:
            for slot in self._slots.values():
                slot.worker.kill()

    def _close(self, slots: list[_Slot]) -> None:
        """On Ray, an actor first ends the rollouts that it has been asked for."""
        patience = min(_CLOSING_SECONDS, self._plan.timeout) + 2 * ROLLOUTS_IN_FLIGHT * self._plan.rollout_seconds
        deadline, problems = time.monotonic() + patience, []
        for slot in slots:
            slot.worker.drop_waiting_calls()
        for slot, call in [(slot, slot.worker.call("close")) for slot in slots]:
            try:
                self.wait(call, deadline - time.monotonic(), "the environments to close", may_stop=False)
            except WorkerRaised as error:
                if _has_started(slot.worker):
                    problems.append(f"An environment could not be closed:\n{error}")
            except WorkerSilent:
                problems.append(f"A worker did not close its environments in {patience:.0f} s, and was ended.")
            except (WorkerLost, DistribError):  # it is gone, or it never started
                continue
        if problems:
            self._log.display.warn(problems[0])

    def _spawn(self, role: Role, index: int, generation: int) -> Worker:
        plan, spec, settings = self._plan, self._plan.actor, self._plan.settings
        # A replacement reserves no CPU, because the node that was lost may have taken the last free one with it.
        cpus = plan.cpu_share if generation == 0 else 0
        sharing = 1 + self._has_gpu["evaluator"] + self._has_gpu["actor"] * plan.actors
        gpus = 1000 // sharing / 1000 if self._has_gpu.get(role) else 0
        kind: type
        arguments: tuple[Any, ...]
        match role:
            case "actor" if plan.gpu_actors:
                return Guest(index, generation)
            case "actor":
                kind = self._actor_class
                seed = seeds(settings.seed, Stream.ACTORS, index, self._start_steps, generation)
                arguments = self._environment, spec, index, seed
                placement = Placement(cpus, gpus, node="spread")
            case "shard":
                kind, arguments, placement = Shard, (index, plan.striping, spec.page_format), Placement(node=index)
            case "learner":
                kind, placement = LearnerWorker, Placement(0 if gpus else cpus, gpus)
                arguments = (self._environment,) if plan.gpu_actors else ()
            case "evaluator":
                kind, placement = Evaluator, Placement(gpus=gpus)
                arguments = self._eval_environment, self._eval_copies, settings.eval_max_steps
            case "archivist":
                kind, placement = CheckpointWriter, Placement(node="driver")
                arguments = spec.network, spec.page_format, plan.striping
        return self._cluster.spawn(kind, arguments, placement, self.timeout(role))


def _has_started(worker: Worker) -> bool:
    try:
        worker.started().result()
    except (WorkerLost, DistribError):
        return False
    return True


def title(role: Role, index: int) -> str:
    if role in ("actor", "shard"):
        return f"{role.capitalize()} {index}"
    return "The writer of checkpoints" if role == "archivist" else f"The {role}"


def failure(role: Role, index: int, loss: Exception, times: int = 1) -> DistribError:
    """Ray's logs are worth keeping for a worker that died or hung, but not beside a traceback."""
    what = f"{title(role, index)} failed" + (f" {times} times in a row" if times > 1 else "")
    return DistribError(f"{what}:\n{loss}") if isinstance(loss, WorkerRaised) else WorkerFailed(f"{what}: {loss}.")
