"""One task, variant and seed, trained and measured."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import ray

from benchmarks.in_process import InProcessRun
from benchmarks.learning.peers import Peer
from benchmarks.learning.suite import PEERS, TASKS, settings_of
from distrib import Policy, isv, load_policy
from distrib.actors.evaluation import Evaluation
from distrib.actors.evaluator import MOST_COPIES, Evaluator
from distrib.cluster.base import Resources
from distrib.envs.batch import Batch, Step
from distrib.envs.environment import Environment, find
from distrib.run import session
from distrib.run.plan import make_plan
from distrib.settings import checked
from distrib.storage.folder import RunFolder
from distrib.storage.lines import read_lines

FINAL_EPISODES, _FINAL_PARTS = 100, 10
_MARKS, _EPISODES_AT_A_MARK = 10, 5
_STEPS_FOR_AN_ACTOR = 2_000_000  # so that a long run has about as many environments as on a large host


@dataclass(frozen=True)
class Trial:
    task: str
    variant: str
    seed: int
    steps: int


@dataclass(frozen=True)
class Result(Trial):
    """Returns are in the task's own units."""

    final: float  # of the last policy, greedy
    curve: list[float]  # greedy, at even intervals
    training: float | None  # the actors' last hundred episodes or so
    seconds: float
    controls: list[dict[str, float]]  # every knob, bound and signal, at even intervals

    @property
    def judged(self) -> float:
        """The return that the task's target is for."""
        task = TASKS[self.task]
        if not task.by_training:
            return self.final
        return task.floor if self.training is None else self.training

    @property
    def has_reached_target(self) -> bool:
        return self.judged >= TASKS[self.task].target


def in_process(trial: Trial, resources: Resources) -> Result:
    """On one core, so that many run side by side."""
    if trial.variant in PEERS:
        return _by_a_peer(trial)
    started, (plain, scaled, factor, given) = time.perf_counter(), _prepared(trial)
    scaled, settings = session.suited(
        scaled, checked({"actors": -(-trial.steps // _STEPS_FOR_AN_ACTOR), **given}), None
    )
    plain = plain.encoded_as(scaled.spaces)
    run = InProcessRun(scaled, make_plan(settings, scaled.spaces, resources))
    evaluator, curve, marks = Evaluator(plain, _EPISODES_AT_A_MARK), [], []
    for steps in _marks(trial):
        curve.append(evaluator.evaluate(run.advance(steps).policy, _EPISODES_AT_A_MARK, _curve_seed(trial)).mean_return)
        marks.append(isv.named(run.report.snapshot.isv))
    seconds, training = time.perf_counter() - started, run.report.status.episode_return
    final = Evaluator(plain, MOST_COPIES).evaluate(run.policy, FINAL_EPISODES, _final_seed(trial)).mean_return
    return _result(trial, marks, final, curve, training and training / factor, seconds)


def whole(trial: Trial) -> Result:
    """As `distrib train` does it, with the cluster to itself."""
    if trial.variant in PEERS:
        return _by_a_peer(trial)
    started, (plain, scaled, factor, given) = time.perf_counter(), _prepared(trial)
    with tempfile.TemporaryDirectory() as out:
        folder = RunFolder(Path(out))
        marked = {"eval_episodes": _EPISODES_AT_A_MARK, "eval_every": trial.steps // _MARKS}
        session.start(scaled, checked({"out": out, "quiet": True, **marked, **given}))
        evaluations = [line for line in read_lines(folder.events) if line["event"] == "evaluation"]
        lines, policy = list(read_lines(folder.metrics)), load_policy(folder.final_policy)
    seconds, training = time.perf_counter() - started, lines[-1]["episode_return"]
    marks = [next(line["isv"] for line in lines if line["steps"] >= steps) for steps in _marks(trial)]
    # A run passes over an evaluation while the last is still being played.
    known = np.transpose([(line["steps"], line["mean_return"] / factor) for line in evaluations])
    curve = np.interp(_marks(trial), *known).tolist()
    episodes = FINAL_EPISODES // _FINAL_PARTS
    seeds = range(_final_seed(trial), _final_seed(trial) + FINAL_EPISODES, episodes)
    played = ray.get([_evaluate.remote(plain, policy, episodes, seed) for seed in seeds])
    final = float(np.mean([part.mean_return for part in played]))
    return _result(trial, marks, final, curve, training and training / factor, seconds)


def _by_a_peer(trial: Trial) -> Result:
    started, peer = time.perf_counter(), Peer(trial.variant, TASKS[trial.task], trial.seed)
    curve = peer.train(_marks(trial), _EPISODES_AT_A_MARK, _curve_seed(trial))
    seconds = time.perf_counter() - started
    final = peer.greedy_return(FINAL_EPISODES, _final_seed(trial))
    return _result(trial, [], final, curve, peer.training_return, seconds)


@ray.remote
def _evaluate(environment: Environment, policy: Policy, episodes: int, seed: int) -> Evaluation:
    return Evaluator(environment.encoded_as(policy._spaces), episodes).evaluate(policy, episodes, seed)


class _Rewarded:
    """A batch of environments whose rewards are multiplied."""

    def __init__(self, batch: Batch, factor: float) -> None:
        self._batch, self._factor = batch, factor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def step(self, *arguments: Any) -> Step:
        step = self._batch.step(*arguments)
        return replace(step, rewards=step.rewards * self._factor)


def _marks(trial: Trial) -> list[int]:
    return [trial.steps * mark // _MARKS for mark in range(1, _MARKS + 1)]


def _curve_seed(trial: Trial) -> int:
    return 10**6 + trial.seed


def _final_seed(trial: Trial) -> int:
    return 2 * 10**6 + trial.seed * FINAL_EPISODES


def _prepared(trial: Trial) -> tuple[Environment, Environment, float, dict[str, Any]]:
    task = TASKS[trial.task]
    given = {"steps": trial.steps, "seed": trial.seed, "memory": task.memory, **settings_of(trial.variant)}
    plain, factor = find(task.env), float(given.pop("rewards", 1))
    scaled = plain if factor == 1 else replace(plain, make=lambda count: _Rewarded(plain.make(count), factor))
    return plain, scaled, factor, given


def _result(
    trial: Trial,
    marks: list[dict[str, float]],
    final: float,
    curve: list[float],
    training: float | None,
    seconds: float,
) -> Result:
    names = [slot.name for slot in isv.SLOTS if slot.role in ("knob", "bound", "signal")]
    controls = [{name: mark[name] for name in names} for mark in marks]
    return Result(
        **vars(trial), final=final, curve=curve, training=training, seconds=round(seconds, 1), controls=controls
    )
