"""The driver's loop. It moves no experience: it paces the learner, replaces what fails, and writes the run folder."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.files import write_json
from distrib.model.policy import save_policy
from distrib.model.snapshot import Snapshot
from distrib.monitoring.discovery import Advertisement
from distrib.pending import WorkerLost
from distrib.replay.pages import StackBroken
from distrib.run import requests
from distrib.run.checkpoints import Checkpoint, Record, remove_partial
from distrib.run.crew import Crew, Role, failure, title
from distrib.run.folder import Description, RunFolder, read_lines
from distrib.run.journal import Journal
from distrib.run.judge import Judge
from distrib.run.keeper import Keeper
from distrib.run.learner_actor import Greeting, Outside, Report
from distrib.run.links import RayCall, WorkerRaised, first_ready
from distrib.run.plan import Plan
from distrib.run.signals import Interrupted
from distrib.run.summary import Outcome, Summary

_SLICE_SECONDS = 0.4  # the learner reports this often
_EVALUATIONS = 20


class Driver:
    def __init__(
        self,
        environment: Environment,
        plan: Plan,
        folder: RunFolder,
        journal: Journal,
        start: Record | None,
        pause: Callable[[], None],
        actor_class: type,
    ) -> None:
        """`pause` is called between steps of the work, and raises `Interrupted` to stop the run."""
        self._plan, self._folder, self._journal, self._start, self._pause = (
            plan,
            folder,
            journal,
            start,
            pause,
        )
        self._environment = environment
        self._crew = Crew(environment, plan, start.steps if start else 0, pause, self._note_restart, actor_class)
        self._judge = Judge(self._crew, plan, folder, journal, pause)
        self._keeper = Keeper(self._crew, plan, folder.checkpoints, journal)
        self._advertisement = Advertisement(plan.settings.discovery_dir, folder.path)
        self._device = ""
        for line in read_lines(folder.events):
            if line.get("event") == "restart":
                self._crew.restarts[line["role"]] += 1

    def run(self, replay: Checkpoint | None) -> Summary:
        try:
            self._begin(replay)
            try:
                return self._end(self._train())
            except Interrupted:
                return self._end("interrupted")
            except StackBroken:
                self._keeper.save_last(self._ask("record"))
                raise
            except DistribError:
                with suppress(DistribError):  # the first cause is the one to show
                    self._end("failed")
                raise
        finally:
            self._advertisement.withdraw()
            self._tell_of_closing(self._crew.dismiss())
            remove_partial(self._folder.checkpoints)

    def _begin(self, replay: Checkpoint | None) -> None:
        crew, plan = self._crew, self._plan
        crew.start()
        opening = crew.one("learner").call("open", plan, self._folder.path.name, self._start)
        role: Role = "learner"
        index = 0
        try:
            for role in ("actor", "shard", "learner"):
                for index in range(len(crew.all(role))):
                    if opening.ready():
                        with suppress(WorkerLost):
                            opening.result()  # a refusal need not wait for the others
                    crew.await_start(role, [index])
            greeting = opening.result()
            if replay:
                role = "archivist"
                self._await(self._keeper.load_replay(replay))
            role = "learner"
            self._connect(greeting)
        except WorkerLost as loss:
            raise failure(role, index, loss) from None
        self._store_settings()  # only now, so that a refused resume changes nothing
        self._folder.summary.unlink(missing_ok=True)
        self._journal.event(
            "start",
            device=greeting.device_name,
            actors=plan.actors,
            envs_per_actor=plan.actor.envs,
            shards=plan.striping.shards,
        )
        self._journal.display.say(
            f"Learning with {greeting.device_name}. Actors: {plan.actors}{' on the GPU' * plan.gpu_actors}, "
            f"with {plan.actor.envs} environments each. "
            f"Shards: {plan.striping.shards}. Metrics: http://{greeting.metrics_address}/metrics"
        )
        if plan.timing.is_slow:
            left = (plan.settings.steps - self._journal.steps) * plan.timing.mean_step / plan.actors
            self._journal.display.say(
                f"A step takes {plan.timing.mean_step:.3g} s, so training will take about "
                f"{timedelta(seconds=round(left))}. More --actors would shorten that."
            )
        for notice in filter(None, (greeting.notice, *self._environment.notices)):
            self._journal.warn("notice", notice)
        if not plan.settings.eval_episodes:
            self._judge.forget()

    def _connect(self, greeting: Greeting) -> None:
        learner = self._crew.one("learner")
        self._await(learner.call("connect", self._crew.all("actor"), self._crew.all("shard")))
        self._device, self._metrics_address = greeting.device, greeting.metrics_address
        self._report: Report = learner.call("advance", 0, 0, self._outside()).result()
        self._journal.steps = self._report.status.steps
        try:
            self._advertisement.point_to(greeting.metrics_address)
        except DistribError as error:
            self._journal.display.warn(f"Prometheus will not find this run by itself. {error}")

    def _train(self) -> Outcome:
        settings = self._plan.settings
        every = max(1, settings.steps // _EVALUATIONS) if settings.eval_every is None else settings.eval_every
        every = every or settings.steps
        while True:
            self._pause()
            mark = min((self._report.status.steps // every + 1) * every, settings.steps)
            try:
                report = self._report = self._ask("advance", mark, _SLICE_SECONDS, self._outside())
                steps = report.status.steps
                self._journal.status(report.status, always=steps >= mark)
                self._judge.poll()
                self._keeper.poll()
                if steps >= mark and (outcome := self._evaluate(report.snapshot, steps)):
                    return outcome
                self._mend(report)
                self._take_requests()
                if self._keeper.is_due:
                    self._keeper.begin(self._ask("record"))
            except WorkerLost as loss:
                self._restart_learner(loss)

    def _evaluate(self, snapshot: Snapshot, steps: int) -> Outcome | None:
        """Gives how the run ends, if it ends here. A target must be met twice, the second time thoroughly."""
        settings, judge = self._plan.settings, self._judge
        target = settings.stop_at
        if steps >= settings.steps:
            self._tell_of_closing(self._crew.retire("actor"))  # which frees their licences for the evaluator
            result = judge.evaluate(snapshot, steps, thoroughly=True) if settings.eval_episodes else None
            return "reached_target" if target is not None and result is not None and result >= target else "finished"
        if target is not None:
            is_met = all(judge.evaluate(snapshot, steps, thoroughly) >= target for thoroughly in (False, True))
            return "reached_target" if is_met else None
        if settings.eval_episodes:
            judge.offer(snapshot, steps)
        return None

    def _tell_of_closing(self, problems: list[str]) -> None:
        if problems:
            self._journal.display.warn(f"An environment could not be closed:\n{problems[0]}")

    def _mend(self, report: Report) -> None:
        for shard, reason in report.lost_shards.items():
            self._ask("seat_shard", shard, self._crew.replace("shard", shard, WorkerLost(reason)))
            if checkpoint := self._keeper.latest_with_replay():
                self._keeper.load_replay(checkpoint, [shard])  # for its pages that are not in the pool
        for actor, loss in report.lost_actors.items():
            if isinstance(loss, WorkerRaised) and report.status.steps == 0:
                raise failure("actor", actor, loss)
            self._ask("seat_actor", actor, self._crew.replace("actor", actor, loss))

    def _restart_learner(self, loss: WorkerLost) -> None:
        while True:
            learner = self._crew.replace("learner", 0, loss)
            try:
                self._connect(
                    learner.call("open", self._plan, self._folder.path.name, self._keeper.latest_record()).result()
                )
            except WorkerLost as again:
                loss = again
            else:
                self._journal.display.warn(
                    f"The learner goes on from step {self._journal.steps:,}. Metrics: http://{self._metrics_address}/metrics"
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
            self._journal.event("set", changes={name: getattr(settings, name) for name in changes})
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
                self._keeper.save_without_replay(record)
        save_policy(self._judge.policy(snapshot), self._folder.final_policy)
        scores = self._judge.scores
        if scores.best is None or not self._folder.best_policy.exists():
            save_policy(self._judge.policy(snapshot), self._folder.best_policy)
        self._journal.status(status.with_evaluation(scores.latest), always=True)
        self._journal.display.close()
        summary = Summary(
            run=self._folder.path,
            env=self._environment.name,
            outcome=outcome,
            steps=status.steps,
            updates=status.updates,
            seconds=round(self._journal.seconds, 3),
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
            restarts=sum(self._crew.restarts.values()),
        )
        write_json(self._folder.summary, {**asdict(summary), "run": str(summary.run)})
        self._journal.event("end", outcome=outcome)
        if record:
            with suppress(Interrupted):  # the archivist is gone, and a stopping run starts no other
                self._keeper.save_last(record)
        return summary

    def _store_settings(self) -> None:
        self._folder.describe(Description.of(self._environment, self._plan.settings))

    def _ask(self, method: str, *arguments: Any) -> Any:
        return self._crew.one("learner").call(method, *arguments).result()

    def _await(self, call: RayCall) -> None:
        """For work whose time grows with the replay, and so has no timeout."""
        while first_ready([call], 0.2) is None:
            self._pause()
        call.result()

    def _outside(self) -> Outside:
        return Outside(self._judge.scores.latest, self._crew.restarts)

    def _note_restart(self, role: Role, index: int, cause: str) -> None:
        message = f"{title(role, index)} is being replaced: {cause.strip().splitlines()[-1]}"
        self._journal.warn("restart", message, role=role, index=index, cause=cause)
