"""Jobs on a real two-node cluster."""

import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.marks import soak
from tests.processes import (
    QUICK,
    command,
    distrib,
    environment,
    events,
    free_port,
    kill,
    ray_on_loopback,
    started,
    summary,
    wait_for,
    wait_for_more_steps,
    workers,
)
from tests.test_install import installed, needs_git

pytestmark = pytest.mark.slow

LIGHT = ["--set", "hidden=64,64", "--set", "replay_ratio=4"]


@contextmanager
def two_nodes(tmp_path, gpus=0, head_cpus=1, takes_jobs=True, **more_variables):
    home, log = tmp_path / "home", tmp_path / "cluster.log"
    variables = ray_on_loopback(home) | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    port = 0 if gpus or not takes_jobs else free_port()
    with started(
        [sys.executable, Path(__file__).with_name("two_nodes.py"), *map(str, (port, gpus, head_cpus))],
        log,
        **variables,
        **more_variables,
    ) as process:
        address, worker_node = wait_for(lambda: re.search(r"ready (\S+) (\w+)", log.read_text())).groups()

        def job(verb, *arguments):
            line = [
                sys.executable,
                "-m",
                "ray.scripts.scripts",
                "job",
                verb,
                f"--address=http://127.0.0.1:{port}",
                *map(str, arguments),
            ]
            result = subprocess.run(line, capture_output=True, text=True, env=environment(**variables), timeout=120)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        def on_worker_node(class_name):
            return [worker_node in " ".join(worker.parent().cmdline()) for worker in workers(process, class_name)]

        yield SimpleNamespace(
            process=process,
            home=home,
            job=job,
            on_worker_node=on_worker_node,
            variables=variables | {"RAY_ADDRESS": address},
        )


@needs_git
@pytest.mark.parametrize(
    ("sizes", "steps", "least"), [(LIGHT, 45_000, 100), soak([], 70_000, 475)], ids=["few updates", "defaults"]
)
def test_a_job_survives_the_loss_of_every_kind_of_worker_and_of_a_node_and_learns(tmp_path, sizes, steps, least):
    code = tmp_path / "code"
    code.mkdir()
    (code / "my_env.py").write_text(
        "import gymnasium\ndef make(num_envs): return gymnasium.make_vec('CartPole-v1', num_envs)\n"
    )
    site = installed(tmp_path, "wheel")  # the nodes have only this copy on their path
    with two_nodes(tmp_path, PYTHONPATH=str(site)) as cluster:
        run = cluster.home / "distrib" / "mine"  # where a relative --out goes, as the job's own folder does not last

        def submit(name, *arguments):
            cluster.job(
                "submit",
                "--no-wait",
                "--submission-id",
                name,
                "--working-dir",
                code,
                "--",
                *command(*arguments),
            )

        submit(
            "first", "train", "my_env:make", "--out", "mine", "--steps", steps, "--set", "checkpoint_every=2", *sizes
        )
        wait_for(lambda: events(run, "checkpoint"))
        assert sorted(cluster.on_worker_node("Shard")) == [False, True]
        for count, name in enumerate(("Actor", "Shard", "LearnerWorker"), start=1):
            kill(workers(cluster.process, name)[:1])
            wait_for(lambda count=count: len(events(run, "restart")) == count)
            wait_for_more_steps(run, 2000)
        assert [event["role"] for event in events(run, "restart")] == ["actor", "shard", "learner"]
        cluster.process.stdin.write(b"kill the worker node\n")
        cluster.process.stdin.flush()
        wait_for(lambda: "shard" in [event["role"] for event in events(run, "restart")[3:]])
        wait_for(lambda: events(run, "end"), 300)
        wait_for(lambda: "succeeded" in cluster.job("status", "first"), pause=1)
        assert str(run) in cluster.job("logs", "first")
        finished, last_fault = summary(run), events(run, "restart")[-1]["seconds"]
        assert (finished["outcome"], finished["steps"], finished["restarts"]) == (
            "finished",
            steps,
            len(events(run, "restart")),
        )
        assert (
            max(event["mean_return"] for event in events(run, "evaluation") if event["seconds"] > last_fault) >= least
        )

        submit("second", "resume", "mine", "--steps", "1e9")
        wait_for_more_steps(run, 2000)
        cluster.job("stop", "second")
        stopped = wait_for(lambda: (run / "summary.json").exists() and summary(run))
    assert stopped["outcome"] == "interrupted"
    assert stopped["steps"] == events(run, "checkpoint")[-1]["steps"] > steps
    assert distrib("eval", run, "--episodes", 5, cwd=code).returncode == 0


def test_no_worker_or_replacement_but_the_writer_of_checkpoints_lands_on_a_head_that_offers_no_cpu(tmp_path):
    run = tmp_path / "run"
    arguments = command("train", "CartPole-v1", "--out", run, "--steps", "1e9", "--actors", 4, "--set", "capacity=100k")
    with (
        two_nodes(tmp_path, head_cpus=0, takes_jobs=False) as cluster,
        started([*arguments, "--set", "envs_per_actor=2", *QUICK], tmp_path / "log", **cluster.variables),
    ):
        wait_for_more_steps(run, 1)
        kill(workers(cluster.process, "Actor"))
        wait_for(lambda: len(events(run, "restart")) == 4)
        wait_for_more_steps(run, 1000)
        assert cluster.on_worker_node("Actor") == [True] * 4
        assert [cluster.on_worker_node(name) for name in ("Evaluator", "CheckpointWriter")] == [[True], [False]]


@pytest.mark.gpu
def test_the_learner_goes_to_the_gpu_node_and_survives_being_killed_there(tmp_path):
    run = tmp_path / "run"
    arguments = command("train", "CartPole-v1", "--out", run, "--steps", "300k", "--set", "checkpoint_every=1")
    with (
        two_nodes(tmp_path, gpus=1) as cluster,
        started(arguments, tmp_path / "log", **cluster.variables) as driver,
    ):
        wait_for(lambda: events(run, "checkpoint"))
        assert cluster.on_worker_node("LearnerWorker") == [True]
        kill(workers(cluster.process, "LearnerWorker"))
        assert driver.wait(200) == 0
    assert (summary(run)["device"], summary(run)["steps"], summary(run)["restarts"]) == ("cuda", 300_000, 1)
    assert summary(run)["best_eval_return"] >= 475
