"""The command line, as a user runs it: in a process of its own, with its own Ray."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

from tests.conftest import has_gpu
from tests.processes import (
    LOOPBACK,
    QUICK,
    ROOT,
    addresses_used_by,
    command,
    distrib,
    environment,
    summary,
)

FIXTURE = ROOT / "tests" / "fixtures" / "format-1"


def assert_refused(result, message):
    assert result.returncode != 0
    assert re.search(message, result.stderr), result.stderr
    assert "Traceback" not in result.stderr
    assert len(result.stderr) < 600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Cartpol-v1"], "Did you mean 'CartPole-v1'"),
        (["tests.toys:Unbounded"], "an unbounded Box"),
        (["CartPole-v1", "--set", "bacth=3"], "Did you mean 'batch'"),
        (["CartPole-v1", "--steps", "-5"], "'steps'"),
        (["CartPole-v1", "--config", "none.toml"], "Cannot read none.toml"),
        (["CartPole-v1", "--device", "cuda"], "no free GPU"),
        (["CartPole-v1", "--actors", "9000"], "9,000 actors cannot be scheduled"),
        (["CartPole-v1", "--set", "capacity=1e12"], "GB of memory"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_request_gets_a_short_message_and_leaves_nothing(tmp_path, arguments, message):
    if "cuda" in arguments and has_gpu():
        pytest.skip("there is a GPU")
    assert_refused(distrib("train", *arguments, "--out", "run", cwd=tmp_path), message)
    assert not list(tmp_path.iterdir())


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert_refused(
            distrib("train", "CartPole-v1", "--metrics-port", port, "--out", tmp_path / "run"),
            f"port {port}: Address already in use",
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "CartPole-v1", "--out", "run"], "already holds a run"),
        (["train", "CartPole-v1", "--out", "run/summary.json"], "Cannot write"),
        (["resume", "run", "--steps", "10"], "already at"),
        (["resume", "run", "--set", "atoms=5"], "'atoms' cannot change"),
        (["resume", "."], "not a run folder"),
        (["eval", "run", "--env", "Acrobot-v1"], "spaces"),
        (["set", "run", "gamma=0.9"], "not running"),
        (["set", "run", "batch=4"], "cannot change in a live run"),
        (["export", "run", "run/summary.json"], r"must end in \.onnx"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_refusal_changes_nothing_in_a_run_folder(tmp_path, arguments, message):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"}

    shutil.copytree(FIXTURE, tmp_path / "run")
    before = contents()
    assert_refused(distrib(*arguments, cwd=tmp_path), message)
    assert contents() == before


def test_a_run_folder_cannot_name_a_function_of_python_itself(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    (run / "settings.json").write_text(
        json.dumps(json.loads((run / "settings.json").read_text()) | {"env": "os:abort"})
    )
    assert_refused(distrib("eval", run), "cannot be made from its name")


def test_eval_prints_json():
    result = json.loads(distrib("eval", FIXTURE, "--episodes", 7, "--json").stdout)
    assert result["episodes"] == 7
    assert result["mean_return"] > 40  # a random player gets 22


def test_doctor_passes_on_a_sound_machine():
    result = distrib("doctor")
    assert result.returncode == 0, result.stdout
    assert re.findall(r"^ok +(\w+)", result.stdout, re.MULTILINE) == [
        "Python",
        "Packages",
        "CPU",
        "Ray",
        *["GPU"] * has_gpu(),
    ]


@pytest.mark.slow
def test_a_script_can_train_twice_on_an_environment_that_only_it_registers(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium as gym, distrib\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Mine(CartPoleEnv): pass\n"
        "gym.register('Mine-v0', entry_point='__main__:Mine', max_episode_steps=7)\n"
        "for seed in (1, 2): print(distrib.train('Mine-v0', steps=300, seed=seed, quiet=True).eval_return)\n"
    )
    result = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=environment(),
        timeout=300,
    )
    assert (result.stdout.split(), result.stderr) == (["7.0", "7.0"], "")
    assert len(list((tmp_path / "runs").iterdir())) == 2


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_stays_on_loopback_and_leaves_no_process_and_nothing_in_the_home_folder(tmp_path):
    arguments = command("train", "CartPole-v1", "--steps", 1000, "--device", "cpu", "--out", tmp_path / "run", *QUICK)
    assert {"127.0.0.1"} <= addresses_used_by(arguments, tmp_path) <= LOOPBACK
    assert summary(tmp_path / "run")["steps"] == 1000
    assert "steps 1,000/1,000" in (tmp_path / "log").read_text()
