"""Times the loading of ten-level books and measures its peak memory, at two sizes a factor of ten apart.

python -m benchmarks.market_load [--rows N] [--csv-rows N]
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from distrib.market.readers import ReadOptions, read_books

LEVELS = 10
GROUP_ROWS = 1_000_000


def books(rng: np.random.Generator, start: int, rows: int) -> pa.Table:
    bid = 4800 + 0.25 * rng.integers(-1, 2, rows).cumsum()
    times = 1_700_000_000 * 10**9 + np.arange(start, start + rows) * 1_000_003
    columns = {"timestamp": pa.array(times, pa.timestamp("ns", "UTC"))}
    for level in range(LEVELS):
        for side, prices in (("bid", bid - 0.25 * level), ("ask", bid + 0.25 * (level + 1))):
            columns[f"{side}_price_{level + 1}"] = prices
            columns[f"{side}_size_{level + 1}"] = rng.integers(1, 500, rows)
    return pa.table(columns)


def write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    writer = pyarrow.parquet.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
    with writer(str(path), books(rng, 0, 1).schema) as file:
        for start in range(0, rows, GROUP_ROWS):
            file.write_table(books(rng, start, min(GROUP_ROWS, rows - start)))


def load(path: Path) -> dict[str, float]:
    pa.array([0])  # the first array makes PyArrow import pandas, if that is installed
    began, cpu_began = time.perf_counter(), time.process_time()
    loaded = read_books([path], ReadOptions()).books
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    arrays = sum(array.nbytes for array in vars(loaded).values())
    # getrusage's peak would include that of the parent, which wrote the file.
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return {
        "rows": len(loaded),
        "seconds": round(seconds, 3),
        "cpu_seconds": round(cpu_seconds, 3),
        "arrays_mb": round(arrays / 1e6),
        "peak_mb": round(peak / 1e6),
        "peak_over_arrays": round(peak / arrays, 2),
    }


def load_in_fresh_process(path: Path) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(load, path).result()


def measure(suffix: str, rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"books.{suffix}"
        write(path, rows)
        return load_in_fresh_process(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--csv-rows", type=int, default=2_000_000)
    arguments = parser.parse_args()
    results = {}
    for suffix, rows in (("parquet", arguments.rows), ("csv", arguments.csv_rows)):
        small, large = measure(suffix, rows // 10), measure(suffix, rows)
        growth = round(large["seconds"] / max(small["seconds"], 0.01), 1)
        results[suffix] = {"small": small, "large": large, "time_for_ten_times_the_rows": growth}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
