"""Trains on a file with several seeds, and sets each test span's profit beside the baselines'.

python -m benchmarks.market_profits FILE [--seeds N] [KEY=VALUE ...]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

from distrib import trading
from distrib.settings import parse_assignments


def measure(file: Path, seed: int, given: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        run = trading.train(file, **{"actors": 0, "quiet": True, **given}, seed=seed, out=out)
        seconds = time.perf_counter() - started
        result = trading.backtest(run)
    return {
        "file": file.name,
        "seed": seed,
        "training_seconds": round(seconds),
        **{name: result[name] for name in ("verdict", "profit", "trades", "decisions", "break_even_fee_bps")},
        "baselines": {name: round(its["profit"], 2) for name, its in result["baselines"].items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    for seed in range(arguments.seeds):
        print(json.dumps(measure(arguments.file, seed, parse_assignments(arguments.settings))), flush=True)


if __name__ == "__main__":
    main()
