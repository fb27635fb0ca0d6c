"""Trains tasks × seeds × variants side by side on Ray, and reports how many runs reach their target.

    python -m benchmarks.learning OUT --tasks small --variants on constants --seeds 0 1 2 3 4

Results go to OUT/results.jsonl as they come, and a trial that is already there is not run again. The table and the
plot, OUT/table.md and OUT/plot.png, are of the tasks and budgets that were asked for.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import ray

from benchmarks.learning import peers, summary, trials
from benchmarks.learning.suite import PEERS, TASK_GROUPS, TASKS, VARIANT_GROUPS
from benchmarks.learning.trials import Result, Trial
from distrib.cluster.base import Resources
from distrib.cluster.connection import connected
from distrib.storage.lines import read_lines


def side_by_side(waiting: Sequence[Trial], resources: Resources) -> Iterator[Result]:
    """A trial takes one core, and all share the GPUs."""
    gpu_share = min(1, int(1000 * resources.gpus / resources.cpus) / 1000)
    run = ray.remote(num_cpus=1, num_gpus=gpu_share, max_calls=0, max_retries=0)(trials.in_process)
    running = [run.remote(trial, replace(resources, cpus=8, nodes=1)) for trial in waiting]
    while running:
        (done,), running = ray.wait(running)
        yield ray.get(done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["small"], choices=[*TASK_GROUPS, *TASKS])
    parser.add_argument(
        "--variants", nargs="+", default=["on"], help=f"{', '.join(VARIANT_GROUPS)}, on, or KEY=VALUE[+KEY=VALUE...]"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--share", type=float, default=1, help="of each task's step budget")
    parser.add_argument("--whole", action="store_true", help="one run at a time, as distrib train does it")
    arguments = parser.parse_args()
    names = [name for word in arguments.tasks for name in TASK_GROUPS.get(word, [word])]
    budgets = {name: round(TASKS[name].steps * arguments.share) for name in names}
    variants = [variant for word in arguments.variants for variant in VARIANT_GROUPS.get(word, [word])]

    arguments.out.mkdir(parents=True, exist_ok=True)
    log = arguments.out / "results.jsonl"
    results = [Result(**line) for line in read_lines(log) if budgets.get(line["task"]) == line["steps"]]
    done = {Trial(result.task, result.variant, result.seed, result.steps) for result in results}
    pairs = [
        (task, variant)
        for variant in variants
        for task in names
        if variant not in PEERS or peers.suits(variant, TASKS[task])
    ]
    asked = [Trial(task, variant, seed, budgets[task]) for seed in arguments.seeds for task, variant in pairs]
    if waiting := [trial for trial in asked if trial not in done]:
        with connected() as cluster, log.open("a", buffering=1) as file:
            for result in map(trials.whole, waiting) if arguments.whole else side_by_side(waiting, cluster.resources()):
                results.append(result)
                print(json.dumps(asdict(result)), file=file)
                print(
                    f"{result.task} {result.variant} seed {result.seed}: {result.final:.4g} in {result.seconds} s",
                    flush=True,
                )
    table = "\n".join(make(results) for make in (summary.headline, summary.table, summary.bounds_table))
    (arguments.out / "table.md").write_text(table)
    summary.plot(results, arguments.out / "plot.png")
    print(table)


if __name__ == "__main__":
    main()
