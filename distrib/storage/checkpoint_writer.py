"""Moves the replay between the shards and the disk. It runs on the driver's node, which has the run folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from distrib.model.network import Network
from distrib.pending import Link, WorkerLost
from distrib.replay.pages import PageFormat, Pages
from distrib.replay.shard import Striping
from distrib.replay.store import Store
from distrib.storage import checkpoints
from distrib.storage.checkpoints import Checkpoint, TrainingState


class CheckpointWriter:
    def __init__(self, network: Network, page_format: PageFormat, striping: Striping) -> None:
        self._network = network
        self._format = page_format
        self._striping = striping

    def save(self, parent: Path, record: TrainingState, shards: Sequence[Link] | None) -> Path | None:
        """Reads the shards while training goes on, oldest page first, ahead of the pages that replace them.

        Gives None if a shard was lost meanwhile, so that a part of the replay never displaces a whole one. With no
        `shards`, the checkpoint has no replay.
        """
        if shards is None:
            return checkpoints.write(parent, record, self._network, self._format, None)
        store = Store(shards, self._striping, self._format)

        def pieces() -> Iterator[Pages]:
            yield from store.read(record.serials)
            if store.lost:
                raise _ShardLost

        try:
            return checkpoints.write(parent, record, self._network, self._format, pieces())
        except _ShardLost:
            return None

    def load(self, checkpoint: Checkpoint, name: str, shards: Sequence[Link], only: Sequence[int]) -> list[int]:
        """Sends some of the shards their pages from one file, and gives those of them that were lost meanwhile.

        A shard keeps the newer of two pages.
        """
        store = Store(shards, self._striping, self._format)
        store.lost = {shard: WorkerLost("not wanted") for shard in range(len(shards)) if shard not in only}
        store.add(self._format.from_other(checkpoint.page_format, checkpoint.pages_in(name)))
        store.flush()
        return [shard for shard in only if shard in store.lost]


class _ShardLost(Exception):
    pass
