"""Starting a run, or taking one up again."""

import errno
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from distrib.actors.actor import Actor
from distrib.cluster import choice
from distrib.cluster.base import CannotTravel, Cluster
from distrib.cluster.connection import connected
from distrib.cluster.in_process import InProcess
from distrib.envs.environment import Environment, Given
from distrib.errors import DistribError, NoCuda
from distrib.learner import devices
from distrib.model.policy import Policy
from distrib.monitoring.display import Display, Reminder, named
from distrib.monitoring.scores import Scores
from distrib.monitoring.tensorboard import check_installed
from distrib.replay.pages import PageFormat, StackBroken
from distrib.run import warm_start
from distrib.run.callback import Callback, Watcher
from distrib.run.defaults import check_policy_head, spaces_as_set, with_defaults
from distrib.run.driver import Driver
from distrib.run.plan import for_instances, for_slow_steps, make_plan
from distrib.run.resuming import check_fits, replay_notice, starting_point
from distrib.run.signals import Interrupted, StopRequest, deferred_signals
from distrib.run.workers import Workers
from distrib.settings import Settings, amended
from distrib.storage.folder import Description, RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.run_log import RunLog
from distrib.storage.summary import Summary

_FIXED_FOR_A_RUN = ("hidden", "atoms", "action_bins", "memory", "page_steps", "seed", "out")
_IN_PROCESS = "{} So the whole run stays in this process, as with --actors 0."


def prepare_for(env: Given, settings: Settings) -> None:
    """Call this before the environment is tried out, which leaves Python idle for seconds if JAX compiles it."""
    stays_here = settings.actors == 0 or isinstance(env, VectorEnv)
    if "jax" in sys.modules and stays_here and settings.device != "cpu":
        devices.import_meanwhile()


def start(
    environment: Environment,
    settings: Settings,
    actor_class: type = Actor,
    callback: Callback | None = None,
    init_from: Policy | None = None,
) -> Summary:
    environment, settings = suited(environment, settings, init_from)
    folder = RunFolder(settings.out) if settings.out else RunFolder.unused(environment.name)
    with begun(folder, environment, settings, init_from) as session:
        session.actor_class = actor_class
        session.watcher = Watcher(callback)
        summary = session.run_alone()
    return session.heard_out(summary)


def resume(
    folder: RunFolder, changes: Mapping[str, Any], environment: Environment, callback: Callback | None = None
) -> Summary:
    with taken_up(folder, changes, environment) as session:
        session.watcher = Watcher(callback)
        return session.heard_out(session.run_alone())


def suited(environment: Environment, settings: Settings, init_from: Policy | None) -> tuple[Environment, Settings]:
    """Makes a new run's environment and settings agree with each other and with a warm start, or refuses them."""
    if init_from:
        environment, settings = warm_start.suited_to(init_from, environment, settings)
    else:
        environment = spaces_as_set(environment, settings)
    return environment, _completed(with_defaults(settings, environment), environment)


def _completed(settings: Settings, environment: Environment) -> Settings:
    if settings.tensorboard:
        check_installed()
    check_policy_head(settings, environment)
    return for_instances(settings, environment)


@contextmanager
def begun(
    folder: RunFolder, environment: Environment, settings: Settings, init_from: Policy | None
) -> Iterator["Session"]:
    """A new run, whose folder is held. It can be resumed from here on."""
    with folder.claimed(Description.of(environment, settings)):
        if init_from:
            warm_start.write_first_checkpoint(init_from, folder, PageFormat.of(environment.spaces, settings.page_steps))
        yield Session(environment, settings, folder)


@contextmanager
def taken_up(folder: RunFolder, changes: Mapping[str, Any], environment: Environment) -> Iterator["Session"]:
    """An earlier run, whose folder is held."""
    with folder.locked():
        description = folder.description()
        settings = amended(description.settings, changes)
        for name in _FIXED_FOR_A_RUN:
            if getattr(settings, name) != getattr(description.settings, name):
                raise DistribError(f"'{name}' cannot change once a run has started.")
        if environment.must_stay_in_process:  # the sizes that the run had are no wish of the user's for an instance
            unasked = {"actors", "envs_per_actor", *["eval_every"] * environment.is_busy_while_training} - set(changes)
            settings = settings.model_copy(update=dict.fromkeys(unasked))
        environment = environment.encoded_as(description.spaces)
        settings = _completed(settings, environment)
        yield Session(environment, settings, folder, is_other_environment=_is_other(environment, description))


def _is_other(environment: Environment, description: Description) -> bool | None:
    """Whether evaluations are played on another environment than before. None if that cannot be told."""
    played, before = environment.for_evaluation, description.eval_origin or description.origin
    if (played.name, played.arguments) != (before.env, before.env_kwargs) or environment.is_busy_while_training:
        return True
    is_named = played.findable and None not in played.arguments.values()  # two functions of a script can have one name
    return False if is_named or played.recipe is not None else None


