"""When checkpoints are taken, and which one a run goes back to."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from distrib.cluster.ray_links import RayCall, first_ready
from distrib.errors import DistribError
from distrib.pending import WorkerLost
from distrib.run.plan import Plan
from distrib.run.workers import Workers
from distrib.storage import checkpoints
from distrib.storage.checkpoints import Checkpoint, TrainingState
from distrib.storage.run_log import RunLog

_LEAST_REST = 4  # times the last checkpoint's duration, so that a large replay is not being read all the time
_SILENT_SECONDS = 3  # a million Atari frames take about a minute


def starting_point(parent: Path, log: RunLog) -> tuple[TrainingState | None, Checkpoint | None]:
    """The newest sound state, and the newest sound checkpoint that has a replay.

    A damaged checkpoint is named and set aside, never deleted. If all are damaged, nothing is touched.
    """
    checkpoints.remove_partial(parent)
    damaged: dict[Path, str] = {}
    record = with_replay = None
    for checkpoint in checkpoints.usable(parent, damaged.__setitem__):
        record = record or checkpoint.record()
        if checkpoint.has_replay:
            with_replay = checkpoint
            break
    if damaged and record is None:
        raise DistribError("\n".join(["No checkpoint is usable.", *damaged.values()]))
    for folder, reason in damaged.items():
        log.warn("damaged_checkpoint", f"{reason} Using an earlier checkpoint.", checkpoint=folder.name)
        folder.rename(folder.with_suffix(".damaged"))
    return record, with_replay


class Checkpointing:
    def __init__(self, workers: Workers, plan: Plan, parent: Path, log: RunLog) -> None:
        self._workers, self._plan, self._parent, self._log = workers, plan, parent, log
        self._saving: tuple[RayCall, TrainingState, float] | None = None
        self._due = time.monotonic() + plan.settings.checkpoint_every

    @property
    def is_due(self) -> bool:
        return self._saving is None and time.monotonic() >= self._due

    def begin(self, record: TrainingState) -> None:
        """Starts a checkpoint, which is written while training goes on."""
        call = self._workers.one("archivist").call("save", self._parent, record, self._workers.all("shard"))
        self._saving = call, record, time.monotonic()

    def poll(self, seconds: float = 0) -> bool:
        """Whether a checkpoint has just been completed."""
        if self._saving is None or first_ready([self._saving[0]], seconds) is None:
            return False
        (call, record, started), self._saving = self._saving, None
        try:
            partial = call.result()
        except WorkerLost as loss:
            self._workers.replace("archivist", 0, loss)
            checkpoints.remove_partial(self._parent)
            return False
        if partial is None:
            self._due = time.monotonic() + 1  # by then the lost shard has been noticed
            return False
        took = time.monotonic() - started
        self._commit(partial, record, took)
        self._due = time.monotonic() + max(self._plan.settings.checkpoint_every, _LEAST_REST * took)
        return True

    def save_last(self, record: TrainingState) -> None:
        """Waits for the checkpoint of a run that is ending. If a worker is lost just now, the state alone is kept."""
        self.begin(record)  # one that was under way is older, so it is never committed
        saved = self.poll(_SILENT_SECONDS)
        if self._saving:
            self._log.display.say("The policy is saved. Saving the replay, so that the run can be resumed.")
        while self._saving:
            saved = self.poll(0.2)
        if not saved:
            self.save_without_replay(record)

    def save_without_replay(self, record: TrainingState) -> None:
        """Takes milliseconds, for when the process may have only seconds left."""
        spec, started = self._plan.actor, time.monotonic()
        partial = checkpoints.write(self._parent, record, spec.network, spec.page_format, None)
        self._commit(partial, record, time.monotonic() - started)

    def latest_record(self) -> TrainingState | None:
        return next((checkpoint.record() for checkpoint in self._usable(Checkpoint.record)), None)

    def load_replay(self, checkpoint: Checkpoint, only: list[int] | None = None) -> RayCall:
        return self._workers.one("archivist").call("load", checkpoint, self._workers.all("shard"), only)

    def latest_with_replay(self) -> Checkpoint | None:
        return next((checkpoint for checkpoint in self._usable(lambda _: None) if checkpoint.has_replay), None)

    def _usable(self, verify: Callable[[Checkpoint], object]) -> Iterator[Checkpoint]:
        def warn(folder: Path, reason: str) -> None:
            self._log.warn("damaged_checkpoint", reason, checkpoint=folder.name)

        return checkpoints.usable(self._parent, warn, verify)

    def _commit(self, partial: Path, record: TrainingState, took: float) -> None:
        folder = checkpoints.commit(partial)
        self._log.event("checkpoint", steps=record.steps, checkpoint=folder.name, took=round(took, 3))
