"""`distrib market`: from order-book files to a verdict."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from distrib import trading
from distrib.cli.options import (
    Actors,
    AsJson,
    Assignments,
    Config,
    Device,
    MetricsPort,
    Out,
    Run,
    Seed,
    Shards,
    Steps,
    given,
)
from distrib.errors import DistribError
from distrib.market.settings import MarketSettings
from distrib.settings import resolve

app = typer.Typer(help="Trade on order-book files.", no_args_is_help=True)


def _reading(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Reading files")


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Order-book files, or folders of them.")]
FeeBps = Annotated[float | None, typer.Option(metavar="X", help="Fee in basis points of each fill's value. 0 counts.")]
FeePerLot = Annotated[float | None, typer.Option(metavar="X", help="Fee in money on each lot traded.")]
Symbol = Annotated[str | None, _reading("The instrument to read, where the files hold several.")]
SkipBadRows = Annotated[bool, _reading("Skip and count malformed rows, instead of stopping.", "--skip-bad-rows")]
Columns = Annotated[
    list[str] | None,
    _reading("A column by name, or by position from 1: time=T, bid=3.", "--column", metavar="ROLE=NAME"),
]
Date = Annotated[str | None, _reading("The day of a file that has only times of day.", metavar="YYYY-MM-DD")]
DateOrder = Annotated[str | None, _reading("How to read a date such as 01/02/2024.", metavar="dmy|mdy|ymd")]
TimeUnit = Annotated[str | None, _reading("The unit of numeric times.", metavar="s|ms|us|ns|days|hhmmss")]
TimeZone = Annotated[str | None, _reading("The zone of times that state none. By default UTC.", metavar="ZONE")]
Decimal = Annotated[str | None, _reading("The decimal mark.", metavar="point|comma")]
PriceScale = Annotated[float | None, _reading("What stored prices are divided by.", metavar="X")]
Levels = Annotated[int | None, _reading("The most levels to keep. By default all, or 10 of changes.", metavar="N")]
OneInstrument = Annotated[bool, _reading("Accept a mid that keeps jumping far and back.", "--one-instrument")]
Features = Annotated[
    list[str] | None,
    _reading("A numeric column for the agent to see. Repeatable.", "--feature", metavar="COLUMN"),
]

_READING = (
    "symbol",
    "skip_bad_rows",
    "columns",
    "date",
    "date_order",
    "time_unit",
    "time_zone",
    "decimal",
    "price_scale",
    "levels",
    "one_instrument",
    "features",
)


@app.callback()
def _needs_its_extra() -> None:
    trading.check_installed()


@app.command()
def inspect(
    context: typer.Context, files: Files, as_json: AsJson = False,
    symbol: Symbol = None, skip_bad_rows: SkipBadRows = False, columns: Columns = None, date: Date = None,
    date_order: DateOrder = None, time_unit: TimeUnit = None, time_zone: TimeZone = None, decimal: Decimal = None,
    price_scale: PriceScale = None, levels: Levels = None, one_instrument: OneInstrument = False,
    features: Features = None,
) -> None:  # fmt: skip
    """Say what is read from each file. With --json, a line for each."""
    from distrib.market.inspection import survey
    from distrib.market.readers import ReadOptions

    options = ReadOptions(**_read_options(context))
    for path, found in survey(files, options):
        if as_json:
            print(json.dumps({"file": str(path), **found}))
        else:
            print(path)
            for name, value in found.items():
                if value not in (None, []):
                    text = (" " if name == "notes" else ", ").join(value) if isinstance(value, list) else value
                    print(f"  {name.replace('_', ' '):<24}{text}")


@app.command()
def synth(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .parquet, .csv, .csv.gz or .csv.zst file.")],
    rows: Annotated[
        int, typer.Option(min=1, max=trading.MOST_ROWS, metavar="N", help="Books, about ten a second.")
    ] = 100_000,
    edge: Annotated[
        float, typer.Option(min=0, max=1, metavar="X", help="0 is a random walk, and 1 a clear signal.")
    ] = 1,
    seed: Annotated[int, typer.Option(min=0, metavar="S")] = 0,
    signal: Annotated[
        str, typer.Option(metavar="linear|strength|product", help="Its shape. No straight line fits the last two.")
    ] = "linear",
) -> None:
    """Make up order books, with or without a planted signal."""
    trading.synth(file, rows, edge=edge, seed=seed, signal=signal)
    print(f"Wrote {rows:,} books with an edge of {edge:g} to {file}")


@app.command()
def train(
    context: typer.Context, files: Files, fee_bps: FeeBps = None, fee_per_lot: FeePerLot = None,
    latency_ms: Annotated[float | None, typer.Option(metavar="X", help="An order's delay. By default 10.")] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Walk forward in K folds.")] = None,
    steps: Steps = None, seed: Seed = None, out: Out = None, actors: Actors = None, shards: Shards = None,
    stop_at: Annotated[float | None, typer.Option(metavar="PROFIT", help="Stop once validation reaches this.")] = None,
    device: Device = None, metrics_port: MetricsPort = None, config: Config = None, assignments: Assignments = None,
    symbol: Symbol = None, skip_bad_rows: SkipBadRows = False, columns: Columns = None, date: Date = None,
    date_order: DateOrder = None, time_unit: TimeUnit = None, time_zone: TimeZone = None, decimal: Decimal = None,
    price_scale: PriceScale = None, levels: Levels = None, one_instrument: OneInstrument = False,
    features: Features = None,
) -> None:  # fmt: skip
    """Train on the first 70% of the books, and pick a policy on the next 15%."""
    settings = resolve(given(context, MarketSettings), config, MarketSettings)
    run = trading.train(files, settings, reading=_read_options(context))
    if not settings.quiet:
        print(f"For the verdict, run: distrib market backtest {shlex.quote(str(run))}", file=sys.stderr)


@app.command()
def backtest(
    context: typer.Context, run: Run,
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE...]", help="Other books to test on.")] = None,
    fee_bps: FeeBps = None, fee_per_lot: FeePerLot = None, as_json: AsJson = False,
    symbol: Symbol = None, skip_bad_rows: SkipBadRows = False, columns: Columns = None, date: Date = None,
    date_order: DateOrder = None, time_unit: TimeUnit = None, time_zone: TimeZone = None, decimal: Decimal = None,
    price_scale: PriceScale = None, levels: Levels = None, one_instrument: OneInstrument = False,
    features: Features = None,
) -> None:  # fmt: skip
    """Play the last 15% of the books, or other files, and give a verdict."""
    reading = _read_options(context)
    result = trading.backtest(run, files or [], reading=reading, fee_bps=fee_bps, fee_per_lot=fee_per_lot)
    print(json.dumps(result) if as_json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    def bounds(interval: tuple[float, float] | None) -> str:
        return "{:,.5g} to {:,.5g}".format(*interval) if interval else "-"

    lines = [f"Verdict: {result['verdict']}. {result['reason']}"]
    lines += [*(f"Warning: {warning}" for warning in result["warnings"]), *result["headline"], ""]
    lines.append(f"{'':<14}{'profit':>12}{'99% bounds':>28}{'drawdown':>12}{'trades':>9}  verdict")
    for name, row in {"agent": result, **result["baselines"]}.items():
        lines.append(
            f"{name:<14}{row['profit']:>12,.5g}{bounds(row['profit_interval']):>28}{row['drawdown']:>12,.5g}"
            f"{row['trades']:>9,}  {row['verdict']}"
        )
    parts = (
        "Price move {price_move:,.5g}, less spread {spread_cost:,.5g}, depth {depth_cost:,.5g} and fees {fees:,.5g}."
    )
    sweep = "; ".join("{profit:,.5g} at {fee_bps:g} bps".format(**point) for point in result["fee_sweep"])
    lines += [
        "",
        parts.format(**result),
        f"Fee sweep, the profit of the same fills: {sweep}.",
        f"This span has been played {result['times_played']} time(s).",
        *result["notes"],
    ]
    return "\n".join([*lines, f"Report: {result['report']}", f"Ledger: {result['ledger']}"])


def _read_options(context: typer.Context) -> dict[str, Any]:
    options = {
        name: value for name in _READING if (value := context.params[name]) not in (None, ()) and value is not False
    }
    if columns := options.pop("columns", None):
        if wrong := [column for column in columns if "=" not in column]:
            raise DistribError(f"--column takes ROLE=NAME, not '{wrong[0]}'.")
        options["columns"] = dict(column.split("=", 1) for column in columns)
    return options
