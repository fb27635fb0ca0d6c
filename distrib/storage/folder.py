"""A run folder: what it holds, where it goes, and who may write it."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from distrib.envs.environment import Environment
from distrib.envs.origin import Origin
from distrib.errors import DistribError
from distrib.files import read_json, write_atomically, write_durably, write_json, writing
from distrib.model.policy import BEST_FILE, FINAL_FILE, spaces_from
from distrib.model.spaces import Spaces
from distrib.settings import Settings, checked
from distrib.storage.lines import read_lines
from distrib.storage.summary import Summary, summary_file

_RESERVED_BYTES = 1 << 16


@dataclass(frozen=True)
class Description:
    origin: Origin
    settings: Settings
    spaces: Spaces
    recipe: dict[str, Any] | None = None
    eval_origin: Origin | None = None  # of a separate environment for evaluations

    @property
    def env(self) -> str:
        return self.origin.env

    @staticmethod
    def of(environment: Environment, settings: Settings) -> "Description":
        separate = environment.separate_evaluation
        eval_origin = Origin.of(separate) if separate else None
        return Description(Origin.of(environment), settings, environment.spaces, environment.recipe, eval_origin)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = lasting(Path(path))
        self.settings = self.path / "settings.json"
        self.summary = self.path / "summary.json"
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "events.jsonl"
        self.episodes = self.path / "episodes.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.requests = self.path / "requests"
        self.best_policy = self.path / BEST_FILE
        self.final_policy = self.path / FINAL_FILE
        self._lock = self.path / ".lock"
        self._reserve = self.path / ".reserve"

    @staticmethod
    def unused(env: str) -> "RunFolder":
        """A new folder under runs/, named after the environment and the time."""
        stem = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', env).strip('-.')[-60:]}-{time.strftime('%Y%m%d-%H%M%S')}"
        parent, number = lasting(Path("runs")), 1
        _check_is_text(parent)
        with writing(parent):
            parent.mkdir(parents=True, exist_ok=True)
            while True:
                with suppress(FileExistsError):
                    (path := parent / (stem if number == 1 else f"{stem}-{number}")).mkdir()
                    return RunFolder(path)
                number += 1

    def fold(self, number: int) -> "RunFolder":
        """The folder of one fold, counted from 0, of a run that walks forward."""
        return RunFolder(self.path / f"fold-{number + 1}")

    def seed(self, seed: int) -> "RunFolder":
        return RunFolder(self.path / f"seed-{seed}")

    def seeds(self) -> "list[RunFolder]":
        """The runs of several seeds that this folder holds, in order. A folder that is itself a run holds none."""
        if self.settings.exists():
            return []
        numbers = (file.parent.name.removeprefix("seed-") for file in self.path.glob(f"seed-*/{self.settings.name}"))
        return [self.seed(seed) for seed in sorted(int(number) for number in numbers if number.isdecimal())]

    def first_run(self) -> "RunFolder":
        return self.fold(0) if not self.settings.exists() and self.fold(0).settings.exists() else self

    def is_finished(self) -> bool:
        return self.summary.exists() and read_json(self.summary)["outcome"] in ("finished", "reached_target")

    def check_free(self) -> None:
        for path in (*self._contents(), self.fold(0).path, *(seed.path for seed in self.seeds())):
            if path.exists():
                raise DistribError(
                    f"{self.path} already holds a run ({path.name}). "
                    "Give another --out, or continue it with `distrib resume`."
                )

    @contextmanager
    def claimed(self, description: Description) -> Iterator[None]:
        """Starts a new run here. If it fails before it has taken a step, the folder is left free."""
        _check_is_text(self.path)
        self.check_free()
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        is_cleared = False
        try:
            with self.locked():
                self.check_free()
                try:
                    self.describe(description)
                    yield
                except Exception:
                    if is_cleared := not any(line.get("steps") for line in read_lines(self.metrics)):
                        self._clear()
                    raise
        finally:
            if is_cleared:
                with suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    self.path.rmdir()

    def reserve_room(self) -> None:
        """Sets some of the disk aside, so that the summary and the last events can be written when it is full."""
        write_durably(self._reserve, os.urandom(_RESERVED_BYTES))  # zeros would take no room on a disk that compresses

    def release_room(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

    def write_summary(self, summary: Summary) -> None:
        self.release_room()
        write_atomically(self.summary, summary_file(summary))

    def _contents(self) -> tuple[Path, ...]:
        logs, policies = (self.summary, self.metrics, self.events, self.episodes), (self.best_policy, self.final_policy)
        return self.settings, *logs, *policies, self.checkpoints, self.requests

    def _clear(self) -> None:
        """Removes what this run has written. `check_free` has shown that none of it was there before."""
        for path in self._contents():
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system frees the lock when its holder dies, however it dies."""
        lock = FileLock(self._lock)
        with writing(self._lock):
            try:
                lock.acquire(timeout=0.5)  # `is_live` holds it for an instant
            except Timeout:
                raise DistribError(f"Another process is writing {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def is_live(self) -> bool:
        with writing(self._lock):
            try:
                with FileLock(self._lock, timeout=0.1):
                    return False
            except Timeout:
                return True

    def describe(self, description: Description) -> None:
        settings = description.settings.model_dump(mode="json", exclude_none=True, exclude={"out"})
        content = {**asdict(description.origin), "settings": settings, "spaces": asdict(description.spaces)}
        content |= {"eval_env": asdict(description.eval_origin)} if description.eval_origin else {}
        write_json(self.settings, content | ({"recipe": description.recipe} if description.recipe else {}))

    def description(self) -> Description:
        if self.first_run() is not self:
            raise DistribError(f"{self.path} holds a run for each fold. Give one of them, such as {self.fold(0).path}.")
        if seeds := self.seeds():
            raise DistribError(f"{self.path} holds a run for each seed. Give one of them, such as {seeds[0].path}.")
        if not self.settings.is_file():
            raise DistribError(f"{self.path} is not a run folder: it has no {self.settings.name}.")
        stored = read_json(self.settings)
        try:
            # Naming every field keeps DISTRIB_* variables from changing what the run was.
            values = {name: field.default for name, field in Settings.model_fields.items()} | stored["settings"]
            origin, spaces = Origin.from_stored(stored), spaces_from(stored["spaces"])
            eval_origin = Origin.from_stored(stored["eval_env"]) if "eval_env" in stored else None
            return Description(origin, checked(values), spaces, stored.get("recipe"), eval_origin)
        except (AttributeError, KeyError, TypeError, DistribError) as error:
            raise DistribError(f"{self.settings} is damaged: {error}") from None


def _check_is_text(path: Path) -> None:
    """Refuses a path that is not UTF-8, since it goes into the metrics and the report, which hold only text."""
    if re.search("[\ud800-\udfff]", str(path)):
        raise DistribError(f"The path {str(path)!a} has bytes that are not UTF-8. Give another --out.")


def lasting(path: Path) -> Path:
    """An absolute path. A Ray job works in a copy that Ray deletes, so there a relative one starts from ~/distrib."""
    in_job_copy = {"runtime_resources", "working_dir_files"} <= set(Path.cwd().parts)
    return ((Path.home() / "distrib" if in_job_copy else Path.cwd()) / path.expanduser()).resolve()
