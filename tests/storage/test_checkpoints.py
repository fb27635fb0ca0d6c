import errno
import json
import os
from types import SimpleNamespace

import pytest

from distrib import DistribError
from distrib.run.resuming import starting_point
from distrib.storage import checkpoints
from distrib.storage.checkpoints import TrainingState
from distrib.storage.running_totals import RunningTotals
from tests.builders import make_shapes, make_state, random_pages

SHAPES = make_shapes()


def save(parent, steps, replay=True):
    record = TrainingState(make_state(SHAPES, seed=steps), steps, RunningTotals(), range(6))
    pieces = [random_pages(SHAPES.page_format, 3, seed) for seed in (steps, 0)] if replay else None
    return checkpoints.commit(checkpoints.write(parent, record, SHAPES.network, SHAPES.page_format, pieces))


def start(parent):
    warnings = []
    record, replay = starting_point(parent, SimpleNamespace(warn=lambda kind, message, **_: warnings.append(message)))
    return record.steps, replay.manifest["steps"], warnings


def names(parent):
    return sorted(path.name for path in parent.iterdir())


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b'"steps": ') + 9 if path.suffix == ".json" else -5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_a_bit,
    "missing": os.remove,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["manifest.json", "learner.safetensors", "replay-000001.safetensors"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(tmp_path, file, damage):
    save(tmp_path, 10)
    DAMAGE[damage](path := save(tmp_path, 20) / file)
    steps, replay_steps, (warning,) = start(tmp_path)
    assert (steps, replay_steps) == (10, 10)
    assert str(path) in warning
    save(tmp_path, 30)
    assert names(tmp_path) == ["000001", "000002.damaged", "000003"]


def test_when_every_checkpoint_is_damaged_nothing_is_touched(tmp_path):
    flip_a_bit(save(tmp_path, 10) / "learner.safetensors")
    with pytest.raises(DistribError, match=r"(?s)No checkpoint is usable.*learner\.safetensors"):
        start(tmp_path)
    assert names(tmp_path) == ["000001"]


def test_a_checkpoint_of_a_later_release_is_not_taken_for_damage(tmp_path):
    save(tmp_path, 10)
    manifest = save(tmp_path, 20) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(DistribError, match="Upgrade distrib"):
        start(tmp_path)
    assert names(tmp_path) == ["000001", "000002"]


def test_two_whole_checkpoints_are_kept_and_one_without_a_replay_borrows_the_last(tmp_path):
    for steps in (10, 20, 30):
        save(tmp_path, steps)
    save(tmp_path, 40, replay=False)
    (tmp_path / ".partial-left-by-a-crash").mkdir()
    assert start(tmp_path) == (40, 30, [])
    assert names(tmp_path) == ["000002", "000003", "000004"]


def test_checkpoints_without_a_replay_do_not_pile_up_or_displace_one_with_it(tmp_path):
    save(tmp_path, 10)
    for steps in (20, 30, 40, 50):
        save(tmp_path, steps, replay=False)
    assert names(tmp_path) == ["000001", "000004", "000005"]


@pytest.mark.parametrize("writes_left", range(5))
def test_a_full_disk_is_named_and_the_last_checkpoint_is_kept(tmp_path, monkeypatch, writes_left):
    save(tmp_path, 10)
    room = iter(range(writes_left))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DistribError, match=r"Cannot write .*: No space left on device"):
        save(tmp_path, 20)
    assert names(tmp_path) == ["000001"]
    assert start(tmp_path) == (10, 10, [])
