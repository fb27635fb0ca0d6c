import shutil
import struct
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from distrib.errors import DistribError
from distrib.isv import CONTROLLERS
from distrib.reporting import write_tensorboard
from distrib.storage.folder import RunFolder
from distrib.storage.lines import append_line, read_lines


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "run"))


@pytest.fixture
def read_back():
    """Gives {tag: [(step, value)]} for a folder of event files."""
    events = pytest.importorskip("tensorboardX.proto.event_pb2")

    def read(logs):
        scalars = defaultdict(list)
        for path in logs.glob("*tfevents*"):
            with path.open("rb") as file:
                while header := file.read(12):  # a record is its length, a checksum, its data, a checksum
                    event = events.Event.FromString(file.read(struct.unpack("<QI", header)[0] + 4)[:-4])
                    for value in event.summary.value:
                        scalars[value.tag].append((event.step, pytest.approx(value.simple_value)))
        return dict(scalars)

    return read


def test_the_logs_hold_the_readings_the_knobs_and_the_evaluations(folder, read_back):
    logs = write_tensorboard(folder.path, None)
    scalars = read_back(logs)
    lines = {line["steps"]: line for line in read_lines(folder.metrics)}
    assert logs == folder.path / "tensorboard"
    assert scalars["run/episodes"] == [(steps, line["episodes"]) for steps, line in lines.items()]
    for controller in CONTROLLERS:
        knob = controller.knobs[0].name
        logged = [(steps, line["isv"][knob]) for steps, line in lines.items() if knob in line["isv"]]
        assert scalars.get(f"{controller.name}/{knob}", []) == logged
        assert logged or knob in ("n_step", "novelty")  # which a run of format 1 lacks
    assert scalars["evaluation/mean_return"] == [
        (line["steps"], line["mean_return"]) for line in read_lines(folder.events) if "mean_return" in line
    ]


def test_writing_again_replaces_the_logs_and_leaves_out_lost_steps_and_absent_signals(folder, read_back):
    logs = write_tensorboard(folder.path, folder.path / "elsewhere")
    append_line(folder.metrics, {"steps": 1, "isv": {"tau": 0.5, "target_lag": -1}})
    scalars = read_back(write_tensorboard(folder.path, logs))
    assert scalars["tau/tau"] == [(1, 0.5)]
    assert "tau/target_lag" not in scalars


def test_a_missing_library_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(DistribError, match="'tensorboard' extra"):
        write_tensorboard(folder.path, None)
    assert not (folder.path / "tensorboard").exists()


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(DistribError, match="not a run folder"):
        write_tensorboard(tmp_path, None)
