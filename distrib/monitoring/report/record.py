"""What the pages know of one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from distrib.envs.origin import Origin
from distrib.model.spaces import Spaces
from distrib.monitoring.scores import Scores
from distrib.monitoring.traces import Traces, evaluation_traces
from distrib.settings import Settings

Event = Mapping[str, Any]

NOT_STORED = "(not stored)"


@dataclass(frozen=True, eq=False)
class Record:
    path: Path
    state: str
    origin: Origin
    eval_origin: Origin | None  # of a separate environment for evaluations
    recipe: Mapping[str, Any] | None  # of an environment that distrib itself has made, such as a market
    spaces: Spaces
    settings: Settings
    metrics: Traces
    events: Sequence[Event]

    @cached_property
    def evaluations(self) -> Traces:
        return evaluation_traces(self.events)

    @cached_property
    def scores(self) -> Scores:
        return Scores.in_events(self.events)

    @property
    def training_task(self) -> dict[str, str]:
        """The environment's name and arguments, each under the words by which a page calls it."""
        return _described(self.origin, "env") | dict(_single_values(self.recipe or {}))

    @property
    def evaluation_task(self) -> dict[str, str]:
        """The same of the environment for evaluations, if that is another."""
        return _described(self.eval_origin, "eval_env") if self.eval_origin else {}

    @property
    def task(self) -> dict[str, str]:
        """Both of those, and the weights that the run began with, if they were another policy's."""
        start = next((event for event in self.events if event["event"] == "warm_start"), None)
        warm_start = {"init_from": f"weights {str(start.get('weights_sha256'))[:12]}"} if start else {}
        return self.training_task | self.evaluation_task | warm_start


def _described(origin: Origin, keyword: str) -> dict[str, str]:
    arguments = {f"{keyword}_kwargs.{key}": text or NOT_STORED for key, text in origin.env_kwargs.items()}
    return {keyword: origin.env, **arguments}


def _single_values(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _single_values(value, f"{prefix}{key}.")
        elif value is not None and not isinstance(value, list):
            yield f"{prefix}{key}", str(value)
