"""Moves the replay between the shards and the disk. It runs on the driver's node, which has the run folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from distrib.model.network import Network
from distrib.pending import Link
from distrib.replay.pages import PageFormat, Pages
from distrib.replay.shard import Striping
from distrib.replay.store import Store
from distrib.storage import checkpoints
from distrib.storage.checkpoints import Checkpoint, TrainingState


class CheckpointWriter:
    def __init__(self, network: Network, page_format: PageFormat, striping: Striping) -> None:
        self._network, self._format, self._striping = network, page_format, striping

    def save(self, parent: Path, record: TrainingState, shards: Sequence[Link]) -> Path | None:
        """Reads the shards while training goes on, oldest page first, ahead of the pages that replace them.

        Gives None if a shard was lost meanwhile, so that a part of the replay never displaces a whole one.
        """
        store = Store(shards, self._striping, self._format)

        def pieces() -> Iterator[Pages]:
            yield from store.read(record.serials)
            if store.lost:
                raise _ShardLost

        try:
            return checkpoints.write(parent, record, self._network, self._format, pieces())
        except _ShardLost:
            return None

    def load(self, checkpoint: Checkpoint, shards: Sequence[Link], only: Sequence[int] | None = None) -> None:
        """Sends a checkpoint's pages to the shards, or to some of them. A shard keeps the newer of two pages."""
        store = Store(shards, self._striping, self._format)
        if only is not None:
            store.lost = {shard: "not wanted" for shard in range(len(shards)) if shard not in only}
        for pages in checkpoint.replay():
            store.add(self._format.from_other(checkpoint.page_format, pages))
        store.flush()


class _ShardLost(Exception):
    pass
