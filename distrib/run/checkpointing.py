"""When checkpoints are taken, and how a running learner or shard is brought back from one."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distrib.errors import DistribError, WorkerFailed
from distrib.monitoring.display import Reminder
from distrib.pending import Call, WorkerLost, WorkerSilent, first_ready
from distrib.run.plan import Plan
from distrib.run.signals import Interrupted
from distrib.run.workers import Workers
from distrib.storage import checkpoints
from distrib.storage.checkpoints import Checkpoint, TrainingState
from distrib.storage.run_log import RunLog

_LEAST_REST = 4  # times the last checkpoint's duration, so that a large replay is not being read all the time
_SILENT_SECONDS = 3  # before a slow last checkpoint is announced
_WRITER_TIMEOUTS = 2  # without a new file; the writer may itself be waiting out a shard's timeout


@dataclass
class _Saving:
    call: Call
    state: TrainingState
    started: float
    heard_at: float
    files: int = 0  # that it has written so far


@dataclass
class _Refill:
    """Pages on their way from a checkpoint to new shards, a file for each call."""

    checkpoint: Checkpoint
    shards: list[int]
    calls: deque[Call]
    heard_at: float


class Checkpointing:
    def __init__(self, workers: Workers, plan: Plan, parent: Path, log: RunLog) -> None:
        self._workers = workers
        self._plan = plan
        self._parent = parent
        self._log = log
        self._timeout = max(_WRITER_TIMEOUTS * plan.timeout, workers.start_timeout("archivist"))
        self._saving: _Saving | None = None
        self._refill: _Refill | None = None
        self._unusable: set[Path] = set()
        self._due = time.monotonic() + plan.settings.checkpoint_every

    @property
    def is_due(self) -> bool:
        return self._saving is None and self._refill is None and time.monotonic() >= self._due

    def begin(self, state: TrainingState) -> None:
        """Starts a checkpoint, which is written while training goes on."""
        shards = self._workers.all("shard") if self._plan.settings.save_replay else None
        call = self._workers.one("archivist").call("save", self._parent, state, shards)
        self._saving = _Saving(call, state, time.monotonic(), time.monotonic())

    def poll(self, seconds: float = 0) -> bool:
        """Follows the writer's work, and replaces it if it is lost. Gives True if it has completed a checkpoint."""
        try:
            if self._saving:  # which began before any refill that is under way
                return self._poll_saving(self._saving, seconds)
            if self._refill:
                self._poll_refill(self._refill, seconds)
        except WorkerLost as loss:
            self._saving = None
            self._workers.replace("archivist", 0, loss)
            checkpoints.remove_partial(self._parent)
            if refill := self._refill:
                self.refill(refill.shards)
        return False

    def save_last(self, state: TrainingState) -> None:
        """Waits for the checkpoint of a run that is ending. If the replay cannot be had, the state alone is kept."""
        if not self._plan.settings.save_replay:
            self.save_without_replay(state)
            return
        saved, reminder = False, Reminder(self._log.display, "the replay to be saved")
        with suppress(Interrupted, WorkerFailed):  # the writer is lost, and no other may be started
            self._await_refill(reminder, lambda: None)
            self.begin(state)  # one that was under way is older, so it is never committed
            saved = self.poll(_SILENT_SECONDS)
            if self._saving:
                self._log.display.say("The policy is saved. Saving the replay, so that the run can be resumed.")
            while self._saving:
                saved = self.poll(0.2)
                reminder.tick()
        if not saved:
            self.save_without_replay(state)
            self._log.warn("replay_not_saved", "A worker was lost, so the last checkpoint has no replay.")

    def save_without_replay(self, state: TrainingState) -> None:
        """Takes milliseconds, for when the process may have only seconds left."""
        spec, started = self._plan.actor, time.monotonic()
        partial = checkpoints.write(self._parent, state, spec.network, spec.page_format, None)
        self._commit(partial, state, time.monotonic() - started)

    def latest_state(self) -> TrainingState | None:
        return next((checkpoint.record() for checkpoint in self._usable(Checkpoint.record)), None)

    def refill(self, shards: list[int]) -> None:
        """Starts sending these shards their pages from the newest checkpoint. Each file is verified as it is read."""
        shards = sorted({*shards, *(self._refill.shards if self._refill else ())})
        candidates = (it for it in self._usable(lambda _: None) if it.has_replay and it.folder not in self._unusable)
        self._refill = None
        if checkpoint := next(candidates, None):
            writer, links = self._workers.one("archivist"), self._workers.all("shard")
            calls = deque(writer.call("load", checkpoint, name, links, shards) for name in checkpoint.replay_files)
            self._refill = _Refill(checkpoint, shards, calls, time.monotonic())

    def load_replay(self) -> None:
        """Fills every shard, and waits for that."""
        self.refill(list(range(self._plan.striping.shards)))
        self._await_refill(Reminder(self._log.display, "the replay to be loaded"), self._workers.pause)

    def _await_refill(self, reminder: Reminder, pause: Callable[[], None]) -> None:
        while self._refill:
            pause()
            self.poll(0.2)
            reminder.tick()

    def _poll_saving(self, saving: _Saving, seconds: float) -> bool:
        if first_ready([saving.call], seconds) is None:
            if (files := checkpoints.partial_files(self._parent)) != saving.files:
                saving.files, saving.heard_at = files, time.monotonic()
            self._check_deadline(saving.heard_at, "wrote nothing of a checkpoint")
            return False
        self._saving = None
        if self._refill:
            self._refill.heard_at = time.monotonic()
        if (partial := saving.call.result()) is None:
            self._due = time.monotonic() + 1  # a shard was lost, and by then it has been noticed
            return False
        took = time.monotonic() - saving.started
        self._commit(partial, saving.state, took)
        self._workers.note_success("archivist")
        self._due = time.monotonic() + max(self._plan.settings.checkpoint_every, _LEAST_REST * took)
        return True

    def _poll_refill(self, refill: _Refill, seconds: float) -> None:
        name = refill.checkpoint.folder.name
        while refill.calls and first_ready([refill.calls[0]], seconds) is not None:
            refill.heard_at, seconds = time.monotonic(), 0
            try:
                lost = refill.calls.popleft().result()
            except DistribError as damage:
                self._log.warn("damaged_checkpoint", f"{damage} Its replay is passed over.", checkpoint=name)
                self._unusable.add(refill.checkpoint.folder)
                self.refill([])
                return
            if lost:  # the learner will find that too, and its replacement gets a refill of its own
                self._log.warn("refill_failed", f"Shard {lost[0]} was lost while it was being refilled.")
                self._refill = None
                return
        if refill.calls:
            self._check_deadline(refill.heard_at, "read nothing of a checkpoint")
        else:
            self._log.event("refill", checkpoint=name, shards=refill.shards)
            self._refill = None

    def _check_deadline(self, heard_at: float, what: str) -> None:
        if time.monotonic() - heard_at > self._timeout:
            raise WorkerSilent(f"it {what} in {self._timeout:g} s (see the setting 'timeout')")

    def _usable(self, verify: Callable[[Checkpoint], object]) -> Iterator[Checkpoint]:
        def warn(folder: Path, reason: str) -> None:
            self._log.warn("damaged_checkpoint", reason, checkpoint=folder.name)

        return checkpoints.usable(self._parent, warn, verify)

    def _commit(self, partial: Path, state: TrainingState, took: float) -> None:
        folder = checkpoints.commit(partial)
        self._log.event("checkpoint", steps=state.steps, checkpoint=folder.name, took=round(took, 3))
