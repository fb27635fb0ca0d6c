"""The table of docs/performance.md, as JSON and as a plot.

    python -m benchmarks OUT [PART ...]

The parts are `update`, `images`, `share`, `throughput`, `chunks`, `rllib` and `start`, which need a GPU,
and `start_in_process` and `cpu`. By default all that this machine can run. A part's rows replace its earlier ones in
OUT/table.json.

`gymnax`, `atari`, `pong`, `atari_scores` and `market` are whole runs on a GPU.
"""

import json
import math
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import end_to_end, whole_runs
from benchmarks.end_to_end import LIKE_RLLIB
from distrib import DistribError, Settings
from distrib.cluster.connection import connected
from distrib.envs.environment import find
from distrib.learner import devices
from distrib.replay.pages import PageFormat
from distrib.run.networks import network_for
from distrib.run.plan import pool_page_bytes
from distrib.run.session import suited


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    target: float | None
    details: dict[str, Any]
    at_most: bool = False


def update() -> Iterator[Row]:
    return _updates({("mlp", 32): 4, ("mlp", 256): 4, ("mlp", 4096): 3})


def images() -> Iterator[Row]:
    return _updates({("grid", 128): 1, ("atari", 32): 1, ("atari", 128): 1})


def _updates(targets: dict[tuple[str, int], float]) -> Iterator[Row]:
    from benchmarks import update as timing
    from benchmarks.yardstick import MILLION, TORSOS, filled_backend
    from distrib.learner.cuda.device import Device

    device = Device()
    for (torso, batch), target in targets.items():
        backend = filled_backend(device, batch, TORSOS[torso])
        ours, theirs = timing.update_microseconds(device, backend), timing.peer_microseconds(torso, batch)
        details = {"distrib_us": ours, "jax_us": theirs, "stages_us": timing.stage_microseconds(device, backend)}
        yield Row(f"Update, {torso} at batch {batch}, times JAX's speed", min(theirs.values()) / ours, target, details)
        if (torso, batch) == ("mlp", 256):
            tenfold = replace(TORSOS[torso], rows=10 * MILLION)
            large = timing.update_microseconds(device, filled_backend(device, batch, tenfold))
            yield Row(
                "Time with a pool of 10M rows, over 1M",
                large / ours,
                1.2,
                {"us": [ours, large]},
                at_most=True,
            )
            fused, apart = timing.controller_microseconds(device, backend)
            yield Row(
                "Fused controllers, times separate launches' speed",
                apart / fused,
                None,
                {"us": [fused, apart]},
            )


def share() -> Iterator[Row]:
    """Updates a second through Ray, over the bare graph's. The defaults' replay ratio follows the run's length."""
    with connected():
        yield _share("a short run's defaults", None, steps=500_000)
        yield _share("a long run's defaults", None, steps=8_000_000)
        tenth = 400_000 / 10 / 16 * pool_page_bytes(PageFormat(16, 4, "float32", 2)) / 1e6
        yield _share("a store of 10x the pool", None, steps=500_000, capacity=400_000, pool_mb=tenth)
        yield _share("two layers of 256", 0.75, steps=6_000_000, replay_ratio=8, **LIKE_RLLIB)
        yield _share("the same with CPU actors", None, steps=6_000_000, replay_ratio=8, gpu_actors=False, **LIKE_RLLIB)


def _share(name: str, target: float | None, **given: Any) -> Row:
    from benchmarks import update as timing
    from benchmarks.yardstick import filled_backend, with_vectors
    from distrib.learner.cuda.device import Device

    given["device"] = "cuda"
    cartpole, settings = suited(find("CartPole-v1"), Settings(**given), None)
    device, torso = Device(), with_vectors(network_for(cartpole.spaces, settings))
    bare = 1e6 / timing.update_microseconds(device, filled_backend(device, settings.batch, torso))
    measured = end_to_end.rates(**given)
    return Row(
        f"Share of the bare graph's rate, {name}: batch {settings.batch}, replay ratio {settings.replay_ratio:g}",
        measured.updates_per_s / bare,
        target,
        {"bare_updates_per_s": bare, **asdict(measured)},
    )


def throughput() -> Iterator[Row]:
    with connected():
        one, twelve = (
            end_to_end.rates(
                steps, replay_ratio=1, actors=actors, envs_per_actor=1024, shards=2, gpu_actors=False, **LIKE_RLLIB
            )
            for actors, steps in ((1, 2_000_000), (12, 20_000_000))
        )
        yield Row(
            "12 actors' steps, over 12 x one's",
            twelve.steps_per_s / (12 * one.steps_per_s),
            0.75,
            {"one": asdict(one), "twelve": asdict(twelve)},
        )


def chunks() -> Iterator[Row]:
    """With chunks so small that handling them is all that the learner does."""
    measured = end_to_end.rates(1_000_000, replay_ratio=1, actors=12, envs_per_actor=16, rollout_steps=16, **LIKE_RLLIB)
    yield Row("Chunks a second", measured.steps_per_s / 256, None, asdict(measured))


