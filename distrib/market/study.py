"""A market run: which books it was given and how they are split, kept in its folder so that all can be made again."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.files import read_json
from distrib.market.books import Books
from distrib.market.environment import market_environment
from distrib.market.overfitting import overfitting_warning
from distrib.market.own_columns import column_warnings
from distrib.market.readers import Loaded, ReadOptions, read_books
from distrib.market.readers.options import FIRST_RULES
from distrib.market.settings import MarketSettings
from distrib.market.splits import Fold, Market, folds, market_and_first_tape
from distrib.market.tape import Tape
from distrib.model.policy import load_policy
from distrib.run import session
from distrib.storage.folder import RunFolder
from distrib.storage.summary import Summary

_PROBES = 512
_FEWEST_PROBES, _UNRELATED = 50, 0.3


@dataclass(frozen=True)
class Study:
    files: tuple[str, ...]
    options: ReadOptions
    market: Market
    folds: int
    fingerprint: str  # of the books
    probe_times: tuple[int, ...]  # evenly through all that training and validation see, first to last
    probe_mids: tuple[float, ...]
    warnings: tuple[str, ...] = ()  # about the user's columns

    @staticmethod
    def of(loaded: Loaded, options: ReadOptions, settings: MarketSettings) -> tuple["Study", Tape]:
        """A new study, and the tape of its first training span."""
        books, files = loaded.books, tuple(str(path.resolve()) for path in loaded.files)
        seen = np.flatnonzero(books.tradable()[: folds(len(books), settings.folds)[-1].validation.stop])
        probes = seen[np.unique(np.linspace(0, len(seen) - 1, min(_PROBES, len(seen))).round().astype(int))]
        probed = tuple(books.times[probes].tolist()), tuple(books.mids(probes).tolist())
        market, tape = market_and_first_tape(books, settings, options.features, describe_files(files))
        training = books.rows(folds(len(books), settings.folds)[0].training)
        warnings = tuple(column_warnings(training, market.features))
        return Study(files, options, market, settings.folds, books.fingerprint(), *probed, warnings), tape

    @staticmethod
    def stored_in(folder: RunFolder) -> tuple["Study", int]:
        """The study, and the number of this folder's fold, from 0."""
        if (recipe := folder.description().recipe) is None:
            raise DistribError(f"{folder.path} was not trained on a market.")
        try:
            stored = dict(recipe["study"])
            stored["market"] = Market.from_stored(stored["market"])
            stored["options"] = ReadOptions(**{"rules": FIRST_RULES, **stored["options"]})
            stored |= {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
            return Study(**stored), recipe["fold"]
        except (KeyError, TypeError) as error:
            raise DistribError(f"{folder.settings} is damaged: {error}") from None

    @property
    def source(self) -> str:
        return describe_files(self.files)

    def books(self, warn: Callable[[str], None] = lambda warning: print(warning, file=sys.stderr)) -> Books:
        """Reads the run's files again, by the rules that it was trained by, and warns if those misread them."""
        loaded = read_books([Path(file) for file in self.files], self.options)
        if loaded.books.fingerprint() != self.fingerprint:
            raise DistribError(
                f"{self.source} has changed since this run was trained, so its spans are no longer the same."
            )
        if loaded.misread:
            warn(loaded.misread)
        return loaded.books

    def fold(self, books: Books, number: int) -> Fold:
        return folds(len(books), self.folds)[number]

    def test_tape(self, books: Books, number: int) -> Tape:
        return self.market.tape(books.rows(self.fold(books, number).test), self.source, held_out=True)

    def seen_tapes(self, books: Books, number: int, training: Tape | None = None) -> tuple[Tape, Tape]:
        """The training span, unless it is given, and the validation span."""
        fold = self.fold(books, number)
        training = training or self.market.tape(books.rows(fold.training), self.source, held_out=False)
        return training, self.market.tape(books.rows(fold.validation), self.source, held_out=True)

    def environment(self, number: int, training: Tape, validation: Tape) -> Environment:
        market = self.market
        training = market.for_learning(training)
        name = f"market {Path(self.files[0]).name}" + f", fold {number + 1} of {self.folds}" * (self.folds > 1)
        environment = market_environment(name, training, validation, market.terms, market.timing.episode_steps)
        return replace(environment, recipe={"study": asdict(self), "fold": number}, notices=self.warnings)

    def overfitting(self, run: RunFolder, training: Tape, validation: Tape) -> str | None:
        """The warning, if a finished run with these spans deserves it."""
        if not (run.is_finished() and run.final_policy.exists()):
            return None
        steps = read_json(run.summary)["steps"]
        warning = overfitting_warning(load_policy(run.final_policy), steps, self.market, training, validation)
        return f"{run.path.name}: {warning}" if warning and self.folds > 1 else warning

    def unseen(self, books: Books) -> Books:
        """Other books, less all that is no later than what the run has seen, if they cover the same time.

        They stay whole only if their prices there are plainly unrelated to the run's own.
        """
        times, rows = np.array(self.probe_times), np.flatnonzero(books.tradable())
        if not len(rows) or books.times[-1] < times[0] or books.times[0] > times[-1]:
            return books
        shared = (times >= books.times[rows[0]]) & (times <= books.times[-1])
        theirs = np.diff(books.mids(rows[np.searchsorted(books.times[rows], times[shared], side="right") - 1]))
        ours = np.diff(np.array(self.probe_mids)[shared])
        if len(ours) >= _FEWEST_PROBES and abs(ours @ theirs) < _UNRELATED * np.linalg.norm(ours) * np.linalg.norm(
            theirs
        ):
            return books
        return books.rows(slice(int(np.searchsorted(books.times, times[-1], side="right")), None))


def train(loaded: Loaded, options: ReadOptions, settings: MarketSettings) -> Path:
    """Trains every fold, and gives the run's folder. With several folds, that holds a run for each."""
    study, first_tape = Study.of(loaded, options, settings)
    for number in range(study.folds):
        study.test_tape(loaded.books, number)  # too few rows are refused now, not after the training
    tapes = study.seen_tapes(loaded.books, 0, first_tape)
    del first_tape  # so that it goes when its fold is done
    root = (
        RunFolder(settings.out)
        if settings.out
        else RunFolder.unused(f"market-{Path(study.files[0]).name.partition('.')[0]}")
    )
    root.check_free()
    for number in range(study.folds):
        out = root.path if study.folds == 1 else root.fold(number).path
        tapes = study.seen_tapes(loaded.books, number) if number else tapes
        for_fold = settings.for_training(study.market.timing.horizon).model_copy(update={"out": out})
        session.start(study.environment(number, *tapes), for_fold)
        _warn_of_overfitting(study, RunFolder(out), tapes)
    return root.path


def resume(root: RunFolder, changes: Mapping[str, Any]) -> Summary:
    """Resumes one run, or every fold that is not finished, or every fold if there are changes."""
    study, own = Study.stored_in(root.first_run())
    books = study.books()
    if root.settings.exists():
        tapes = study.seen_tapes(books, own)
        summary = session.resume(root, changes, study.environment(own, *tapes))
        _warn_of_overfitting(study, root, tapes)
        return summary
    for number in range(study.folds):
        folder, tapes = root.fold(number), study.seen_tapes(books, number)
        if not folder.settings.exists():
            settings = root.fold(0).description().settings.model_copy(update={"out": folder.path})
            summary = session.start(study.environment(number, *tapes), settings)
        elif changes or not folder.is_finished() or number == study.folds - 1:
            summary = session.resume(folder, changes, study.environment(number, *tapes))
        _warn_of_overfitting(study, folder, tapes)
    return summary


def describe_files(files: Sequence[str | Path]) -> str:
    return str(files[0]) + f" (with {len(files) - 1} more)" * (len(files) > 1)


def _warn_of_overfitting(study: Study, run: RunFolder, tapes: tuple[Tape, Tape]) -> None:
    if warning := study.overfitting(run, *tapes):
        print(warning, file=sys.stderr)
