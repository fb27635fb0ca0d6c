"""The driver's loop. It moves no experience: it paces the learner, replaces what fails, and writes the run folder."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from distrib.cluster.ray_links import RayCall, WorkerRaised, first_ready
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.files import write_json
from distrib.model.policy import save_policy
from distrib.model.snapshot import Snapshot
from distrib.monitoring.discovery import Advertisement
from distrib.pending import WorkerLost
from distrib.replay.pages import StackBroken
from distrib.run.checkpointing import Checkpointing
from distrib.run.evaluations import Evaluations
from distrib.run.learner_worker import DriverGauges, LearnerInfo, LearnerReport
from distrib.run.plan import Plan
from distrib.run.signals import Interrupted
from distrib.run.workers import Role, Workers, failure, title
from distrib.storage import requests
from distrib.storage.checkpoints import Checkpoint, TrainingState, remove_partial
from distrib.storage.folder import Description, RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.run_log import RunLog
from distrib.storage.summary import Outcome, Summary

_SLICE_SECONDS = 0.4  # the learner reports this often
_EVALUATIONS = 20


class Driver:
    def __init__(
        self,
        environment: Environment,
        plan: Plan,
        folder: RunFolder,
        log: RunLog,
        start: TrainingState | None,
        pause: Callable[[], None],
        actor_class: type,
    ) -> None:
        """`pause` is called between steps of the work, and raises `Interrupted` to stop the run."""
        self._plan, self._folder, self._log, self._start, self._pause = (
            plan,
            folder,
            log,
            start,
            pause,
        )
        self._environment = environment
        self._workers = Workers(environment, plan, start.steps if start else 0, pause, self._note_restart, actor_class)
        self._evaluations = Evaluations(self._workers, plan, folder, log, pause)
        self._checkpointing = Checkpointing(self._workers, plan, folder.checkpoints, log)
        self._advertisement = Advertisement(plan.settings.discovery_dir, folder.path)
        self._device = ""
        for line in read_lines(folder.events):
            if line.get("event") == "restart":
                self._workers.restarts[line["role"]] += 1

    def run(self, replay: Checkpoint | None) -> Summary:
        try:
            self._begin(replay)
            try:
                return self._end(self._train())
            except Interrupted:
                return self._end("interrupted")
            except StackBroken:
                self._checkpointing.save_last(self._ask("record"))
                raise
            except DistribError:
                with suppress(DistribError):  # the first cause is the one to show
                    self._end("failed")
                raise
        finally:
            self._advertisement.withdraw()
            self._tell_of_closing(self._workers.dismiss())
            remove_partial(self._folder.checkpoints)

    def _begin(self, replay: Checkpoint | None) -> None:
        workers, plan = self._workers, self._plan
        workers.start()
        opening = workers.one("learner").call("open", plan, self._folder.path.name, self._start)
        role: Role = "learner"
        index = 0
        try:
            for role in ("actor", "shard", "learner"):
                for index in range(len(workers.all(role))):
                    if opening.ready():
                        with suppress(WorkerLost):
                            opening.result()  # a refusal need not wait for the others
                    workers.await_start(role, [index])
            info = opening.result()
            if replay:
                role = "archivist"
                self._await(self._checkpointing.load_replay(replay))
            role = "learner"
            self._connect(info)
        except WorkerLost as loss:
            raise failure(role, index, loss) from None
        self._store_settings()  # only now, so that a refused resume changes nothing
        self._folder.summary.unlink(missing_ok=True)
        self._log.event(
            "start",
            device=info.device_name,
            actors=plan.actors,
            envs_per_actor=plan.actor.envs,
            shards=plan.striping.shards,
        )
        self._log.display.say(
            f"Learning with {info.device_name}. Actors: {plan.actors}{' on the GPU' * plan.gpu_actors}, "
            f"with {plan.actor.envs} environments each. "
            f"Shards: {plan.striping.shards}. Metrics: http://{info.metrics_address}/metrics"
        )
        if plan.timing.is_slow:
            left = (plan.settings.steps - self._log.steps) * plan.timing.mean_step / plan.actors
            self._log.display.say(
                f"A step takes {plan.timing.mean_step:.3g} s, so training will take about "
                f"{timedelta(seconds=round(left))}. More --actors would shorten that."
            )
        for notice in filter(None, (info.notice, *self._environment.notices)):
            self._log.warn("notice", notice)
        if not plan.settings.eval_episodes:
            self._evaluations.forget()

    def _connect(self, info: LearnerInfo) -> None:
        learner = self._workers.one("learner")
        self._await(learner.call("connect", self._workers.all("actor"), self._workers.all("shard")))
        self._device, self._metrics_address = info.device, info.metrics_address
        self._report: LearnerReport = learner.call("advance", 0, 0, self._gauges()).result()
        self._log.steps = self._report.status.steps
        try:
            self._advertisement.point_to(info.metrics_address)
        except DistribError as error:
            self._log.display.warn(f"Prometheus will not find this run by itself. {error}")

    def _train(self) -> Outcome:
        settings = self._plan.settings
        every = max(1, settings.steps // _EVALUATIONS) if settings.eval_every is None else settings.eval_every
        every = every or settings.steps
        while True:
            self._pause()
            mark = min((self._report.status.steps // every + 1) * every, settings.steps)
            try:
                report = self._report = self._ask("advance", mark, _SLICE_SECONDS, self._gauges())
                steps = report.status.steps
                self._log.status(report.status, always=steps >= mark)
                self._evaluations.poll()
                self._checkpointing.poll()
                if steps >= mark and (outcome := self._evaluate(report.snapshot, steps)):
                    return outcome
                self._mend(report)
                self._take_requests()
                if self._checkpointing.is_due:
                    self._checkpointing.begin(self._ask("record"))
            except WorkerLost as loss:
                self._restart_learner(loss)

    def _evaluate(self, snapshot: Snapshot, steps: int) -> Outcome | None:
        """Gives how the run ends, if it ends here. A target must be met twice, the second time thoroughly."""
        settings, evaluations = self._plan.settings, self._evaluations
        target = settings.stop_at
        if steps >= settings.steps:
            self._tell_of_closing(self._workers.retire("actor"))  # which frees their licences for the evaluator
            result = evaluations.evaluate(snapshot, steps, thoroughly=True) if settings.eval_episodes else None
            return "reached_target" if target is not None and result is not None and result >= target else "finished"
        if target is not None:
            is_met = all(evaluations.evaluate(snapshot, steps, thoroughly) >= target for thoroughly in (False, True))
            return "reached_target" if is_met else None
        if settings.eval_episodes:
            evaluations.offer(snapshot, steps)
        return None

    def _tell_of_closing(self, problems: list[str]) -> None:
        if problems:
            self._log.display.warn(f"An environment could not be closed:\n{problems[0]}")

    def _mend(self, report: LearnerReport) -> None:
        for shard, reason in report.lost_shards.items():
            self._ask("seat_shard", shard, self._workers.replace("shard", shard, WorkerLost(reason)))
            if checkpoint := self._checkpointing.latest_with_replay():
                self._checkpointing.load_replay(checkpoint, [shard])  # for its pages that are not in the pool
        for actor, loss in report.lost_actors.items():
            if isinstance(loss, WorkerRaised) and report.status.steps == 0:
                raise failure("actor", actor, loss)
            self._ask("seat_actor", actor, self._workers.replace("actor", actor, loss))

    def _restart_learner(self, loss: WorkerLost) -> None:
        while True:
            learner = self._workers.replace("learner", 0, loss)
            try:
                self._connect(
                    learner.call(
                        "open", self._plan, self._folder.path.name, self._checkpointing.latest_record()
                    ).result()
                )
            except WorkerLost as again:
                loss = again
            else:
                self._log.display.warn(
                    f"The learner goes on from step {self._log.steps:,}. Metrics: http://{self._metrics_address}/metrics"
                )
                return

    def _take_requests(self) -> None:
        for request, changes in requests.waiting(self._folder):
            try:
                settings = requests.retuned(self._plan.settings, changes)
            except DistribError as error:
                requests.answer(request, str(error))
                continue
            self._ask("retune", settings)
            self._plan = replace(self._plan, settings=settings)
            self._store_settings()
            self._log.event("set", changes={name: getattr(settings, name) for name in changes})
            requests.answer(request, None)

    def _end(self, outcome: Outcome) -> Summary:
        """Saves the cheap and precious things first: after SIGTERM, Ray allows a job three seconds."""
        record = None
        with suppress(WorkerLost):
            record = self._ask("record")
        status, snapshot = self._report.status, self._report.snapshot
        if record:
            snapshot = record.state.snapshot
            status = replace(status, steps=record.steps, updates=record.state.counters.updates, isv=snapshot.isv)
            if outcome in ("interrupted", "failed"):
                self._checkpointing.save_without_replay(record)
        save_policy(self._evaluations.policy(snapshot), self._folder.final_policy)
        scores = self._evaluations.scores
        if scores.best is None or not self._folder.best_policy.exists():
            save_policy(self._evaluations.policy(snapshot), self._folder.best_policy)
        self._log.status(status.with_evaluation(scores.latest), always=True)
        self._log.display.close()
        summary = Summary(
            run=self._folder.path,
            env=self._environment.name,
            outcome=outcome,
            steps=status.steps,
            updates=status.updates,
            seconds=round(self._log.seconds, 3),
            device=self._device,
            eval_return=scores.latest.mean if scores.latest else None,
            eval_standard_error=scores.latest.standard_error if scores.latest else None,
            eval_episodes=scores.latest.episodes if scores.latest else None,
            best_eval_return=scores.best.mean if scores.best else None,
            best_eval_standard_error=scores.best.standard_error if scores.best else None,
            random_return=scores.random_play.mean if scores.random_play else None,
            weights_sha256=snapshot.weights_sha256,
            skipped_rows=status.skipped_rows,
            skipped_updates=status.skipped_updates,
            restarts=sum(self._workers.restarts.values()),
        )
        write_json(self._folder.summary, {**asdict(summary), "run": str(summary.run)})
        self._log.event("end", outcome=outcome)
        if record:
            with suppress(Interrupted):  # the archivist is gone, and a stopping run starts no other
                self._checkpointing.save_last(record)
        return summary

    def _store_settings(self) -> None:
        self._folder.describe(Description.of(self._environment, self._plan.settings))

    def _ask(self, method: str, *arguments: Any) -> Any:
        return self._workers.one("learner").call(method, *arguments).result()

    def _await(self, call: RayCall) -> None:
        """For work whose time grows with the replay, and so has no timeout."""
        while first_ready([call], 0.2) is None:
            self._pause()
        call.result()

    def _gauges(self) -> DriverGauges:
        return DriverGauges(self._evaluations.scores.latest, self._workers.restarts)

    def _note_restart(self, role: Role, index: int, cause: str) -> None:
        message = f"{title(role, index)} is being replaced: {cause.strip().splitlines()[-1]}"
        self._log.warn("restart", message, role=role, index=index, cause=cause)
