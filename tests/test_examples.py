"""Runs each example as its reader would."""

import json
import re
import sqlite3
import sys
import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest

import distrib
from tests import processes
from tests.monitoring.pages import Page

EXAMPLES = processes.ROOT / "examples"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def output_of(tmp_path, monkeypatch):
    def run(example, *arguments, **more):
        monkeypatch.chdir(tmp_path)
        log, variables = tmp_path / "log", processes.ray_on_loopback(tmp_path / "home") | more
        with processes.started([sys.executable, EXAMPLES / example, *arguments], log, **variables) as process:
            assert process.wait(600) == 0, log.read_text()
        return log.read_text()

    return run


@pytest.mark.slow
def test_the_shop_learns_to_make_a_profit(output_of, tmp_path):
    output = output_of("inventory.py")
    assert int(re.search(r"four weeks: (\d+) dollars", output)[1]) > 10_500  # random orders make 6,400
    (page,) = tmp_path.glob("runs/*/report.html")
    assert "service_level" in Page.at(page).charts


@pytest.mark.slow
def test_optuna_prunes_a_weak_trial_which_is_saved(output_of, tmp_path):
    output = output_of("optuna_study.py")
    assert "Trial 2: pruned" in output
    assert int(re.search(r"Trial 0: \w+ with a return of (\d+)", output)[1]) > 100
    outcomes = [processes.summary(file.parent)["outcome"] for file in tmp_path.glob("runs/*/summary.json")]
    assert len(outcomes) == 5
    assert set(outcomes) == {"stopped", "finished"}
    assert "Group n_step learning_rate" in Page.at(tmp_path / "runs" / "comparison.html").text


@pytest.mark.slow
def test_ray_tune_finds_the_step_size_that_learns(output_of):
    output = output_of("ray_tune.py", RAY_ADDRESS="local")  # or Ray joins the last cluster that `ray start` noted
    assert int(re.search(r"Best: \{'learning_rate': 0.001\}, with a return of (\d+)", output)[1]) > 100


@pytest.mark.slow
def test_mlflow_gets_every_evaluation_and_the_model(output_of, tmp_path):
    output_of("mlflow_logging.py")
    with closing(sqlite3.connect(tmp_path / "runs" / "mlflow" / "mlflow.db")) as store:
        logged = store.execute("select step, value from metrics where key = 'eval_return' order by step").fetchall()
    evaluations = distrib.history(next(tmp_path.glob("runs/CartPole*"))).evaluations
    assert len(logged) == 5
    assert logged == list(zip(evaluations["steps"], evaluations["mean_return"], strict=True))
    assert {file.name for file in tmp_path.glob("runs/mlflow/**/artifacts/*.*")} == {"policy.onnx", "report.html"}


def test_the_served_model_answers_as_the_policy_does(tmp_path):
    policy = distrib.load_policy(processes.ROOT / "tests" / "fixtures" / "format-2")
    model, port = distrib.export(policy, tmp_path / "policy.onnx"), processes.free_port()

    def ask(observation):
        body, headers = json.dumps({"observation": observation}).encode(), {"Content-Type": "application/json"}
        with OPENER.open(urllib.request.Request(f"http://127.0.0.1:{port}/act", body, headers), timeout=30) as answer:
            return json.load(answer)

    def is_up():
        assert server.poll() is None, (tmp_path / "log").read_text()
        with suppress(urllib.error.URLError):
            return ask([0, 0, 0, 0])

    with processes.started([sys.executable, EXAMPLES / "serve_onnx.py", model, str(port)], tmp_path / "log") as server:
        processes.wait_for(is_up)
        for observation in ([0, 0, 0.1, 1], [0, 0, -0.1, -1]):
            values = pytest.approx(policy.values(observation).tolist(), rel=1e-3)
            assert ask(observation) == {"action": policy.act(observation), "q_values": values}
        with pytest.raises(urllib.error.HTTPError, match="422"):
            ask([0, 0])


@pytest.mark.slow
@pytest.mark.gpu
def test_gymnax_is_learned_on_the_gpu(output_of):
    pytest.importorskip("gymnax")
    output = output_of("gymnax_games.py", "Breakout-MinAtar", "30k")
    assert "environments on the GPU" in output
    assert float(re.search(r"Breakout-MinAtar: (\S+) after", output)[1]) > 2  # random play makes under 1
