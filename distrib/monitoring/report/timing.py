"""Where the learner's time went, and which settings would move it."""

from dataclasses import dataclass

from distrib.monitoring.traces import Traces, latest
from distrib.settings import Settings

_LARGE_BATCH = 4096  # rows; by here an update's fixed cost is a small part of it


@dataclass(frozen=True)
class Change:
    assignment: str  # as it would follow --set
    effect: str


@dataclass(frozen=True)
class Timing:
    seconds: dict[str, float]  # by activity
    changes: list[Change]

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def largest(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


@dataclass(frozen=True)
class Staffing:
    """The actors and the device with which the run last started. The settings may leave these to be worked out."""

    actors: int
    envs_per_actor: int
    on_cpu: bool


def timing(traces: Traces, settings: Settings, staffing: Staffing) -> Timing | None:
    changes = {
        "acting": _for_acting(settings, staffing),
        "transfer": _for_transfer(traces, staffing),
        "learning": _for_learning(settings, staffing),
    }
    spent = Timing({activity: latest(traces, f"{activity}_seconds") for activity in changes}, [])
    return Timing(spent.seconds, changes[spent.largest]) if spent.total > 0 else None


def _for_acting(settings: Settings, staffing: Staffing) -> list[Change]:
    changes = [
        Change(f"actors={max(2 * staffing.actors, 2)}", "Steps more environments at once, if CPUs are free."),
        Change(f"replay_ratio={2 * settings.replay_ratio:g}", "Spends the wait on more updates for each step."),
    ]
    if settings.schedule == "ordered" and staffing.actors > 1:
        changes.append(
            Change("schedule=async", "Stops waiting for the slowest actor, and gives up repeatable weights.")
        )
    return changes


def _for_transfer(traces: Traces, staffing: Staffing) -> list[Change]:
    changes = [Change(f"envs_per_actor={2 * staffing.envs_per_actor}", "Moves fewer and larger chunks, with more lag.")]
    if (pool := latest(traces, "pool_rows")) < latest(traces, "replay_rows"):
        effect = "Fits the replay in the pool, so that each page crosses once. Or raise pool_mb."
        changes.insert(0, Change(f"capacity={pool:.0f}", effect))
    return changes


def _for_learning(settings: Settings, staffing: Staffing) -> list[Change]:
    changes = [Change(f"replay_ratio={settings.replay_ratio / 2:g}", "Halves the updates, and may need more steps.")]
    if settings.batch < _LARGE_BATCH:
        changes.append(
            Change(f"batch={2 * settings.batch}", "Trains the same rows in fewer updates, which suits a GPU.")
        )
    if staffing.on_cpu:
        changes.insert(0, Change("device=cuda", "Moves the updates to a GPU."))
    return changes
