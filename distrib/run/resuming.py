"""Which checkpoint a run goes on from, and whether it fits the run."""

from pathlib import Path

from distrib.errors import DistribError
from distrib.run.plan import Plan
from distrib.storage import checkpoints
from distrib.storage.checkpoints import Checkpoint, TrainingState
from distrib.storage.folder import RunFolder
from distrib.storage.run_log import RunLog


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


def check_fits(folder: RunFolder, plan: Plan) -> None:
    """Refuses a settings.json whose fixed settings have been edited, since the checkpoints keep the real ones."""
    if newest := next(checkpoints.unverified(folder.checkpoints), None):
        stored = {
            "page_steps": newest.page_format.steps,
            "hidden": newest.network.hidden,
            "atoms": newest.network.atoms,
        }
        for name, value in stored.items():
            if getattr(plan.settings, name) != value:
                raise DistribError(
                    f"'{name}' cannot change once a run has started. Put it back to {value} in {folder.settings}."
                )
        if newest.network != plan.actor.network:
            raise DistribError(f"{folder.settings} does not describe the network of this run's checkpoints.")


def replay_notice(state: TrainingState | None, with_replay: Checkpoint | None) -> str | None:
    if state is None or not state.steps:
        return None
    if with_replay is None:
        return "No checkpoint of this run has a replay, so it goes on with an empty one."
    if (steps := with_replay.manifest["steps"]) < state.steps:
        return f"The checkpoint at step {state.steps:,} has no replay, so the run takes the one of step {steps:,}."
    return None
