"""Evaluating snapshots beside training, and keeping the best policy.

Every evaluation plays fresh seeds. The highest of many noisy means is mostly the luckiest, so the best policy is
the newest that is not clearly below the highest. At the end it plays the final policy's episodes, and stays the best
only if it clearly wins.
"""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from distrib.actors.evaluation import Evaluation, cap_notice, statistics_of
from distrib.actors.evaluator import Request, Result, Thoroughness
from distrib.errors import DistribError
from distrib.model.acting import Head
from distrib.model.policy import Policy, load_policy, save_policy
from distrib.model.snapshot import Snapshot
from distrib.monitoring.display import Reminder
from distrib.monitoring.scores import Score, Scores
from distrib.pending import Call, WorkerLost, WorkerSilent, first_ready
from distrib.run.plan import Plan
from distrib.run.seeds import Stream, integer_seed
from distrib.run.workers import Workers
from distrib.storage.folder import RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.run_log import RunLog

TIME_SHARE = 0.15  # of the run's time so far, that an evaluation may take
PATIENCE = 30  # seconds that the episodes asked for may take in any case
_LEAST_SECONDS = 3  # that the last evaluation may go on for in any case
_SLICE_SECONDS, _SLICES_IN_FLIGHT = 0.5, 2
_SILENT_SECONDS = 3
_MARKET_TIMEOUTS = 10  # a market's validation is played in one slice


@dataclass
class _Trial:
    request: Request
    steps: int
    calls: deque[Call] = field(default_factory=deque)
    heard_at: float = field(default_factory=time.monotonic)
    event: str = "evaluation"


