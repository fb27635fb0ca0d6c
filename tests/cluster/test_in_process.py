"""`actors=0`, and the cases in which a run takes that path by itself."""

import re
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import distrib
from tests import processes, toys
from tests.local_run import SMALL
from tests.processes import QUICK, command, environment, events, started, summary, wait_for, wait_for_more_steps

SHORT = {**SMALL, "steps": 2000, "eval_episodes": 0, "quiet": True}


def python(script, cwd, **options):
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=cwd,
        env=environment(PYTHONBREAKPOINT=""),
        capture_output=True,
        text=True,
        timeout=200,
        **options,
    )


def test_it_gives_the_weights_of_one_actor_on_ray_also_through_a_resume(ray_cluster, tmp_path, device_name):
    found = []
    for actors in (0, 1):
        first = distrib.train("CartPole-v1", out=tmp_path / str(actors), actors=actors, device=device_name, **SHORT)
        found.append((first.weights_sha256, distrib.resume(first.run, steps=3000).weights_sha256))
    assert found[0] == found[1]


def test_it_needs_no_ray_and_nothing_that_windows_lacks(tmp_path):
    script = f"""
import os, signal, sys
del signal.SIGHUP, signal.SIGPIPE, signal.SIGKILL, os.fork, os.killpg, os.setsid
plain_open = os.open
def open_no_folder(path, *rest, **options):
    if os.path.isdir(path) and sys._getframe(1).f_globals["__name__"].startswith("distrib"):
        raise PermissionError(path)
    return plain_open(path, *rest, **options)
os.open = open_no_folder
import distrib
distrib.train("CartPole-v1", actors=0, out="run", **{SHORT | {"eval_episodes": 2}})
print(distrib.resume("run", steps=2500).steps, "ray" in sys.modules)
"""
    result = python(script, tmp_path)
    assert result.stdout == "2500 False\n", result.stderr


def test_a_live_run_serves_metrics_takes_changes_and_checkpoints(tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    settings = ["--set=checkpoint_every=0.2", "--set=envs_per_actor=16", "--set=capacity=20k", *QUICK]
    with started(
        command("train", "CartPole-v1", "--steps", "1e9", "--actors", 0, "--out", run, *settings), log
    ) as process:
        wait_for(lambda: events(run, "checkpoint"))
        assert processes.distrib("set", run, "gamma=0.5").returncode == 0
        assert wait_for_more_steps(run, 500)["isv"]["gamma"] == 0.5
        address = re.search(r"Metrics: (\S+)", log.read_text())[1]
        page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read().decode()
        assert 'distrib_isv_gamma{run="run"} 0.5' in page
        assert len(processes.members(process)) == 1
        process.terminate()
        process.wait(60)
    assert summary(run)["steps"] == events(run, "checkpoint")[-1]["steps"]


def test_a_breakpoint_in_the_environment_works(tmp_path):
    script = f"""
import distrib
from tests.toys import Counting
class Mine(Counting):
    steps = 0
    def step(self, action):
        Mine.steps += 1
        if Mine.steps == 500:
            breakpoint()
        return super().step(action)
print(distrib.train(Mine, actors=0, **{SHORT}).outcome)
"""
    result = python(script, tmp_path, input="p 'stopped at', Mine.steps\ncontinue\n")
    assert "('stopped at', 500)" in result.stdout
    assert result.stdout.endswith("finished\n")


def test_an_environment_that_raises_now_and_then_is_replaced_and_its_exception_is_kept(tmp_path):
    with pytest.raises(distrib.DistribError, match="Actor 0 failed 2 times in a row") as caught:
        distrib.train(toys.RaisesLater, out=tmp_path, actors=0, max_restarts=1, **SHORT | {"steps": 10_000})
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert summary(tmp_path)["restarts"] == 1


def holding(_):
    return toys.Counting()


class Homebound:
    """It can be pickled, but not unpickled, like a class from a module that only the driver can import."""

    def __reduce__(self):
        return __import__, ("a_module_that_only_the_driver_has",)


@pytest.mark.parametrize("held", [threading.Lock(), Homebound()], ids=["not sent", "not received"])
def test_an_environment_that_cannot_travel_trains_in_process_and_says_so(ray_cluster, tmp_path, capsys, held):
    assert distrib.train(partial(holding, held), out=tmp_path, **SHORT).outcome == "finished"
    assert re.search(r"cannot be .* another process .*stays in this process", capsys.readouterr().err)
    assert events(tmp_path, "start")[0]["actors"] == 0


@pytest.mark.parametrize("confined", [False, True], ids=["all CPUs", "placement group"])
def test_a_ray_task_with_no_cpus_to_spare_trains_in_its_own_process(ray_cluster, tmp_path, confined):
    options = {"num_cpus": ray.cluster_resources()["CPU"]}
    if confined:
        group = placement_group([{"CPU": 1}])
        strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
        options = {"num_cpus": 1, "scheduling_strategy": strategy}
    task = ray.remote(max_calls=1, **options)(lambda: distrib.train("CartPole-v1", out=tmp_path, **SHORT))
    assert ray.get(task.remote(), timeout=200).outcome == "finished"
    assert "no CPUs to spare" in events(tmp_path, "notice")[0]["message"]
    if confined:
        remove_placement_group(group)


def test_threads_train_side_by_side_and_get_the_weights_that_they_would_alone(tmp_path):
    def train(name, seed):
        return distrib.train("CartPole-v1", out=tmp_path / name, actors=0, seed=seed, **SHORT).weights_sha256

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(train, "abc", (1, 1, 2))
    assert first == again == train("alone", 1) != other


@pytest.mark.slow
def test_threads_share_a_private_ray_that_outlasts_the_one_that_started_it(tmp_path):
    script = f"""
import threading, time, distrib
def train(name, **more):
    print(name, distrib.train("CartPole-v1", out=name, **{SHORT} | more).outcome, flush=True)
for name, steps in (("short", 2000), ("long", 8000)):
    threading.Thread(target=train, args=[name], kwargs={{"steps": steps}}).start()
    time.sleep(0.5)
"""
    result = python(script, tmp_path)
    assert sorted(result.stdout.splitlines()) == ["long finished", "short finished"], result.stderr
    assert summary(tmp_path / "long")["restarts"] == 0
