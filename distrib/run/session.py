"""Starting a run, or taking one up again."""

import errno
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distrib.actors.actor import Actor
from distrib.cluster import choice
from distrib.cluster.base import CannotTravel, Cluster
from distrib.cluster.connection import connected
from distrib.cluster.in_process import InProcess
from distrib.envs.environment import Environment
from distrib.errors import DistribError, NoCuda
from distrib.monitoring.display import Display, Reminder
from distrib.monitoring.scores import Scores
from distrib.replay.pages import StackBroken
from distrib.run.driver import Driver
from distrib.run.plan import for_slow_steps, make_plan
from distrib.run.resuming import check_fits, replay_notice, starting_point
from distrib.run.signals import Interrupted, StopRequest, deferred_signals
from distrib.run.workers import Workers
from distrib.settings import Settings, amended
from distrib.storage.folder import Description, RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.run_log import RunLog
from distrib.storage.summary import Summary

_FIXED_FOR_A_RUN = ("hidden", "atoms", "page_steps", "seed", "out")
_IN_PROCESS = "{} So the whole run stays in this process, as with --actors 0."


def start(environment: Environment, settings: Settings, actor_class: type = Actor) -> Summary:
    folder = RunFolder(settings.out) if settings.out else RunFolder.unused(environment.name)
    with folder.claimed(Description.of(environment, settings)):
        return _Session(environment, settings, folder, actor_class).run()


def resume(folder: RunFolder, changes: Mapping[str, Any], environment: Environment) -> Summary:
    with folder.locked():
        description = folder.description()
        settings = amended(description.settings, changes)
        for name in _FIXED_FOR_A_RUN:
            if getattr(settings, name) != getattr(description.settings, name):
                raise DistribError(f"'{name}' cannot change once a run has started.")
        is_other: bool | None = environment.name != description.env
        if not is_other and not environment.findable and environment.recipe is None:
            is_other = None  # two functions of a script can have one name
        return _Session(environment.encoded_as(description.spaces), settings, folder, Actor, is_other).run()


@dataclass
class _Session:
    """A run from its plan to its last words. Three things that only show once workers are up make it plan again."""

    environment: Environment
    settings: Settings
    folder: RunFolder
    actor_class: type
    is_other_environment: bool | None = False

    def run(self) -> Summary:
        summary = None
        with (
            deferred_signals() as stop,
            Display(self.settings.steps, self.settings.quiet, stop.note_closed_pipe) as display,
            suppress(Interrupted),
        ):
            summary = self._run_somewhere(RunLog(self.folder, display), stop)
            display.say(closing_words(summary, Scores.in_events(read_lines(self.folder.events))))
            display.say(f"The results are in {self.folder.path} on {socket.gethostname()}")
        if stop.signal is not None:  # and the caller's own handler has let it pass
            raise KeyboardInterrupt
        if summary is None or summary.outcome == "interrupted":
            raise BrokenPipeError(errno.EPIPE, "Nothing reads the run's output any more, so it has saved and stopped")
        return summary

    def _run_somewhere(self, log: RunLog, stop: StopRequest) -> Summary:
        self._find_start(log)
        reason = None if self.settings.actors == 0 else choice.why_not_ray(self.environment)
        if self.settings.actors != 0 and reason is None:
            reminder = Reminder(log.display, "Ray to start")

            def pause() -> None:
                stop.check()
                reminder.tick()

            try:
                with connected(pause) as cluster:
                    return self._run_on(cluster, log, stop)
            except CannotTravel as error:
                reason = str(error)
        if reason:
            self._tell(_IN_PROCESS.format(reason))
        return self._run_on(InProcess(looks_for_gpu=self.settings.device != "cpu"), log, stop)

    def _run_on(self, cluster: Cluster, log: RunLog, stop: StopRequest) -> Summary:
        resources, is_first_try = cluster.resources(), True
        if self.environment.timing.is_slow and self._start is None:
            self.settings = for_slow_steps(self.settings, resources, cluster.in_process)
        while True:
            environment = self.environment
            plan = make_plan(
                self.settings,
                environment.spaces,
                resources,
                can_act_on_gpu=bool(environment.on_gpu),
                timing=environment.timing,
                in_process=cluster.in_process,
            )
            check_fits(self.folder, plan)
            if is_first_try:
                verb = "Resuming" if self._start else "Training"
                log.display.say(f"{verb} {environment.name} in {self.folder.path} on {socket.gethostname()}")
            is_first_try = False
            workers = Workers(cluster, environment, plan, log, stop.check, self.actor_class)
            try:
                driver = Driver(cluster, workers, environment, plan, self.folder, log)
                return driver.run(self._start, self.is_other_environment)
            except NoCuda as error:
                if self.settings.device == "cuda":
                    raise
                resources = replace(resources, gpus=0)
                self._tell(f"There is a GPU, but this run uses the CPU. {error}")
            except StackBroken as change:
                self.environment = replace(environment, spaces=environment.spaces.unstacked(), notices=())
                self.settings = self.folder.description().settings  # with whatever `distrib set` has changed
                self.is_other_environment = False
                self._find_start(log)
                self._tell(f"{change} The run goes on, and stores each image whole.")

    def _find_start(self, log: RunLog) -> None:
        self._start, with_replay = starting_point(self.folder.checkpoints, log)
        if self._start and self._start.steps > self.settings.steps:
            raise DistribError(
                f"The run is already at {self._start.steps:,} steps. --steps is its total, so give at least that."
            )
        if notice := replay_notice(self._start, with_replay):
            self._tell(notice)

    def _tell(self, notice: str) -> None:
        """It is shown and logged once the run has started, so that a refused run leaves nothing behind."""
        self.environment = replace(self.environment, notices=(*self.environment.notices, notice))


def closing_words(summary: Summary, scores: Scores) -> str:
    outcome, latest, random_play = summary.outcome.replace("_", " ").capitalize(), scores.latest, scores.random_play
    words = [f"{outcome} at {summary.steps:,} steps, after {summary.seconds:.1f} s."]
    if latest:
        over = f" over {latest.episodes:,} episodes" if latest.episodes and latest.episodes > 1 else ""
        words.append(f"Evaluation return: {latest}{over}.")
    if latest and random_play:
        words.append(f"Random play: {random_play}.")
    if scores.best and scores.best != latest:
        words.append(f"An earlier policy is kept as the best: {scores.best}.")
    if summary.outcome == "finished" and not summary.updates:
        words.append("\nThe policy is untrained: the run ended before its first update. Give it more --steps.")
    elif scores.best and random_play and not random_play.is_clearly_below(scores.best, errors=2):
        words.append("\nThe policy is not clearly better than random play. `distrib report` shows how the run went.")
    return " ".join(words).replace(" \n", "\n")