class Evaluations:
    def __init__(self, workers: Workers, plan: Plan, folder: RunFolder, log: RunLog) -> None:
        self.scores = Scores.in_events(read_lines(folder.events))
        self._workers = workers
        self._plan = plan
        self._folder = folder
        self._log = log
        self._timeout = workers.start_timeout("evaluator") * (_MARKET_TIMEOUTS if plan.actor.spaces.trading else 1)
        head = plan.settings.eval_head
        self._heads: tuple[Head, ...] = ("q", "policy") if head == "best" else (head,)
        self._head = self._heads[0]
        self._highest = self.scores.best
        self._trial: _Trial | None = None
        self._latest: Evaluation | None = None
        self._told: set[str] = set()

    def policy(self, snapshot: Snapshot) -> Policy:
        """The snapshot as a policy, with the head that did best in the latest evaluation."""
        return Policy(self._plan.actor.spaces, self._plan.actor.network, snapshot, self._head)

    def take_over(self, snapshot: Snapshot, is_other_environment: bool | None) -> None:
        """Drops the scores from before a resume, if they say nothing of the policies to come.

        Where the environment may or may not be another, the best policy so far competes with a new score.
        """
        is_evaluated = self._plan.settings.eval_episodes > 0
        if not self.scores.best or (is_evaluated and is_other_environment is False):
            return
        self._note("scores_reset")
        self._highest = None
        if is_evaluated and is_other_environment is None:
            with suppress(DistribError):  # a best policy that is gone or damaged does not compete
                request = self._request(snapshot, self._log.steps, None)
                self._begin(replace(request, policy=load_policy(self._folder.best_policy)), self._log.steps, "rematch")
                return
        save_policy(self.policy(snapshot), self._folder.best_policy)

    def offer(self, snapshot: Snapshot, steps: int) -> None:
        """Starts an evaluation, unless the last is still being played. Training never waits for these."""
        if self._trial is None:
            self._begin(replace(self._request(snapshot, steps, None), is_awaited=False), steps)

    def evaluate(self, snapshot: Snapshot, steps: int, thoroughly: bool) -> Evaluation:
        """Waits for this snapshot's evaluation. An evaluation that is under way gets a moment to end first."""
        self._await(_SILENT_SECONDS)
        self._begin(self._request(snapshot, steps, self._thoroughness() if thoroughly else None), steps)
        self._await(_SILENT_SECONDS)
        if self._trial and thoroughly:
            self._log.display.say("Evaluating the final policy.")
        self._await()
        assert self._latest
        return self._latest

    def poll(self, seconds: float = 0) -> None:
        if (trial := self._trial) is None:
            return
        deadline = time.monotonic() + _SLICE_SECONDS / 2
        try:
            while first_ready([trial.calls[0]], seconds) is not None:
                trial.heard_at, seconds = time.monotonic(), 0
                if result := trial.calls.popleft().result():
                    self._trial = None
                    self._workers.note_success("evaluator")
                    self._record(trial, result)
                    return
                self._keep_busy(trial)
                if time.monotonic() > deadline:  # in one process, asking for a slice plays it, and training is waiting
                    return
            if time.monotonic() - trial.heard_at > self._timeout:
                raise WorkerSilent(f"it took no step of an evaluation in {self._timeout:g} s (the setting 'timeout')")
        except WorkerLost as loss:
            self._workers.replace("evaluator", 0, loss)
            self._begin(trial.request, trial.steps, trial.event)

    def _request(self, snapshot: Snapshot, steps: int, thoroughness: Thoroughness | None) -> Request:
        settings = self._plan.settings
        seed = integer_seed(settings.seed, Stream.EVALUATION, steps, thoroughness is not None)
        patience = max(PATIENCE, TIME_SHARE * self._log.seconds)
        return Request(self.policy(snapshot), self._heads, settings.eval_episodes, seed, patience, thoroughness)

    def _thoroughness(self) -> Thoroughness:
        seconds = max(_LEAST_SECONDS, TIME_SHARE * self._log.seconds)
        if self.scores.best:
            with suppress(DistribError):  # a best policy that is gone or damaged is no rival
                return Thoroughness(seconds, load_policy(self._folder.best_policy), self.scores.best.mean)
        return Thoroughness(seconds)

    def _begin(self, request: Request, steps: int, event: str = "evaluation") -> None:
        self._trial = _Trial(
            request, steps, deque([self._workers.one("evaluator").call("begin", request)]), event=event
        )
        self._keep_busy(self._trial)

    def _keep_busy(self, trial: _Trial) -> None:
        while len(trial.calls) <= _SLICES_IN_FLIGHT:
            trial.calls.append(self._workers.one("evaluator").call("advance", _SLICE_SECONDS))

    def _await(self, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        reminder = Reminder(self._log.display, "an evaluation")
        while self._trial and time.monotonic() < deadline:
            self._workers.pause()
            reminder.tick()
            self.poll(0.2)

    def _record(self, trial: _Trial, result: Result) -> None:
        self._head, evaluation, score = result.head, result.evaluation, _score(result.evaluation)
        self._latest = evaluation
        if result.random_play:  # which only a thorough evaluation has, and a market's never
            self._note("random_play", steps=trial.steps, **statistics_of(result.random_play))
        if trial.request.thoroughness and not self._plan.actor.spaces.trading:
            is_best = result.rival is None or not score.is_clearly_below(_score(result.rival))
            self._highest = score if is_best or result.rival is None else _score(result.rival)
        else:
            is_best = self._highest is None or not score.is_clearly_below(self._highest)
            self._highest = max(score, self._highest or score, key=lambda it: it.mean)
        if is_best:
            save_policy(trial.request.policy._with_head(result.head), self._folder.best_policy)
        if result.rival:
            self._note("rematch", steps=trial.steps, best=not is_best, **statistics_of(result.rival))
        self._note(trial.event, steps=trial.steps, head=result.head, best=is_best, **statistics_of(evaluation))
        self._tell_once("cap", cap_notice(evaluation))
        if evaluation.episodes < trial.request.episodes and not self._plan.actor.spaces.trading:
            self._tell_once("patience", _patience_notice(evaluation.episodes, trial.request.episodes))

    def _note(self, kind: str, **details: Any) -> None:
        self._log.event(kind, **details)
        self.scores.add({"event": kind, **details})

    def _tell_once(self, subject: str, notice: str | None) -> None:
        if notice and subject not in self._told:
            self._told.add(subject)
            self._log.display.warn(notice)


def _patience_notice(played: int, asked: int) -> str:
    return f"Episodes take so long that an evaluation played {played:,} of them, and not {asked:,}."


def _score(evaluation: Evaluation) -> Score:
    return Score(evaluation.mean_return, evaluation.standard_error, evaluation.episodes)