def rllib() -> Iterator[Row]:
    peer = {runners: end_to_end.rllib_rows_per_s(runners, seconds=10) for runners in (0, 4)}
    ours = end_to_end.rates(6_000_000, replay_ratio=8, **LIKE_RLLIB)
    yield Row(
        "Rows trained a second, times RLlib's",
        256 * ours.updates_per_s / max(peer.values()),
        500,
        {"rllib_rows_per_s": peer, **asdict(ours)},
    )


def start() -> Iterator[Row]:
    first, second = (end_to_end.seconds_to_first_update("--device", "cuda") for _ in range(2))
    yield Row("Seconds to the first update, warm cache", second, 4, {"first_run_s": first}, at_most=True)


def start_in_process() -> Iterator[Row]:
    times = [end_to_end.seconds_to_first_update("--device", "cpu", "--actors", "0") for _ in range(5)]
    yield Row("Seconds to the first update in one process", sorted(times)[2], 2, {"runs_s": times}, at_most=True)


def cpu() -> Iterator[Row]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    seeds = range(10)
    peer = end_to_end.sb3_seconds_to_solve(seeds)
    with connected():
        ours = [end_to_end.seconds_to_solve(seed) for seed in seeds]
    ratio = statistics.mean(race["seconds"] for race in peer) / statistics.mean(ours)
    yield Row("CartPole on two cores, times tuned SB3's speed", ratio, 2, {"distrib_s": ours, "sb3": peer})


def gymnax() -> Iterator[Row]:
    for game in ("Breakout", "Asterix", "SpaceInvaders"):
        ours, theirs = whole_runs.on_gymnax(f"{game}-MinAtar"), whole_runs.pqn_on_gymnax(f"{game}-MinAtar")
        details = {"distrib": asdict(ours), "pqn": asdict(theirs)}
        yield Row(f"{game}, cold, times PQN's speed", theirs.cold_seconds / ours.cold_seconds, 2, details)
        yield Row(f"{game}, warm, times PQN's speed", theirs.warm_seconds / ours.warm_seconds, None, {})
        yield Row(f"{game}, share of PQN's return", ours.mean_return / theirs.mean_return, 0.95, {})


def atari() -> Iterator[Row]:
    alone, training = whole_runs.emulator_steps_per_s("pong"), whole_runs.atari_rates("ALE/Pong-v5")
    details = {"alone_steps_per_s": alone, **asdict(training)}
    yield Row("Atari steps in training, over ale-py's alone", training.steps_per_s / alone, 0.7, details)


def pong() -> Iterator[Row]:
    for seed in range(3):
        seconds = whole_runs.seconds_to_return("ALE/Pong-v5", 2_000_000, 18, seed)
        yield Row(f"Seconds to +18 at Pong, seed {seed}", seconds, 150, {}, at_most=True)


def atari_scores() -> Iterator[Row]:
    for game, rainbow in whole_runs.RAINBOW_AT_5M.items():
        ours = whole_runs.training_return(f"ALE/{game}-v5", 5_000_000)
        yield Row(f"{game} after 5M steps, over Rainbow's return", ours / rainbow, 1, {"return": ours})


def market() -> Iterator[Row]:
    from benchmarks import market_gpu

    measured = market_gpu.training(market_gpu.environment(), 200_000_000)
    yield Row("Market steps a second in training, in millions", measured.steps_per_s / 1e6, 25, asdict(measured))


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    part.__name__: part for part in (update, images, share, throughput, chunks, rllib, start, start_in_process, cpu)
}
PARTS |= {part.__name__: part for part in (gymnax, atari, pong, atari_scores, market)}


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    rows = [row for row in rows if row["target"] and math.isfinite(row["value"])][::-1]
    margins = [(row["value"] / row["target"]) ** (-1 if row["at_most"] else 1) for row in rows]
    figure = Figure((9, 0.4 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [row["measure"] for row in rows],
        margins,
        color=["#2563b0" if margin >= 1 else "#c62f3b" for margin in margins],
    )
    axes.bar_label(bars, [f"{row['value']:.4g} (target {row['target']:g})" for row in rows], padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="margin: 1 is the target, and more is better", xlim=(0, 1.5 * max(margins)))
    figure.savefig(path, dpi=110)


def main() -> None:
    if len(sys.argv) < 2 or set(sys.argv[2:]) - PARTS.keys():
        sys.exit(__doc__)
    try:
        hardware, default = devices.cuda().name, list(PARTS)
    except DistribError:
        hardware, default = "no GPU", ["start_in_process", "cpu"]
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    table = json.loads((out / "table.json").read_text()) if (out / "table.json").exists() else {}
    for name in sys.argv[2:] or default:
        table[name] = []
        for row in PARTS[name]():
            table[name].append(asdict(row) | {"hardware": f"{hardware}, {os.cpu_count()} CPUs"})
            print(json.dumps(table[name][-1]), flush=True)
        (out / "table.json").write_text(json.dumps(table, indent=1) + "\n")
    plot([row for name in PARTS for row in table.get(name, [])], out / "table.png")


main()
