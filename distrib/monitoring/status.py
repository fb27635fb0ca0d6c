"""One reading of a run, as the gauges, the display and metrics.jsonl all show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from distrib import isv
from distrib.monitoring.scores import Score


def _counter(help: str) -> Any:
    return field(default=0, metadata={"kind": "counter", "help": help})


def _gauge(help: str, default: float | None = 0) -> Any:
    return field(default=default, metadata={"kind": "gauge", "help": help})


@dataclass(frozen=True)
class Status:
    isv: isv.Isv
    steps: int = _counter("Environment steps that the learner has taken in")
    updates: int = _counter("Updates of the network")
    episodes: int = _counter("Episodes that actors have finished")
    skipped_rows: int = _counter("Rows left out for a number that is not finite")
    skipped_updates: int = _counter("Updates left out for a gradient that is not finite")
    acting_seconds: float = _counter("Time that the learner has waited for actors")
    transfer_seconds: float = _counter("Time that the learner has spent moving pages and snapshots")
    learning_seconds: float = _counter("Time that the learner has spent on updates, or waiting for the device")
    steps_per_second: float = _gauge("Environment steps taken in a second, lately")
    updates_per_second: float = _gauge("Updates in a second, lately")
    episode_return: float | None = _gauge("Mean return of about the last 100 training episodes", None)
    episode_standard_error: float | None = _gauge("Standard error of those training episodes' mean return", None)
    mean_episode_length: float | None = _gauge("Mean steps of about the last 100 training episodes", None)
    eval_return: float | None = _gauge("Mean return of the latest evaluation", None)
    eval_standard_error: float | None = _gauge("Standard error of the latest evaluation's mean return", None)
    replay_rows: int = _gauge("Rows in the replay store")
    replay_fill_ratio: float = _gauge("Share of the replay store that is filled")
    pool_rows: int = _gauge("Rows in the learner's pool")
    lag_rows: int = _gauge("Rows that have been asked of actors and not yet taken")
    measures: Mapping[str, float] = field(default_factory=dict)  # the user's own: means of the last training episodes
    eval_measures: Mapping[str, float] = field(default_factory=dict)

    def with_evaluation(self, score: Score | None) -> Self:
        if score is None:
            return self
        return replace(
            self, eval_return=score.mean, eval_standard_error=score.standard_error, eval_measures=score.measures
        )
