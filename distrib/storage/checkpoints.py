"""The checkpoint format: a folder of safetensors files, and a JSON manifest with their checksums.

A checkpoint is written under a hidden name and renamed when it is whole. No two share a file, so damage
to one leaves the one before it usable.
"""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from distrib import isv
from distrib.background import in_background
from distrib.errors import DistribError
from distrib.files import NewerFormat, read_json, sync_folder, write_durably, write_json, writing
from distrib.learner.backend import Counters, State
from distrib.learner.scaler import Ranges
from distrib.model.network import Network
from distrib.model.policy import network_from
from distrib.model.scales import Scales
from distrib.replay.pages import PageFormat, Pages
from distrib.storage import migrations
from distrib.storage.page_tensors import Tensors, pages_from, tensors_of
from distrib.storage.running_totals import RunningTotals

KEEP = 2  # of the newest checkpoints, and of the newest that have a replay
_FILES_AT_ONCE = 4  # so that one is encoded and hashed while another waits for the disk
_MANIFEST, _LEARNER = "manifest.json", "learner.safetensors"
_VECTORS = ("weights", "target", "first_moment", "second_moment")


@dataclass(frozen=True)
class TrainingState:
    """A learner at one moment, apart from its pages."""

    state: State
    steps: int
    history: RunningTotals
    serials: range  # of the pages that the store held
    ranges: Ranges | None = None  # of the inputs, if they are scaled


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    manifest: dict[str, Any]

    @property
    def network(self) -> Network:
        return network_from(self.manifest["network"])

    @property
    def page_format(self) -> PageFormat:
        return migrations.page_format_in(self.manifest)

    @property
    def has_replay(self) -> bool:
        return bool(self.manifest["has_replay"])

    def record(self) -> TrainingState:
        tensors, manifest = safetensors.numpy.load(self._read(_LEARNER)), self.manifest
        vectors = [
            np.concatenate([tensors[f"{vector}.{name}"].ravel() for name in self.network.shapes]) for vector in _VECTORS
        ]
        weights, target, first, second = vectors
        counters, scales = Counters(**manifest["counters"]), Scales.from_tensors(tensors, self.network.planes)
        state = State(weights, target, first, second, isv.from_named(manifest["isv"]), counters, scales)
        history, serials = RunningTotals(**manifest["history"]), range(*manifest["serials"])
        return TrainingState(state, manifest["steps"], history, serials, Ranges.from_tensors(tensors))

    @property
    def replay_files(self) -> list[str]:
        return sorted(self.manifest["files"].keys() - {_LEARNER})

    def replay(self) -> Iterator[Pages]:
        return map(self.pages_in, self.replay_files)

    def pages_in(self, name: str) -> Pages:
        tensors = migrations.page_fields(safetensors.numpy.load(self._read(name)), self.page_format)
        return pages_from(tensors, self.page_format)

    def verify(self) -> None:
        for name in self.manifest["files"]:
            self._read(name)

    def _read(self, name: str) -> bytes:
        path = self.folder / Path(name).name
        try:
            data = path.read_bytes()
        except OSError as error:
            raise DistribError(f"Cannot read {path}: {error.strerror}.") from None
        if hashlib.sha256(data).hexdigest() != self.manifest["files"][name]:
            raise DistribError(f"{path} is cut short or corrupt: its checksum does not match.")
        return data


