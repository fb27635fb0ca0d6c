"""The driver's loop. It moves no experience: it paces the learner, replaces what fails, and writes the run folder."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from distrib.actors.evaluation import Evaluation
from distrib.cluster.base import Cluster
from distrib.envs.environment import Environment
from distrib.errors import DistribError, NoCuda
from distrib.model.policy import save_policy
from distrib.monitoring.discovery import Advertisement
from distrib.monitoring.traces import metric_traces
from distrib.pending import WorkerLost, WorkerRaised
from distrib.replay.pages import StackBroken
from distrib.run.callback import Progress, Watcher
from distrib.run.checkpointing import Checkpointing
from distrib.run.evaluations import Evaluations
from distrib.run.learner_worker import DriverGauges, LearnerInfo, LearnerReport
from distrib.run.plan import Plan
from distrib.run.signals import Interrupted
from distrib.run.workers import Role, Workers, failure
from distrib.storage import requests
from distrib.storage.checkpoints import TrainingState, remove_partial
from distrib.storage.folder import Description, RunFolder
from distrib.storage.run_log import RunLog
from distrib.storage.summary import Outcome, Summary, summary_file

_SLICE_SECONDS = 0.4  # the learner reports this often
_FIRST_SLICE_SECONDS = 0.05  # and this often until its first update, so that a run soon shows that it is learning
_EVALUATIONS = 20
_WILL_SECONDS = 2  # between renewals of the summary that is written if the driver dies
_DIED = (
    "Error: The run in {0} ended before it could save itself: its process was killed, or Ray's raylet on this node "
    "died. `distrib resume` goes on from its last checkpoint."
)


class Driver:
    def __init__(
        self,
        cluster: Cluster,
        workers: Workers,
        environment: Environment,
        plan: Plan,
        folder: RunFolder,
        log: RunLog,
        watcher: Watcher,
    ) -> None:
        self._cluster = cluster
        self._workers = workers
        self._environment = environment
        self._plan = plan
        self._folder = folder
        self._log = log
        self._watcher = watcher
        self._evaluations = Evaluations(workers, plan, folder, log)
        self._checkpointing = Checkpointing(workers, plan, folder.checkpoints, log)
        self._advertisement = Advertisement(plan.settings.discovery_dir, folder.path)
        self._will_is_due = 0.0

    def run(self, start: TrainingState | None, is_other_environment: bool | None) -> Summary:
        """`is_other_environment` than the run's evaluations so far were played on; None if that cannot be told."""
        try:
            self._begin(start)
            try:
                self._announce()
                self._evaluations.take_over(self._report.snapshot, is_other_environment)
                if start and not start.steps:
                    self._evaluate_warm_start()
                outcome = self._train()
            except Interrupted:
                outcome = "interrupted"
            except StackBroken:
                if state := self._last_state():
                    self._checkpointing.save_last(state)
                raise
            except Exception:
                with suppress(DistribError):  # the first cause is the one to show
                    self._end("failed")
                raise
            return self._end(outcome)
        finally:
            self._advertisement.withdraw()
            self._cluster.if_driver_dies(self._folder.path, {}, "")
            self._workers.dismiss()
            remove_partial(self._folder.checkpoints)
            self._folder.release_room()
            with suppress(DistribError):  # every write was flushed, and has had its say
                self._log.close()

    def _begin(self, start: TrainingState | None) -> None:
        workers, plan = self._workers, self._plan
        workers.start(start.steps if start else 0)
        opening = workers.one("learner").call("open", plan, self._folder.path.name, start)
        role: Role = "learner"
        index = 0
        try:
            for role in ("actor", "shard", "learner"):
                for index in range(len(workers.all(role))):
                    if opening.ready():
                        with suppress(WorkerLost):
                            opening.result()  # a refusal need not wait for the others
                    workers.await_start(role, index)
            info = workers.wait(opening, workers.start_timeout("learner"), "the learner to start")
            self._checkpointing.load_replay()
            self._connect(info)
        except WorkerLost as loss:
            raise failure(role, index, loss) from loss.__cause__
        self._store_settings()  # only now, so that a refused resume changes nothing
        self._folder.reserve_room()
        self._folder.summary.unlink(missing_ok=True)

    def _announce(self) -> None:
        plan, info, display = self._plan, self._info, self._log.display
        self._log.event(
            "start",
            device=info.device_name,
            actors=0 if self._cluster.in_process else plan.actors,
            envs_per_actor=plan.actor.envs,
            shards=plan.striping.shards,
        )
        on_gpu = " on the GPU" * plan.gpu_actors
        staff = (
            f"Actors: {plan.actors}{on_gpu}, with {plan.actor.envs} environments each. Shards: {plan.striping.shards}"
        )
        if self._cluster.in_process:
            staff = f"All in this process, with {plan.actor.envs} environments{on_gpu}"
        display.say(f"Learning with {info.device_name}. {staff}. Metrics: http://{info.metrics_address}/metrics")
        if plan.timing.is_slow:
            left = (plan.settings.steps - self._log.steps) * plan.timing.mean_step / plan.actors
            display.say(
                f"A step takes {plan.timing.mean_step:.3g} s, so training will take about "
                f"{timedelta(seconds=round(left))}. More --actors would shorten that."
            )
        for notice in dict.fromkeys((*self._environment.notices, *self._environment.for_evaluation.notices)):
            self._log.warn("notice", notice)

    def _connect(self, info: LearnerInfo) -> None:
        """Sets a new learner to work. It fills its pool a piece at a time, so that each piece has a deadline."""
        self._info = info
        self._ask("connect", self._workers.all("shard"))
        while self._ask("fill_pool"):
            self._workers.pause()
        self._ask("seat_actors", self._workers.all("actor"))
        self._report: LearnerReport = self._ask("advance", 0, 0, self._gauges())
        self._log.go_on_from(self._report.status, self._plan.settings.tensorboard)
        try:
            self._advertisement.point_to(info.metrics_address)
        except DistribError as error:
            self._log.display.warn(f"Prometheus will not find this run by itself. {error}")

    def _train(self) -> Outcome:
        settings = self._plan.settings
        every = max(1, settings.steps // _EVALUATIONS) if settings.eval_every is None else settings.eval_every
        every = every or settings.steps
        while not self._watcher.wants_an_end:
            self._workers.pause()
            self._renew_will()
            status = self._report.status
            mark = min((status.steps // every + 1) * every, settings.steps)
            try:
                seconds = _SLICE_SECONDS if status.updates else _FIRST_SLICE_SECONDS
                report = self._report = self._ask("advance", mark, seconds, self._gauges())
                steps = report.status.steps
                self._log.episodes(report.episodes)
                self._log.status(report.status, always=steps >= mark)
                self._evaluations.poll()
                self._checkpointing.poll()
                self._mend(report)
                if steps >= mark and (outcome := self._evaluate()):
                    return outcome
                if steps and self._watcher.is_due:
                    self._tell_watcher(None)
                self._take_requests()
                if self._checkpointing.is_due:
                    self._checkpointing.begin(self._ask("record"))
            except WorkerLost as loss:
                self._restart_learner(loss)
        return "stopped"

    def _evaluate(self) -> Outcome | None:
        """Gives how the run ends, if it ends here. A target must be met twice, the second time thoroughly.

        Training waits for an evaluation only if something hangs on its result: a target, or a callback.
        """
        settings, steps = self._plan.settings, self._report.status.steps
        target = settings.stop_at
        if steps >= settings.steps:
            self._workers.retire("actor")  # which frees their licences for the evaluator
            if not settings.eval_episodes:
                self._tell_watcher(None)
                return "finished"
            result = self._await_evaluation(thoroughly=True)
            return "reached_target" if target is not None and result >= target else "finished"
        if target is not None:
            is_met = all(self._await_evaluation(thoroughly) >= target for thoroughly in (False, True))
            return "reached_target" if is_met else None
        if settings.eval_episodes and self._watcher.is_present:
            self._await_evaluation(thoroughly=False)
        elif settings.eval_episodes:
            self._evaluations.offer(self._report.snapshot, steps)
        return None

    def _evaluate_warm_start(self) -> None:
        """The policy that a run starts from competes for the best, so that more training cannot lose it."""
        settings = self._plan.settings
        self._log.event("warm_start", weights_sha256=self._report.snapshot.weights_sha256)
        if settings.eval_episodes and settings.eval_every != 0:
            self._await_evaluation(thoroughly=False)

    def _await_evaluation(self, thoroughly: bool) -> float:
        evaluation = self._evaluations.evaluate(self._report.snapshot, self._report.status.steps, thoroughly)
        self._tell_watcher(evaluation)
        return evaluation.mean_return

    def _tell_watcher(self, evaluation: Evaluation | None) -> None:
        if self._watcher.is_present:
            status = self._report.status.with_evaluation(self._evaluations.scores.latest)
            row = metric_traces([self._log.line(status)])
            metrics = {name: float(column[0]) for name, column in row.items() if math.isfinite(column[0])}
            policy = self._evaluations.policy(self._report.snapshot)
            self._watcher.tell(Progress(status.steps, policy, evaluation, metrics, self._folder.path))

    def _mend(self, report: LearnerReport) -> None:
        for shard, reason in report.lost_shards.items():
            self._ask("seat_shard", shard, self._workers.replace("shard", shard, reason))
            self._checkpointing.refill([shard])  # for its pages that are not in the pool
        for actor, loss in report.lost_actors.items():
            if isinstance(loss, WorkerRaised) and report.status.steps == 0:
                raise failure("actor", actor, loss) from loss.__cause__
            self._ask("seat_actor", actor, self._workers.replace("actor", actor, loss))

    def _restart_learner(self, loss: WorkerLost) -> None:
        while True:
            self._workers.replace("learner", 0, loss)
            try:
                self._connect(self._ask("open", self._plan, self._folder.path.name, self._checkpointing.latest_state()))
            except WorkerLost as again:
                loss = again
            except NoCuda as error:
                raise DistribError(f"The learner's replacement has no GPU. {error}") from None
            else:
                address = f"http://{self._info.metrics_address}/metrics"
                self._log.display.warn(f"The learner goes on from step {self._log.steps:,}. Metrics: {address}")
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
        """Saves the cheap and precious things first: after SIGTERM, Ray allows a job three seconds.

        If one of them cannot be written, the summary still is, and says that the run has failed.
        """
        if state := self._last_state():
            status = replace(self._report.status, steps=state.steps, updates=state.state.counters.updates)
            self._report = replace(
                self._report, status=replace(status, isv=state.state.isv), snapshot=state.state.snapshot
            )
        try:
            if state and outcome in ("interrupted", "failed"):
                self._checkpointing.save_without_replay(state)
            self._save_policies()
            if state:
                self._log_last_episodes()
            self._log.status(self._report.status.with_evaluation(self._evaluations.scores.latest), always=True)
        except DistribError:
            outcome = "failed"
            raise
        finally:
            self._log.display.close()
            self._folder.write_summary(summary := self._summary(outcome))
            self._cluster.if_driver_dies(self._folder.path, {self._advertisement.path: None}, "")
            self._log.event("end", outcome=outcome)
        if state:
            self._checkpointing.save_last(state)
        else:
            self._log.warn("state_not_saved", "The learner was lost, so `resume` goes on from the last checkpoint.")
        return summary

    def _log_last_episodes(self) -> None:
        """An interrupted run may not have read the learner's last report."""
        with suppress(WorkerLost):
            call = self._workers.one("learner").call("episodes_after", self._log.episodes_until)
            self._log.episodes(
                self._workers.wait(call, self._workers.timeout("learner"), "the learner", may_stop=False)
            )

    def _save_policies(self) -> None:
        policy = self._evaluations.policy(self._report.snapshot)
        save_policy(policy, self._folder.final_policy)
        if self._evaluations.scores.best is None or not self._folder.best_policy.exists():
            save_policy(policy, self._folder.best_policy)

    def _summary(self, outcome: Outcome) -> Summary:
        status, scores = self._report.status, self._evaluations.scores
        return Summary(
            run=self._folder.path,
            env=self._environment.name,
            outcome=outcome,
            steps=status.steps,
            updates=status.updates,
            seconds=round(self._log.seconds, 3),
            device=self._info.device,
            eval_return=scores.latest.mean if scores.latest else None,
            eval_standard_error=scores.latest.standard_error if scores.latest else None,
            eval_episodes=scores.latest.episodes if scores.latest else None,
            best_eval_return=scores.best.mean if scores.best else None,
            best_eval_standard_error=scores.best.standard_error if scores.best else None,
            random_return=scores.random_play.mean if scores.random_play else None,
            weights_sha256=self._report.snapshot.weights_sha256,
            skipped_rows=status.skipped_rows,
            skipped_updates=status.skipped_updates,
            restarts=sum(self._workers.restarts.values()),
        )

    def _renew_will(self) -> None:
        if time.monotonic() >= self._will_is_due and not self._cluster.in_process:
            files = {self._folder.summary: summary_file(self._summary("failed")), self._advertisement.path: None}
            self._cluster.if_driver_dies(self._folder.path, files, _DIED.format(self._folder.path))
            self._will_is_due = time.monotonic() + _WILL_SECONDS

    def _last_state(self) -> TrainingState | None:
        """The learner's state, unless the learner is lost. A run that is stopping waits for it all the same."""
        with suppress(WorkerLost):
            call = self._workers.one("learner").call("record")
            return self._workers.wait(call, self._workers.timeout("learner"), "the learner's state", may_stop=False)
        return None

    def _store_settings(self) -> None:
        self._folder.describe(Description.of(self._environment, self._plan.settings))

    def _ask(self, method: str, *arguments: Any) -> Any:
        call = self._workers.one("learner").call(method, *arguments)
        seconds = self._workers.start_timeout("learner") if method == "open" else self._workers.timeout("learner")
        return self._workers.wait(call, seconds, "the learner")

    def _gauges(self) -> DriverGauges:
        return DriverGauges(self._evaluations.scores.latest, self._workers.restarts, self._log.episodes_until)
