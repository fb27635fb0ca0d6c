"""Follows the gate controller from thresholds that start too high and too low.

python -m benchmarks.gates FILE [KEY=VALUE ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from distrib.cluster.connection import connected
from distrib.market import study
from distrib.market.readers import ReadOptions, read_books
from distrib.market.settings import MarketSettings
from distrib.settings import checked, parse_assignments
from distrib.storage.lines import read_lines


def follow(file: Path, start: float, given: dict[str, str]) -> dict[str, object]:
    starts = {f"{gate}_start": start for gate in ("gate_threshold", "gate_long", "gate_short")}
    with tempfile.TemporaryDirectory() as out:
        settings = checked({"out": out, "quiet": True, **starts, **given}, MarketSettings)
        run = study.train(read_books([file], ReadOptions()), ReadOptions(), settings)
        lines = [line["isv"] for line in read_lines(run / "metrics.jsonl") if line["steps"] > settings.steps / 2]
    rates, gates = (np.array([line[name] for line in lines]) for name in ("trade_rate", "gate_threshold"))
    target = lines[-1]["gate_target"]
    return {
        "file": file.name,
        "start": start,
        "second_half_in_band": round(float(np.mean((rates >= 0.2 * target) & (rates <= 5 * target))), 2),
        "trade_rate": np.quantile(rates, [0, 0.5, 1]).round(4).tolist(),
        "gate_threshold": np.quantile(gates, [0, 0.5, 1]).round(3).tolist(),
    }


if __name__ == "__main__":
    with connected():
        for start in (0.95, 0.05):
            print(json.dumps(follow(Path(sys.argv[1]), start, parse_assignments(sys.argv[2:]))), flush=True)