def write(
    parent: Path, record: TrainingState, network: Network, page_format: PageFormat, replay: Iterable[Pages] | None
) -> Path:
    """Writes a checkpoint under a hidden name, for `commit`. On failure it leaves nothing behind."""
    folder = parent / f".partial-{uuid.uuid4().hex}"
    try:
        with writing(folder):
            folder.mkdir(parents=True)
        state = record.state
        learned = {
            f"{vector}.{name}": tensor
            for vector in _VECTORS
            for name, tensor in network.tensors(getattr(state, vector)).items()
        }
        learned |= state.scales.tensors() | (record.ranges.tensors() if record.ranges else {})
        files = {_LEARNER: _write_tensors(folder / _LEARNER, learned)}
        if replay is not None:
            files |= _write_replay(folder, replay)
        manifest = {
            "steps": record.steps,
            "counters": asdict(state.counters),
            "isv": isv.named(state.isv),
            "history": asdict(record.history),
            "serials": [record.serials.start, record.serials.stop],
            "network": asdict(network),
            "page_format": asdict(page_format),
            "has_replay": replay is not None,
            "files": files,
        }
        write_json(folder / _MANIFEST, {**manifest, "sha256": _digest(manifest)})
        sync_folder(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _write_tensors(path: Path, tensors: Tensors) -> str:
    """Gives the file's checksum."""
    data = safetensors.numpy.save({key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()})
    write_durably(path, data)
    return hashlib.sha256(data).hexdigest()


def _write_replay(folder: Path, replay: Iterable[Pages]) -> dict[str, str]:
    """Writes a file for each piece while the next is fetched, and gives their checksums by name."""

    def write_piece(name: str, pages: Pages) -> tuple[str, str]:
        return name, _write_tensors(folder / name, tensors_of(pages))

    written: list[Future[tuple[str, str]]] = []
    try:
        for number, pages in enumerate(replay):
            if number >= _FILES_AT_ONCE:
                written[number - _FILES_AT_ONCE].result()
            written.append(in_background(write_piece, f"replay-{number:06}.safetensors", pages))
    finally:
        wait(written)  # or a failed checkpoint's folder would be removed while it is written to
    return dict(file.result() for file in written)


def commit(partial: Path) -> Path:
    """Gives a written checkpoint its number, then removes those that are no longer needed."""
    parent = partial.parent
    numbers = [int(path.stem) for path in parent.iterdir() if path.stem.isdecimal()]
    with writing(partial):
        folder = partial.rename(parent / f"{max(numbers, default=0) + 1:06}")
        sync_folder(parent)
    for older in list(_needless(parent)):
        shutil.rmtree(older.rename(parent / f".partial-{uuid.uuid4().hex}"))  # never a numbered half
    return folder


def _needless(parent: Path) -> Iterator[Path]:
    sound = whole = 0
    for folder in _numbered(parent):
        if whole >= KEEP:
            yield folder
            continue
        with suppress(DistribError):
            has_replay = _open(folder).has_replay
            if sound >= KEEP and not has_replay:
                yield folder
            sound += 1
            whole += has_replay


def partial_files(parent: Path) -> int:
    """Counts the files of the checkpoints that are being written, as a sign that their writer is at work."""
    with suppress(OSError):
        return len(list(parent.glob(".partial-*/*")))
    return 0


def remove_partial(parent: Path) -> None:
    for folder in parent.glob(".partial-*"):
        shutil.rmtree(folder, ignore_errors=True)


def usable(
    parent: Path,
    on_damage: Callable[[Path, str], None],
    verify: Callable[[Checkpoint], object] = Checkpoint.verify,
) -> Iterator[Checkpoint]:
    """The checkpoints that pass `verify`, newest first."""
    for folder in _numbered(parent):
        try:
            checkpoint = _open(folder)
            verify(checkpoint)
        except NewerFormat:
            raise
        except DistribError as error:
            on_damage(folder, str(error))
        else:
            yield checkpoint


def unverified(parent: Path) -> Iterator[Checkpoint]:
    """The checkpoints whose manifests are sound, newest first. Their other files are checked only when read."""
    return usable(parent, on_damage=lambda *_: None, verify=lambda _: None)


def _numbered(parent: Path) -> list[Path]:
    return sorted((path for path in parent.glob("*") if path.name.isdecimal()), key=lambda path: -int(path.name))


def _open(folder: Path) -> Checkpoint:
    manifest = read_json(folder / _MANIFEST)
    if manifest.pop("sha256", None) != _digest(manifest):
        raise DistribError(f"{folder / _MANIFEST} is corrupt: its checksum does not match.")
    return Checkpoint(folder, manifest)


def _digest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
