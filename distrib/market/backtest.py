"""Playing a run's test spans, and writing down what came of it."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from distrib.errors import DistribError
from distrib.files import read_json, write_atomically, write_json, writing
from distrib.market.books import Books
from distrib.market.comparisons import FEES_BPS, GATES_OFF, LATENCIES_MS, Trial, baselines, random_traders, with_fee
from distrib.market.features import Numbers
from distrib.market.headline import headline
from distrib.market.linear import LinearModel, fit_linear
from distrib.market.play import Ledger
from distrib.market.readers import read_books
from distrib.market.report import write_report
from distrib.market.splits import Market
from distrib.market.study import Study, describe_files
from distrib.market.tape import NO_BOOK, Tape
from distrib.market.verdict import judge
from distrib.model.policy import load_policy
from distrib.storage.folder import RunFolder

_LIMITS = "The simulator only takes liquidity, and its orders do not move later books."
_OTHER_FEES = (
    "These are not the fees of training. The agent sees its fees and its profit, so it was played afresh and may have "
    "placed other orders. A fee sweep only reprices the fills of its own backtest, so another backtest's sweep can "
    "give a different profit for this fee."
)


def backtest(
    root: RunFolder, files: Sequence[Path], reading: Mapping[str, Any], fees: Mapping[str, Any]
) -> dict[str, Any]:
    """Writes the ledger, the result and the report to a new folder in the run's, and gives the result."""
    study, _ = Study.stored_in(root.first_run())
    market = replace(study.market, terms=replace(study.market.terms, **fees, fees_given=True)) if fees else study.market
    runs = [root] if root.settings.exists() else [root.fold(number) for number in range(study.folds)]
    for run in runs:
        if not run.best_policy.exists():
            raise DistribError(
                f"{run.path} holds no policy yet. Finish the training with `distrib resume {root.path}`."
            )
    warnings = list(study.warnings)
    notes: list[str] = []
    if files:
        trials = [_other_files(study, market, runs[-1], files, reading, warnings, notes)]
    else:
        books = study.books(notes.append)
        trials = [_test_span(study, market, run, books, warnings) for run in runs]
    if (market.terms.fee_bps, market.terms.fee_per_lot) != (study.market.terms.fee_bps, study.market.terms.fee_per_lot):
        notes.append(_OTHER_FEES)

    ledgers = [trial.ledger for trial in trials]
    own = figures(ledgers, market.margin)
    luck, middle_draw = random_traders(trials)
    others = baselines(trials, middle_draw)
    theirs = {name: figures(its, market.margin) for name, its in others.items()}
    span = _time(ledgers[0].tape.times[0]), _time(ledgers[-1].tape.book_times[-1])
    result = {
        **own,
        "first_time": span[0],
        "last_time": span[1],
        "times_played": 1 + _earlier_plays(root, span),
        "source": trials[0].source,
        "decisions": sum(len(ledger.tape) for ledger in ledgers),
        "terms": asdict(market.terms),
        "latency_ms": market.timing.latency / 1e6,
        "folds": [_fold(trial) for trial in trials],
        "baselines": theirs,
        "best_baseline": max((name for name in theirs if name != GATES_OFF), key=lambda name: theirs[name]["profit"]),
        "random_draws": _distribution(luck, own["profit"]),
        "test_seconds": sum(_seconds(ledger.tape) for ledger in ledgers),
        "break_even_fee_bps": _break_even_fee(ledgers),
        "delay_ms": _delays(ledgers),
        "fee_sweep": [
            {"fee_bps": fee, "profit": _profit([with_fee(ledger, fee) for ledger in ledgers])}
            for fee in sorted({*FEES_BPS, market.terms.fee_bps})
        ],
        "latency_sweep": [
            {"latency_ms": latency, "profit": _profit([trial.at_latency(latency) for trial in trials])}
            for latency in sorted({*LATENCIES_MS, market.timing.latency / 1e6})
        ],
        "warnings": warnings,
        "notes": [*notes, *_caveats(trials)],
    }
    result["headline"] = headline(result)
    out = _new_folder(root)
    result |= {"ledger": str(out / "ledger.csv"), "report": str(out / "report.html")}
    write_json(out / "result.json", result)
    write_atomically(out / "ledger.csv", ledger_csv(ledgers).encode())
    write_report(out / "report.html", root.path.name, result, ledgers, others)
    return result


