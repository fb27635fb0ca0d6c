"""Starting and ending the Ray that a run brings with it."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.conftest import has_gpu
from tests.marks import soak
from tests.processes import (
    LOOPBACK,
    QUICK,
    addresses_used_by,
    distrib,
    events,
    members,
    reports_an_error,
    started,
    summary,
    wait_for,
    wait_for_more_steps,
)
from tests.run.test_faults import endless
from tests.test_cli import assert_refused

SHORT = ["train", "CartPole-v1", "--steps", "600", "--set", "eval_episodes=0", *QUICK]


@pytest.fixture
def temporary():
    """A temporary folder whose path is short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def files_in(folder):
    """Unlike rglob, os.walk bears with folders that are removed under it."""
    return [name for _, folders, files in os.walk(folder) for name in folders + files if name != "distrib-targets"]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("http://127.0.0.1:9", "job server.*ray job submit --address http://127.0.0.1:9"),
        ("ray://127.0.0.1:9", "ray job submit"),
    ],
)
def test_an_address_that_is_no_node_s_gets_one_message(tmp_path, address, message):
    assert_refused(distrib(*SHORT, "--out", "run", cwd=tmp_path, RAY_ADDRESS=address), message)
    assert not list(tmp_path.iterdir())


def test_a_path_that_is_not_text_gets_one_message(tmp_path):
    assert_refused(distrib(*SHORT, "--out", os.fsdecode(b"r\xe9sultat"), cwd=tmp_path), "not UTF-8")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", [soak(""), "x" * 60], ids=["short", "long"])
def test_a_run_leaves_nothing_in_a_temporary_folder_of_any_length(tmp_path, temporary, name):
    (temporary / name).mkdir(exist_ok=True)
    result = distrib(*SHORT, "--out", tmp_path / "run", TMPDIR=str(temporary / name))
    assert result.returncode == 0, result.stderr
    assert not files_in(temporary / name)


@pytest.mark.slow
def test_workers_are_as_urgent_as_the_command(tmp_path):
    with started(endless(tmp_path / "run"), tmp_path / "log") as process:
        wait_for_more_steps(tmp_path / "run", 1)
        driver = psutil.Process(process.pid)
        workers = [child for child in driver.children(recursive=True) if child.name().startswith("ray::")]
        assert {worker.nice() for worker in workers} == {driver.nice()}


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["while Ray starts", "while workers start", "in training"])
def test_nothing_stays_after_kill_9_even_if_the_driver_is_not_reaped(tmp_path, temporary, moment):
    run = tmp_path / "run"
    with started(endless(run), tmp_path / "log", TMPDIR=str(temporary)) as process:
        if moment == "in training":
            wait_for_more_steps(run, 1)
            next(member for member in members(process) if member.name().startswith("ray::Shard")).suspend()
        else:
            name = "gcs_server" if moment == "while Ray starts" else "raylet"
            wait_for(lambda: any(member.name() == name for member in members(process)), pause=0.01)
            time.sleep(2.5 * (moment == "while workers start"))
        process.kill()
        wait_for(lambda: not members(process) and not files_in(temporary), 30)
        assert psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_a_killed_raylet_ends_the_run_with_a_message_and_a_summary(tmp_path, temporary):
    run, log = tmp_path / "run", tmp_path / "log"
    with started(endless(run, "--set", "checkpoint_every=1"), log, TMPDIR=str(temporary)) as process:
        wait_for(lambda: events(run, "checkpoint"))
        next(member for member in members(process) if member.name() == "raylet").kill()
        assert process.wait(200) != 0
        wait_for(
            lambda: reports_an_error(log.read_text()) and (run / "summary.json").exists() and not members(process), 30
        )
    assert summary(run)["outcome"] == "failed"
    saved = events(run, "checkpoint")[-1]["steps"]
    assert distrib("resume", run, "--steps", saved + 500, "--actors", 0).returncode == 0


LEAN = """
import json, os, sys, psutil, ray
from distrib.cluster.connection import connected
@ray.remote
def look(_):
    return os.environ.get("GIVEN"), sorted({"pyarrow", "pydantic"} & sys.modules.keys())
with connected():
    seen = ray.get([look.remote({1}), look.options(runtime_env={"env_vars": {"GIVEN": "yes"}}).remote({1})])
    agent = next(it for it in psutil.Process().children(recursive=True) if "agent" in it.cmdline())
    print(json.dumps([*seen, any("_raylet" in it.path for it in agent.memory_maps())]))
"""


def test_a_private_ray_imports_nothing_needless_and_still_serves_runtime_environments(tmp_path):
    with started([sys.executable, "-c", LEAN], tmp_path / "log") as process:
        assert process.wait(200) == 0, (tmp_path / "log").read_text()
    assert '[[null, []], ["yes", []], false]' in (tmp_path / "log").read_text()


RENAMED = """
import runpy, sys
import ray._private.node, ray._private.utils
Node = ray._private.node.Node
class Hidden:  # Ray's own nodes still have the method, but the class does not show it
    def __init__(self, method): self.method = method
    def __get__(self, node, _):
        if node is None: raise AttributeError
        print("unpatched", self.method.__name__, flush=True)
        return self.method.__get__(node)
for name in ("start_api_server", "start_monitor", "start_ray_processes"):
    setattr(Node, name, Hidden(getattr(Node, name)))
runpy.run_module("distrib", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_ray_that_lacks_the_patched_names_runs_and_stays_on_loopback(tmp_path):
    arguments = [sys.executable, "-c", RENAMED, *SHORT, "--out", tmp_path / "run"]
    assert {"127.0.0.1"} <= addresses_used_by(arguments, tmp_path) <= LOOPBACK
    assert "unpatched start_api_server" in (tmp_path / "log").read_text()


COUNTS_A_GPU = """
import runpy, sys, ray
from functools import partial
from distrib.cluster import choice
choice.has_nvidia_driver = lambda: {driver}
import distrib.cluster.private_ray as private
prepare = private._prepare_start
private._prepare_start = lambda *arguments: prepare(*arguments) | {{"num_gpus": 1}}
runpy.run_module("distrib", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize("driver", [soak(False), True], ids=["of another maker", "with no CuPy"])
def test_a_gpu_that_cannot_be_used_is_planned_as_a_cpu_run(tmp_path, driver):
    if has_gpu():
        pytest.skip("there is a GPU that can be used")

    def run(*arguments):
        with started(
            [sys.executable, "-c", COUNTS_A_GPU.format(driver=driver), *arguments], tmp_path / "log"
        ) as process:
            return process.wait(200)

    assert (
        run(
            "train",
            "CartPole-v1",
            "--steps",
            "1M",
            "--stop-at",
            "0",
            "--set",
            "eval_every=1",
            "--out",
            tmp_path / "run",
        )
        == 0
    )
    assert events(tmp_path / "run", "start")[0]["envs_per_actor"] <= 32 * 128 / 11.3 / 16  # a GPU's plan has more
    assert ("this run uses the CPU" in (tmp_path / "log").read_text()) == driver
    assert driver or run("doctor") == 0
