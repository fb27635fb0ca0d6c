"""Starting a run, or taking one up again."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distrib.actors.actor import Actor
from distrib.cluster import ray_cluster
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.monitoring.display import Display
from distrib.monitoring.scores import Scores
from distrib.replay.pages import StackBroken
from distrib.run.checkpointing import starting_point
from distrib.run.driver import Driver
from distrib.run.plan import for_slow_steps, make_plan
from distrib.run.signals import Interrupted, deferred_signals
from distrib.settings import Settings, amended
from distrib.storage.folder import Description, RunFolder
from distrib.storage.lines import read_lines
from distrib.storage.run_log import RunLog
from distrib.storage.summary import Summary

_FIXED_FOR_A_RUN = ("hidden", "atoms", "page_steps", "seed", "out")


def start(environment: Environment, settings: Settings, actor_class: type = Actor) -> Summary:
    folder = RunFolder(settings.out) if settings.out else RunFolder.unused(environment.name)
    with folder.claimed(Description.of(environment, settings)):
        return _drive(environment, settings, folder, actor_class)


def resume(folder: RunFolder, changes: Mapping[str, Any], environment: Environment) -> Summary:
    with folder.locked():
        description = folder.description()
        settings = amended(description.settings, changes)
        for name in _FIXED_FOR_A_RUN:
            if getattr(settings, name) != getattr(description.settings, name):
                raise DistribError(f"'{name}' cannot change once a run has started.")
        return _drive(environment.encoded_as(description.spaces), settings, folder, Actor)


def _drive(environment: Environment, settings: Settings, folder: RunFolder, actor_class: type) -> Summary:
    with (
        deferred_signals() as stop,
        Display(settings.steps, settings.quiet) as display,
        suppress(Interrupted),
    ):
        log = RunLog(folder, display)
        record, replay = starting_point(folder.checkpoints, log)
        if record and record.steps > settings.steps:
            raise DistribError(
                f"The run is already at {record.steps:,} steps. --steps is its total, so give at least that."
            )
        with ray_cluster.connected():
            stop.listen()
            resources = ray_cluster.free_resources()
            if environment.timing.is_slow and record is None:
                settings = for_slow_steps(settings, resources)
            while True:
                plan = make_plan(settings, environment.spaces, resources, bool(environment.on_gpu), environment.timing)
                if record and len(record.state.weights) != plan.actor.network.size:
                    raise DistribError(f"{folder.settings} does not describe the network of this run's checkpoints.")
                verb = "Resuming" if record else "Training"
                display.say(f"{verb} {environment.name} in {folder.path} on {socket.gethostname()}")
                try:
                    summary = Driver(environment, plan, folder, log, record, stop.check, actor_class).run(replay)
                    break
                except StackBroken as change:
                    log.warn("notice", f"{change} The run goes on, and stores each image whole.")
                    environment = replace(environment, spaces=environment.spaces.unstacked(), notices=())
                    settings = folder.description().settings  # with whatever `distrib set` has changed
                    record, replay = starting_point(folder.checkpoints, log)
            display.say(closing_words(summary, Scores.in_events(read_lines(folder.events))))
            display.say(f"The results are in {folder.path} on {socket.gethostname()}")
    if stop.signal is not None:  # and the caller's own handler has let it pass
        raise KeyboardInterrupt
    return summary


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