def figures(ledgers: Sequence[Ledger], horizon: int) -> dict[str, Any]:
    equity = np.cumsum(np.concatenate([[0], *(ledger.profits for ledger in ledgers)]))
    return {
        **asdict(judge(ledgers, horizon)),
        "profit": _profit(ledgers),
        "trades": sum(int(ledger.fills.closed_trade.sum()) for ledger in ledgers),
        "fills": sum(len(ledger.fills.books) for ledger in ledgers),
        "turnover": sum(float(np.abs(ledger.fills.quantities).sum()) / ledger.terms.lot_size for ledger in ledgers),
        "drawdown": float((np.maximum.accumulate(equity) - equity).max()),
        "price_move": sum(ledger.price_move for ledger in ledgers),
        "spread_cost": sum(float(ledger.spread_costs.sum()) for ledger in ledgers),
        "depth_cost": sum(float(ledger.depth_costs.sum()) for ledger in ledgers),
        "fees": sum(float(ledger.fees.sum()) for ledger in ledgers),
    }


def ledger_csv(ledgers: Sequence[Ledger]) -> str:
    """The ledger as CSV, with a row for each fill. The cash flows sum to the profit, as every span ends flat."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for fold, ledger in enumerate(ledgers, start=1):
        fills, tape = ledger.fills, ledger.tape
        numbers = {
            "quantity": np.abs(fills.quantities),
            "price": fills.values / fills.quantities,
            "mid": tape.book_mids(fills.books),
            "position": fills.positions,
            "spread_cost": ledger.spread_costs,
            "depth_cost": ledger.depth_costs,
            "fee": ledger.fees,
            "cash_flow": ledger.cash_flows,
        }
        columns = {
            "fold": np.full(len(fills.books), fold),
            "decision_time": _time(tape.times[fills.decisions]),
            "fill_time": _time(tape.book_times[fills.books]),
            "side": np.where(fills.quantities > 0, "buy", "sell"),
            "reason": np.where(fills.forced, "forced close", "order"),
            **{name: [f"{value:.14g}" for value in values.round(10) + 0] for name, values in numbers.items()},
        }
        if fold == 1:
            writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()


def _test_span(study: Study, market: Market, run: RunFolder, books: Books, warnings: list[str]) -> Trial:
    test = books.rows(study.fold(books, Study.stored_in(run)[1]).test)
    return Trial(load_policy(run.path), test, market, study.source, _fitted(study, run, books, warnings))


def _fitted(study: Study, run: RunFolder, books: Books, warnings: list[str]) -> LinearModel:
    """Fits the linear baseline on the agent's own spans and terms, and sees whether the agent overfitted those."""
    training, validation = study.seen_tapes(books, Study.stored_in(run)[1])
    if warning := study.overfitting(run, training, validation):
        warnings.append(warning)
    return fit_linear(training, validation, study.market.terms, study.market.timing.episode_steps)


def _other_files(
    study: Study,
    market: Market,
    run: RunFolder,
    files: Sequence[Path],
    reading: Mapping[str, Any],
    warnings: list[str],
    notes: list[str],
) -> Trial:
    columns = market.features.columns
    if len(reading.get("features", columns)) != len(columns):
        raise DistribError(
            f"This run was trained with {len(columns)} --feature column(s): {', '.join(columns) or 'none'}. "
            "A backtest reads the same ones by itself. If these files name them otherwise, give as many, in that order."
        )
    # A date belongs to one file, so it alone does not carry over from training.
    loaded = read_books(files, replace(replace(study.options, date=None), **reading))
    books = study.unseen(loaded.books)
    source = describe_files([path.resolve() for path in loaded.files])
    notes += loaded.notes
    if not len(books):
        raise DistribError(
            f"All of {source} is from the time that this run was trained or validated on, so it is no test."
        )
    if left_out := len(loaded.books) - len(books):
        notes.append(f"The first {left_out:,} rows were left out: the run was trained or validated on that time.")
    if books.times[-1] < study.probe_times[0]:
        notes.append("These books are older than those of the training, so the policy has seen their future.")
    if loaded.skipped_rows:
        notes.append(f"{loaded.skipped_rows:,} malformed rows were skipped.")
    try:
        linear = _fitted(study, run, study.books(notes.append), warnings)
    except DistribError as error:
        linear = None
        notes.append(f"There is no linear baseline, since it is fitted on the run's own files. {error}")
    return Trial(load_policy(run.path), books, market, source, linear)


