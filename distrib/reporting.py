"""Reading run folders, live or not, for their history, their reports and their TensorBoard logs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from distrib.envs.environment import Given
from distrib.errors import DistribError
from distrib.files import read_json
from distrib.filming import clip_of
from distrib.model.policy import load_policy
from distrib.model.spaces import Spaces
from distrib.monitoring.report.comparison import write_comparison
from distrib.monitoring.report.distributions import Sample
from distrib.monitoring.report.groups import check_comparable, grouped
from distrib.monitoring.report.inputs import Inputs, inputs
from distrib.monitoring.report.record import Record
from distrib.monitoring.report.training import write_training
from distrib.monitoring.tensorboard import check_installed, write_events
from distrib.monitoring.traces import evaluation_traces, metric_traces
from distrib.storage import checkpoints
from distrib.storage.episode_log import read_episodes
from distrib.storage.folder import RunFolder, lasting
from distrib.storage.lines import read_lines
from distrib.tables import History, history_of

_SAMPLED_ROWS = 512


def read_history(run: Path) -> History:
    folder = RunFolder(run)
    folder.description()  # refuses a folder that is no run
    evaluations, metrics = evaluation_traces(read_lines(folder.events)), metric_traces(read_lines(folder.metrics))
    return history_of(read_episodes(folder.episodes), evaluations, metrics)


def report_on(runs: Sequence[Path], out: Path | None, env: Given | None, tensorboard: bool) -> Path:
    """Does what `distrib.report` describes."""
    if not runs:
        raise DistribError("Give at least one run to report on.")
    if tensorboard:
        check_installed()
    given = [RunFolder(run) for run in runs]
    folders = runs_in(given)
    if len(folders) == 1 and not given[0].seeds():
        path = write_report(given[0].path, out, env)
    else:
        is_one_folder = len({folder.path for folder in given}) == 1
        default = given[0].path / "report.html" if is_one_folder else given[0].path.parent / "comparison.html"
        path = lasting(out or default)
        records = [[_record(folder) for folder in together] for together in folders]
        check_comparable(list(chain(*records)))
        write_comparison(grouped(records), path, lambda run: clip_of(RunFolder(run.path), env))
    for folder in chain(*folders) if tensorboard else ():
        write_tensorboard(folder.path, None)
    return path


def runs_in(folders: Sequence[RunFolder]) -> list[list[RunFolder]]:
    """For each folder, its seeds or else itself. A run that is named twice counts once."""
    seen: set[Path] = set()
    found = []
    for folder in folders:
        if runs := [run for run in folder.seeds() or [folder] if run.path not in seen]:
            seen.update(run.path for run in runs)
            found.append(runs)
    return found


def write_report(run: Path, out: Path | None = None, env: Given | None = None) -> Path:
    """Writes one self-contained HTML page on one run, by default RUN/report.html."""
    folder = RunFolder(run)
    record = _record(folder)
    path = lasting(out) if out else folder.path / "report.html"
    write_training(record, path, _sample(folder), _inputs(folder, record.spaces), partial(clip_of, folder, env))
    return path


def write_tensorboard(run: Path, out: Path | None = None) -> Path:
    """Writes a folder for `tensorboard --logdir`, by default RUN/tensorboard."""
    folder = RunFolder(run)
    path = lasting(out) if out else folder.tensorboard
    if folder.description().settings.tensorboard and path == folder.tensorboard and _state(folder) == "running":
        return path  # the run itself keeps it up to date
    write_events(path, metric_traces(read_lines(folder.metrics)), evaluation_traces(read_lines(folder.events)))
    return path


def _record(folder: RunFolder) -> Record:
    description = folder.description()
    return Record(
        path=folder.path,
        state=_state(folder),
        origin=description.origin,
        eval_origin=description.eval_origin,
        recipe=description.recipe,
        spaces=description.spaces,
        settings=description.settings,
        metrics=metric_traces(read_lines(folder.metrics)),
        events=[line for line in read_lines(folder.events) if {"event", "steps", "seconds"} <= line.keys()],
    )


def _state(folder: RunFolder) -> str:
    with suppress(DistribError, KeyError):
        return str(read_json(folder.summary)["outcome"]).replace("_", " ")
    with suppress(DistribError):  # the lock cannot be tried in a folder that is read-only
        if folder.is_live():
            return "running"
    return "stopped without a summary"


def _inputs(folder: RunFolder, spaces: Spaces) -> Inputs | str:
    """The inputs' scales and ranges in the newest checkpoint, or why there are none."""
    if not any(part.scaled for part in spaces.parts):
        return "This run fits no scales: it is of format 1, or its inputs need none."
    for checkpoint in checkpoints.unverified(folder.checkpoints):
        with suppress(DistribError):  # damaged, or a live run has just removed it
            record = checkpoint.record()
            if ranges := record.ranges:
                first = ranges.first_lows, ranges.first_highs
                return inputs(spaces, record.state.scales, (ranges.lows, ranges.highs), first)
    return "There is no checkpoint yet, and the inputs' scales are read from one."


def _sample(folder: RunFolder) -> Sample | str:
    """The best policy and some observations for it, or why there are none."""
    problem = "No checkpoint has a replay, so there are no observations to show it at."
    # Only one piece of a replay is read, as the whole may be gigabytes. Its own checksum is still checked.
    for checkpoint in checkpoints.unverified(folder.checkpoints):
        try:
            pages = next(checkpoint.replay(), None)
        except DistribError as error:  # damaged, or a live run has just removed it
            problem = str(error)
            continue
        if pages is None or not pages["valid"].any():
            continue
        try:
            policy = load_policy(folder.path)
        except DistribError as error:
            return str(error)
        valid = np.argwhere(pages["valid"])  # [rows, 2]: a page, and a step in it
        page, step = np.random.default_rng(0).permutation(valid)[:_SAMPLED_ROWS].T
        return Sample(policy, checkpoint.page_format.observations(pages, page, step), pages["legal"][page, step])
    return problem
