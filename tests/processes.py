"""Running the command line, and finding the processes that it starts."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from distrib.storage.lines import read_lines

ROOT = Path(__file__).parents[1]
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
QUICK = [
    "--set",
    "hidden=32,32",
    "--set",
    "batch=32",
    "--set",
    "replay_ratio=4",
    "--set",
    "learning_starts=256",
]


def environment(**variables):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])} | variables


def ray_on_loopback(home):
    """Variables for a process that starts Ray by itself, so that it neither reports nor asks who hosts it."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def command(*arguments):
    return [sys.executable, "-m", "distrib", *map(str, arguments)]


def distrib(*arguments, cwd=None, **variables):
    return subprocess.run(
        command(*arguments),
        capture_output=True,
        text=True,
        timeout=300,
        cwd=cwd,
        env=environment(**variables),
    )


@contextmanager
def started(arguments, log, **variables):
    """A process in a session of its own. Whatever is left of that session at the end is killed."""
    with log.open("ab") as file:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            env=environment(**variables),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        kill(members(process))
        process.wait()


def members(process):
    """The live processes of a session that `started` began, orphans included."""
    found = []
    for candidate in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(candidate.pid) == process.pid and candidate.status() != psutil.STATUS_ZOMBIE:
                found.append(candidate)
    return found


def workers(process, class_name):
    found = []
    for member in members(process):
        with suppress(psutil.Error):
            if "".join(member.cmdline()).strip().partition(".")[0] == f"ray::{class_name}":
                found.append(member)
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)
    return result


def events(run, kind):
    return [line for line in read_lines(run / "events.jsonl") if line["event"] == kind]


def latest(run):
    return [{"steps": 0}, *read_lines(run / "metrics.jsonl")][-1]


def wait_for_more_steps(run, more):
    since = time.time()
    first = wait_for(lambda: (line := latest(run)).get("time", 0) > since and line)
    return wait_for(lambda: (line := latest(run))["steps"] >= first["steps"] + more and line)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def reports_an_error(output):
    """Only the start of a line counts: Ray prints an "RpcError: " of its own about some workers that are killed."""
    return any(line.startswith("Error: ") for line in output.splitlines())


def addresses_used_by(arguments, folder):
    """Runs a command as on a user's machine, under strace. It must succeed, and leave nothing behind."""
    home, trace = folder / "home", folder / "trace"
    home.mkdir()
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", trace, "-e", calls, "-s", "0"]
    clean = ["env", *(f"-u{name}" for name in environment() if name.startswith("RAY_"))]
    with started([*clean, *tracing, *arguments], folder / "log", HOME=str(home)) as process:
        assert process.wait(250) == 0, (folder / "log").read_text()  # strace itself waits for every descendant
        assert not members(process)
    assert not list(home.iterdir())
    return set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