def _fold(trial: Trial) -> dict[str, Any]:
    fold: dict[str, Any] = {"head": trial.policy._head, "profit": _profit([trial.ledger])}
    if (linear := trial.linear) and math.isfinite(linear.threshold):
        weights = dict(zip(trial.tape.feature_names, linear.weights.tolist(), strict=True))
        fold["linear"] = {"horizon": linear.horizon, "threshold": linear.threshold, "weights": weights}
    return fold


def _distribution(profits: Numbers, own: float) -> dict[str, float]:
    low, median, high = np.quantile(profits, [0.05, 0.5, 0.95]).tolist()
    return {"draws": len(profits), "low": low, "median": median, "high": high, "as_good": int((profits >= own).sum())}


def _seconds(tape: Tape) -> float:
    """The time from the first decision to the last of each stretch, and so without the gaps."""
    firsts, lasts = tape.stretches()
    return float((tape.times[lasts] - tape.times[firsts]).sum() / 1e9)


def _break_even_fee(ledgers: Sequence[Ledger]) -> float | None:
    """The fee in basis points at which the same fills would earn nothing. None if they earn nothing without one."""
    free, at_one = (_profit([with_fee(ledger, fee) for ledger in ledgers]) for fee in (0, 1))
    return free / (free - at_one) if free > max(at_one, 0) else None


def _delays(ledgers: Sequence[Ledger]) -> dict[str, float] | None:
    """Milliseconds from a decision to its fill: for the agent's orders or, if it sent none, for every decision."""
    sent = [ledger.fills.decisions[~ledger.fills.forced] for ledger in ledgers]
    if not any(map(len, sent)):
        sent = [np.flatnonzero(ledger.tape.fill_books != NO_BOOK) for ledger in ledgers]
    tapes = [ledger.tape for ledger in ledgers]
    delays = np.concatenate(
        [tape.book_times[tape.fill_books[rows]] - tape.times[rows] for tape, rows in zip(tapes, sent, strict=True)]
    )
    if not len(delays):
        return None
    median, high = np.quantile(delays / 1e6, [0.5, 0.9]).tolist()
    return {"median": median, "high": high}


def _caveats(trials: Sequence[Trial]) -> list[str]:
    caveats = [_LIMITS]
    if not trials[0].books.has_sizes:
        caveats.append("The data has no sizes, so the best quote was taken to be deep enough for any order.")
    if beyond := sum(float(trial.ledger.fills.beyond_book.sum()) for trial in trials):
        caveats.append(
            f"Forced closes went a quantity of {beyond:g} beyond the book. "
            "That paid the last level's price, which flatters it."
        )
    return caveats


def _earlier_plays(root: RunFolder, span: tuple[str, str]) -> int:
    results = map(read_json, root.path.glob("backtest-*/result.json"))
    return sum(result["first_time"] <= span[1] and span[0] <= result["last_time"] for result in results)


def _new_folder(root: RunFolder) -> Path:
    number = 1
    with writing(root.path):
        while True:
            with suppress(FileExistsError):
                (folder := root.path / f"backtest-{number}").mkdir()
                return folder
            number += 1


def _profit(ledgers: Sequence[Ledger]) -> float:
    return sum(float(ledger.cash_flows.sum()) for ledger in ledgers)


def _time(nanoseconds: Any) -> Any:
    return np.datetime_as_string(np.asarray(nanoseconds).astype("datetime64[ns]"), timezone="UTC").tolist()
