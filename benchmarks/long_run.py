"""Memory of every process over ten times the replay's capacity, and checkpoint time against the replay's size.

python -m benchmarks.long_run [KEY=VALUE ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from distrib.storage.lines import read_lines

CAPACITY = 1_000_000
LIGHT = ["hidden=32", "atoms=11", "replay_ratio=0.05", "envs_per_actor=1024", "eval_episodes=1", "quiet=true"]


def train(run: Path, *settings: str) -> psutil.Popen:
    assignments = [word for setting in (*LIGHT, *settings, *sys.argv[1:]) for word in ("--set", setting)]
    return psutil.Popen([sys.executable, "-m", "distrib", "train", "CartPole-v1", "--out", run, *assignments])


def memory(run: Path) -> dict[str, list[int]]:
    """Each process's largest private megabytes over the replay's 3rd and 4th laps, and over its 11th and 12th."""
    driver = train(
        run,
        f"capacity={CAPACITY}",
        f"steps={12 * CAPACITY}",
        "pool_mb=10",
        "actors=2",
        "shards=2",
        "checkpoint_every=0.1",
    )
    samples: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    while driver.poll() is None:
        time.sleep(0.05)
        laps = max([0, *(line["steps"] for line in read_lines(run / "events.jsonl"))]) / CAPACITY
        if 2 <= laps < 4 or 10 <= laps < 12:
            with suppress(psutil.Error):
                for process in (driver, *driver.children(recursive=True)):
                    name = "driver" if process is driver else process.name().partition(".")[0]
                    usage = process.memory_info()
                    samples[f"{name} {process.pid}"][laps > 5].append(usage.rss - usage.shared)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, driver.args)
    return {name: [round(max(sizes) / 1e6) for sizes in pair] for name, pair in samples.items() if all(pair)}


def checkpoint_seconds(run: Path, rows: int) -> float:
    """Of the last checkpoint of a run that has just filled its replay."""
    if train(run, f"capacity={rows}", f"steps={rows}", "checkpoint_every=1e6").wait():
        sys.exit("The run failed.")
    return [line["took"] for line in read_lines(run / "events.jsonl") if line["event"] == "checkpoint"][-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (early, late) in memory(Path(folder, "memory")).items():
            print(json.dumps({"process": name, "early_mb": early, "late_mb": late, "ratio": round(late / early, 2)}))
        small, large = (checkpoint_seconds(Path(folder, str(rows)), rows) for rows in (CAPACITY, 10 * CAPACITY))
        print(
            json.dumps(
                {
                    "checkpoint_s_1m_rows": small,
                    "checkpoint_s_10m_rows": large,
                    "ratio": round(large / small, 1),
                }
            )
        )
