import json
import threading

import numpy as np
import pytest

import distrib
from distrib.run import callback
from tests.api.shop import SHOP, train


def test_a_callback_sees_every_evaluation_and_leaves_the_weights_alone(tmp_path):
    seen = []
    summary = train(SHOP, tmp_path / "watched", callback=seen.append, eval_every=1000)
    evaluated = [progress for progress in seen if progress.evaluation]
    logged = distrib.history(summary).evaluations
    assert [it.steps for it in evaluated] == logged["steps"].tolist()
    assert [it.steps // 1000 for it in evaluated] == [1, 2, 3]
    assert [it.evaluation.mean_return for it in evaluated] == logged["mean_return"].tolist()
    assert [it.steps for it in seen] == sorted(it.steps for it in seen)
    assert evaluated[-1].policy.act_batch([0, 1, 2]).tolist() == [0, 1, 2]
    assert evaluated[-1].metrics["info/till/sold"] == pytest.approx(evaluated[-1].metrics["episode_return"])
    assert summary.weights_sha256 == train(SHOP, tmp_path / "alone", eval_every=1000).weights_sha256


@pytest.mark.parametrize("answer", [False, np.False_])
def test_a_callback_is_called_between_evaluations_and_can_end_the_run(tmp_path, monkeypatch, answer):
    monkeypatch.setattr(callback, "_SECONDS_BETWEEN", 0)
    seen = []
    summary = train(SHOP, tmp_path, steps=10**8, callback=lambda it: seen.append(it) or (len(seen) < 2 or answer))
    assert (summary.outcome, [it.evaluation for it in seen]) == ("stopped", [None, None])
    assert distrib.load_policy(tmp_path)._snapshot.weights_sha256 == summary.weights_sha256
    assert distrib.resume(summary, steps=summary.steps + 100).outcome == "finished"


@pytest.mark.parametrize("error", [ValueError("pruned"), distrib.DistribError("ours"), SystemExit(3)])
def test_a_callbacks_exception_is_raised_again_once_all_is_saved(tmp_path, error):
    def prune(progress):
        if progress.evaluation:
            raise error

    with pytest.raises(type(error)) as raised:
        train(SHOP, tmp_path, callback=prune, eval_every=1000)
    summary = json.loads((tmp_path / "summary.json").read_text())
    manifest = json.loads(max(tmp_path.glob("checkpoints/*/manifest.json")).read_text())
    assert raised.value is error
    assert (summary["outcome"], manifest["steps"], manifest["has_replay"]) == ("stopped", summary["steps"], True)
    assert summary["steps"] < 2000


def test_a_live_run_is_retuned_from_a_thread_and_not_from_its_callback(tmp_path):
    thread = threading.Thread(target=distrib.retune, args=(tmp_path,), kwargs={"gamma": 0.5})

    def watch(progress):
        if thread.ident is None:
            with pytest.raises(distrib.DistribError, match="Use a thread"):
                distrib.retune(progress.run, gamma=0.5)
            thread.start()
        return progress.metrics["gamma"] != 0.5

    assert train(SHOP, tmp_path, steps=10**6, callback=watch).outcome == "stopped"
    thread.join()
