"""However a run is stopped, it saves what it has, and a resume says what it found."""

import errno
import json
import os
import shutil
import signal
import subprocess
from functools import partial

import gymnasium as gym
import pytest

import distrib
from distrib import DistribError
from distrib.storage import checkpoints
from tests import toys
from tests.local_run import SMALL
from tests.marks import soak
from tests.processes import environment, events, summary, wait_for_more_steps
from tests.run.test_faults import endless

SHORT = {**SMALL, "steps": 1000, "actors": 0, "quiet": True}


@pytest.mark.parametrize(
    ("way", "actors"),
    [
        ("Ctrl-C under tee", 0),
        ("head", 0),
        ("hang-up", 0),
        soak("Ctrl-C under tee", 1),
        soak("head", 1),
        ("hang-up", 1),
    ],
)
def test_a_run_whose_terminal_or_pipe_is_gone_saves_everything(tmp_path, way, actors):
    run = tmp_path / "run"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        endless(run, "--actors", actors), **pipes, env=environment(), start_new_session=True
    ) as process:
        try:
            wait_for_more_steps(run, 1)
            process.stdout.close()
            if way != "head":
                os.killpg(process.pid, signal.SIGHUP if way == "hang-up" else signal.SIGINT)
            assert process.wait(60) != 0
        finally:
            process.kill()
    newest = next(checkpoints.usable(run / "checkpoints", pytest.fail))
    assert (summary(run)["outcome"], summary(run)["steps"], newest.has_replay) == (
        "interrupted",
        newest.record().steps,
        True,
    )


def test_a_full_disk_is_named_and_the_summary_is_still_written(tmp_path, monkeypatch):
    """The disk has room for a small file only once the run has given back what it set aside."""
    plain_fsync = os.fsync

    def fsync(descriptor):
        is_full = (tmp_path / "metrics.jsonl").exists()
        if is_full and ((tmp_path / ".reserve").exists() or os.fstat(descriptor).st_size > 5000):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        plain_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DistribError, match="No space left on device"):
        distrib.train("CartPole-v1", out=tmp_path, **SHORT | {"steps": 5000})
    assert summary(tmp_path)["outcome"] == "failed"


def paying(factor):
    return gym.wrappers.TransformReward(toys.constant_with_time_limit(), lambda reward: factor * reward)


def paying_well():
    return paying(100)


def paying_little():
    return paying(1)


@pytest.mark.parametrize(
    ("first", "second"),
    [(paying_well, paying_little), (partial(paying, 100), partial(paying, 1))],
    ids=["named", "not"],
)
def test_after_a_resume_on_another_environment_the_best_policy_is_chosen_afresh(tmp_path, first, second):
    assert distrib.train(first, out=tmp_path, **SHORT).best_eval_return == 500
    result = distrib.resume(tmp_path, env=second, steps=2000)
    assert result.best_eval_return == result.eval_return == 5
    assert distrib.load_policy(tmp_path)._snapshot.weights_sha256 == result.weights_sha256


def test_a_resume_says_when_there_is_no_replay(tmp_path, capsys):
    distrib.train("CartPole-v1", out=tmp_path, eval_episodes=0, **SHORT)
    last = next(checkpoints.usable(tmp_path / "checkpoints", pytest.fail))
    checkpoints.commit(checkpoints.write(tmp_path / "checkpoints", last.record(), last.network, last.page_format, None))
    shutil.rmtree(last.folder)
    distrib.resume(tmp_path, steps=1500)
    assert "No checkpoint of this run has a replay" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "value"), [("page_steps", 8), ("atoms", 21), ("hidden", [16, 16])])
def test_a_fixed_setting_that_was_edited_by_hand_is_refused(tmp_path, name, value):
    distrib.train("CartPole-v1", out=tmp_path, eval_episodes=0, **SHORT)
    stored = json.loads((tmp_path / "settings.json").read_text())
    stored["settings"][name] = value
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    with pytest.raises(DistribError, match=f"'{name}' cannot change"):
        distrib.resume(tmp_path, steps=1500)
    assert len(events(tmp_path, "start")) == 1
