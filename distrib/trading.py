"""What the `distrib market` commands do, from Python. The names in `__all__` are public.

`reading` holds the flags that say how files are read, as in {"symbol": "ES", "columns": {"time": "T"}}.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from distrib import given
from distrib.errors import DistribError, suggestion
from distrib.given import File, Run
from distrib.market.live import Observer
from distrib.market.settings import MarketSettings, Signal
from distrib.settings import Settings, checked

__all__ = ["backtest", "inspect", "observer", "synth", "train"]

Files = File | Iterable[File]  # order-book files, or folders of them
Reading = Mapping[str, Any] | None

MOST_ROWS = 20_000_000


def inspect(files: Files, *, reading: Reading = None) -> list[dict[str, Any]]:
    """Says what is read from each file, as `distrib market inspect --json` does."""
    check_installed()
    from distrib.market.inspection import survey
    from distrib.market.readers import ReadOptions

    return [{"file": str(path), **found} for path, found in survey(_paths(files), ReadOptions(**_options(reading)))]


def synth(path: File, rows: int = 100_000, *, edge: float = 1, seed: int = 0, signal: str = "linear") -> Path:
    """Writes made-up books to a new Parquet or CSV file. An `edge` of 0 is a random walk, and 1 a clear signal.

    The `signal` is "linear", or one that no straight line fits: "strength" or "product".
    """
    check_installed()
    from distrib.market.synth import synthetic_books, write_books

    rows, edge, seed = _as(int, "rows", rows), _as(float, "edge", edge), _as(int, "seed", seed)
    if not (1 <= rows <= MOST_ROWS and 0 <= edge <= 1 and seed >= 0):
        raise DistribError(f"'rows' is from 1 to {MOST_ROWS:,}, 'edge' from 0 to 1, and 'seed' at least 0.")
    (file,) = _paths([path])
    write_books(synthetic_books(rows, edge, seed, _as(Signal, "signal", signal)), file)
    return file


def train(files: Files, settings: Settings | File | None = None, *, reading: Reading = None, **changes: Any) -> Path:
    """Trains on the first 70% of the books, picks a policy on the next 15%, and returns the run's folder.

    Other keywords are settings, a market's among them, and win over `settings`, which may be a TOML file.
    """
    check_installed()
    from distrib.market import study
    from distrib.market.readers import ReadOptions, read_books

    resolved, options = given.settings(settings, changes, MarketSettings), ReadOptions(**_options(reading))
    loaded = read_books(_paths(files), options)
    notes = list(loaded.notes)
    if loaded.skipped_rows:
        notes.append(f"{loaded.skipped_rows:,} malformed rows were skipped.")
    if resolved.fee_bps is None and resolved.fee_per_lot is None:
        notes.append("No fees were given, so training takes them as zero. State them with --fee-bps or --fee-per-lot.")
    for note in notes:
        print(note, file=sys.stderr)
    return study.train(loaded, options, resolved)


def backtest(
    run: Run,
    files: Files = (),
    *,
    reading: Reading = None,
    fee_bps: float | None = None,
    fee_per_lot: float | None = None,
) -> dict[str, Any]:
    """Plays the last 15% of a run's books, or other files. Returns the verdict and its figures, as in result.json."""
    check_installed()
    from distrib.market.backtest import backtest
    from distrib.storage.folder import RunFolder

    stated = {name: fee for name, fee in (("fee_bps", fee_bps), ("fee_per_lot", fee_per_lot)) if fee is not None}
    fees = checked(stated, MarketSettings).model_dump(include=set(stated))
    return backtest(RunFolder(given.run(run)), _paths(files), _options(reading), fees)


def observer(run: Run) -> Observer:
    """Makes an object that turns live books and fills into the observations that this run's policy was trained on."""
    check_installed()
    from distrib.market.study import Study
    from distrib.storage.folder import RunFolder

    return Observer(Study.stored_in(RunFolder(given.run(run)).first_run())[0].market)


def check_installed() -> None:
    if not (find_spec("pyarrow") and find_spec("databento_dbn")):
        raise DistribError(
            "The market commands need PyArrow and databento-dbn. In the checkout, run: pip install '.[market]'"
        )


def _paths(files: Files) -> list[Path]:
    paths = []
    for file in files if isinstance(files, Iterable) and not isinstance(files, str) else [files]:
        if not isinstance(file, str | os.PathLike):
            raise DistribError(f"Give the names of order-book files or folders, not {given.kind(file)}.")
        paths.append(Path(file).expanduser())
    return paths


def _options(reading: Reading) -> dict[str, Any]:
    """The fields of `ReadOptions` that `reading` gives, each of its proper type."""
    from distrib.market.readers import ReadOptions

    types = {name: hint for name, hint in get_type_hints(ReadOptions).items() if name != "rules"}
    options = _as(dict[str, Any], "reading", reading or {})
    for name in options:
        if name not in types:
            raise DistribError(f"'reading' has no '{name}'.{suggestion(name, types)} It takes: {', '.join(types)}.")
    return {name: _as(types[name], name, value) for name, value in options.items()}


def _as(hint: Any, name: str, value: object) -> Any:
    try:
        return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except ValidationError as error:
        raise DistribError(f"Bad value {value!r} for '{name}': {error.errors()[0]['msg'].lower()}.") from None
