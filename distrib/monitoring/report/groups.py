"""Sorting runs into groups that differ only in their seed, and finding what sets the groups apart."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from distrib.envs.environment import spaces_agree
from distrib.errors import DistribError
from distrib.monitoring.report.record import NOT_STORED, Record
from distrib.monitoring.scores import Score
from distrib.settings import Settings

# These say where a run is kept and how it is watched, and not what it learns.
_INCIDENTAL = {
    "seed",
    "out",
    "quiet",
    "tensorboard",
    "metrics_port",
    "metrics_host",
    "discovery_dir",
    "checkpoint_every",
    "timeout",
    "max_restarts",
}


@dataclass(frozen=True)
class OverSeeds:
    """One figure of each seed that has it."""

    values: Sequence[float]

    @staticmethod
    def of(values: Iterable[float | None]) -> "OverSeeds | None":
        given = [value for value in values if value is not None]
        return OverSeeds(given) if given else None

    @property
    def mean(self) -> float:
        return Score.of_sample(self.values).mean

    @property
    def interval(self) -> tuple[float, float] | None:
        return Score.of_sample(self.values).interval()


@dataclass(frozen=True, eq=False)
class Group:
    runs: Sequence[Record]  # no two have the same seed

    @property
    def choices(self) -> dict[str, str]:
        return choices_of(self.runs[0])

    @property
    def final_return(self) -> OverSeeds | None:
        return OverSeeds.of(run.scores.latest.mean for run in self.runs if run.scores.latest)

    @property
    def best_return(self) -> OverSeeds | None:
        return OverSeeds.of(run.scores.best.mean for run in self.runs if run.scores.best)

    @property
    def ranked(self) -> list[Record]:
        """The runs that have been evaluated, from the highest final return to the lowest."""
        returns = {run: run.scores.latest.mean for run in self.runs if run.scores.latest}
        return sorted(returns, key=returns.__getitem__, reverse=True)


def choices_of(run: Record) -> dict[str, str]:
    """All that the user chose for a run and that bears on its results, but for the seed."""
    settings = run.settings.model_dump(mode="json", exclude_none=True, exclude=_INCIDENTAL)
    return run.task | {name: str(it) for name, it in settings.items()}


def grouped(folders: Sequence[Sequence[Record]]) -> list[Group]:
    """Groups the runs of some folders, each of which is one run or holds seeds. The highest final return comes first.

    A seed that comes again starts another group: a repeat is no independent sample, and would narrow the interval.
    """
    groups: list[list[Record]] = []
    for folder in folders:
        alike: dict[frozenset[tuple[str, str]], list[Record]] = {}
        for run in folder:
            alike.setdefault(frozenset(choices_of(run).items()), []).append(run)
        for runs in alike.values():
            if home := next((group for group in groups if _belong_together(group, runs)), None):
                home += runs
            else:
                groups.append(runs)
    found = [Group(sorted(runs, key=lambda run: run.settings.seed)) for runs in groups]
    return sorted(found, key=lambda group: -score.mean if (score := group.final_return) else float("inf"))


def _belong_together(some: Sequence[Record], others: Sequence[Record]) -> bool:
    seeds = {run.settings.seed for run in some}
    return choices_of(some[0]) == choices_of(others[0]) and seeds.isdisjoint(run.settings.seed for run in others)


def differences(choices: Sequence[dict[str, str]]) -> list[str]:
    """The names under which these do not all hold the same. The environments' come first."""
    names = dict.fromkeys(name for some in choices for name in some)
    differing = [name for name in names if len({some.get(name) for some in choices}) > 1]
    return sorted(differing, key=lambda name: name in Settings.model_fields)


def check_comparable(runs: Sequence[Record]) -> None:
    """Refuses runs on different tasks. Where a run could not store a name, only its spaces can tell."""
    for one, other in combinations(runs, 2):
        problem = None
        if _is_named(one) and _is_named(other) and _task_name(one) != _task_name(other):
            problem = f"{one.path} is of {one.origin.env}, and {other.path} of {other.origin.env}"
        elif one is runs[0] and not spaces_agree(one.spaces, other.spaces):
            problem = f"{one.path} has {one.spaces.outline}, and {other.path} has {other.spaces.outline}"
        if problem:
            raise DistribError(f"Runs on different tasks cannot be compared: {problem}. Report on each by itself.")


def is_fully_described(run: Record) -> bool:
    """Whether two runs with this one's description must have had the same environments."""
    is_evaluation_named = run.eval_origin is None or run.eval_origin.findable
    return _is_named(run) and is_evaluation_named and NOT_STORED not in choices_of(run).values()


def _is_named(run: Record) -> bool:
    return run.origin.findable or run.recipe is not None


def _task_name(run: Record) -> str:
    """An id is the same task whether or not the module that registers it was given too."""
    return re.sub(r"^.*:(?=.*-v\d+$)", "", run.origin.env)