@contextmanager
def attended(total_steps: int, quiet: bool) -> Iterator[tuple[StopRequest, Display]]:
    """Shows progress, and holds signals back until whatever runs inside has saved itself."""
    with (
        deferred_signals() as stop,
        Display(total_steps, quiet, stop.note_closed_pipe) as display,
        suppress(Interrupted),
    ):
        yield stop, display
    if stop.signal is not None:  # and the caller's own handler has let it pass
        raise KeyboardInterrupt


def unless_unread(summary: Summary | None) -> Summary:
    """After `attended`, only a closed pipe can have kept a run from its end."""
    if summary is None or summary.outcome == "interrupted":
        raise BrokenPipeError(errno.EPIPE, "Nothing reads the run's output any more, so it has saved and stopped")
    return summary


def on_ray(stop: StopRequest, display: Display) -> AbstractContextManager[Cluster]:
    reminder = Reminder(display, "Ray to start")

    def pause() -> None:
        stop.check()
        reminder.tick()

    return connected(pause)


@dataclass
class Session:
    """A run from its plan to its last words. Three things that only show once workers are up make it plan again."""

    environment: Environment
    settings: Settings
    folder: RunFolder
    actor_class: type = Actor
    is_other_environment: bool | None = False
    watcher: Watcher = field(default_factory=Watcher)
    process_lock: threading.Lock = field(default_factory=threading.Lock)  # held while it runs in this process

    def run_alone(self) -> Summary:
        summary = None
        with attended(self.settings.steps, self.settings.quiet) as (stop, display):
            summary = self.run(stop, display, partial(on_ray, stop, display))
            display.say(closing_words(summary, self.scores(), self.environment.spaces.trading))
            display.say(f"The results are in {self.folder.path} on {socket.gethostname()}")
        return unless_unread(summary)

    def run(self, stop: StopRequest, display: Display, ray: Callable[[], AbstractContextManager[Cluster]]) -> Summary:
        log = RunLog(self.folder, display)
        self._find_start(log)
        reason = None if self.settings.actors == 0 else choice.why_not_ray(self.environment)
        if self.settings.actors != 0 and reason is None:
            try:
                with ray() as cluster:
                    return self._run_on(cluster, log, stop)
            except CannotTravel as error:
                reason = str(error)
        if reason:
            self._tell(_IN_PROCESS.format(reason))
        with self.process_lock:
            return self._run_on(InProcess(looks_for_gpu=self.settings.device != "cpu"), log, stop)

    def scores(self) -> Scores:
        return Scores.in_events(read_lines(self.folder.events))

    def heard_out(self, summary: Summary) -> Summary:
        """Raises what the callback raised, now that all is saved."""
        if self.watcher.error:
            raise self.watcher.error
        return summary

    def _run_on(self, cluster: Cluster, log: RunLog, stop: StopRequest) -> Summary:
        resources, is_first_try = cluster.resources(), True
        is_new = self._start is None or not self._start.steps
        if self.environment.timing.is_slow and is_new:
            self.settings = for_slow_steps(self.settings, resources, cluster.in_process)
        while True:
            environment = self.environment
            plan = make_plan(
                self.settings,
                environment.spaces,
                resources,
                stepping=environment.stepping if self.actor_class is Actor else None,
                timing=environment.timing,
                in_process=cluster.in_process,
            )
            check_fits(self.folder, plan)
            if is_first_try:
                verb = "Training" if is_new else "Resuming"
                log.display.say(f"{verb} {environment.name} in {self.folder.path} on {socket.gethostname()}")
            is_first_try = False
            workers = Workers(cluster, environment, plan, log, stop.check, self.actor_class)
            try:
                driver = Driver(cluster, workers, environment, plan, self.folder, log, self.watcher)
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


def closing_words(summary: Summary, scores: Scores, is_market: bool = False) -> str:
    outcome, latest, random_play = summary.outcome.replace("_", " ").capitalize(), scores.latest, scores.random_play
    words = [f"{outcome} at {summary.steps:,} steps, after {summary.seconds:.1f} s."]
    if latest:
        over = f" over {latest.episodes:,} episodes" if latest.episodes and latest.episodes > 1 else ""
        words.append(f"{'Profit on the validation span' if is_market else 'Evaluation return'}: {latest}{over}.")
    if latest and latest.measures:
        words.append(f"Their last infos: {', '.join(named(latest.measures))}.")
    if latest and random_play:
        words.append(f"Random play: {random_play}.")
    if scores.best and scores.best != latest:
        words.append(f"An earlier policy is kept as the best: {scores.best}.")
    if summary.outcome == "finished" and not summary.updates:
        words.append("\nThe policy is untrained: the run ended before its first update. Give it more --steps.")
    elif scores.is_like_random_play:
        words.append("\nThe policy is not clearly better than random play. `distrib report` shows how the run went.")
    return " ".join(words).replace(" \n", "\n")
