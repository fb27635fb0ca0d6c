"""The learner's client for the shards.

The learner makes every call that changes a shard, and calls from one caller keep their order. So what
a draw sees depends on the schedule alone, never on timing.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.pending import Link, Pending, WorkerLost
from distrib.replay.pages import Chunk, PageFormat, Pages, Serials, joined, selected
from distrib.replay.shard import Striping

Fetch = list[tuple[int, Link, Pending[Pages]]]

_MOST_UNANSWERED = 8  # writes for each shard; beyond it the learner waits, so no queue can grow


class Store:
    def __init__(self, shards: Sequence[Link], striping: Striping, page_format: PageFormat) -> None:
        self.striping = striping
        self.next_serial = 0
        self.lost: dict[int, WorkerLost] = {}  # shards that have failed; they are left out until replaced
        self._shards = list(shards)
        self._format = page_format
        self._writes: list[deque[Pending[None]]] = [deque() for _ in shards]

    @property
    def live(self) -> range:
        """The serials that the store holds."""
        return range(max(0, self.next_serial - self.striping.capacity), self.next_serial)

    def add_chunk(self, chunk: Pending[Chunk]) -> Serials:
        """Numbers a chunk's pages. The shards get the chunk from where it was made, not from here."""
        serials = self.number(len(chunk.result().pages))
        for shard, _ in self._by_shard(serials):
            self._write(shard, "add_chunk", chunk, int(serials[0]))
        return serials

    def number(self, count: int) -> Serials:
        """The serials of the next `count` pages."""
        self.next_serial += count
        return np.arange(self.next_serial - count, self.next_serial)

    def write_errors(self, serials: Serials, errors: NDArray[np.float32]) -> None:
        for shard, share in self._by_shard(serials):
            self._write(shard, "write_errors", serials[share], errors[share])

    def request(self, serials: Serials, or_older: bool = False) -> Fetch:
        shares = [(shard, self._shards[shard], serials[share]) for shard, share in self._by_shard(serials)]
        return [(shard, link, link.call("fetch", share, or_older)) for shard, link, share in shares]

    def collect(self, fetch: Fetch) -> Pages:
        """The requested pages, less any that were overwritten or lost with a shard."""
        answers = [self._wait(shard, answer) for shard, link, answer in fetch if link is self._shards[shard]]
        return joined(self._format.blank(0), *(pages for pages in answers if pages is not None))

    def add(self, pages: Pages) -> None:
        """Puts pages that already have serials in the shards."""
        for shard, share in self._by_shard(pages["serial"]):
            self._write(shard, "add", selected(pages, share))

    def read(self, serials: range, or_older: bool = False) -> Iterator[Pages]:
        """Yields the pages of `serials` that are held, oldest first, in pieces of a bounded size."""
        for first in serials[:: self._format.pages_per_piece]:
            piece = np.arange(first, min(first + self._format.pages_per_piece, serials.stop))
            pages = self.collect(self.request(piece, or_older))
            if len(pages):
                yield selected(pages, pages["serial"].argsort())

    def catch_up(self) -> None:
        """Continues the serials from the newest page that any shard holds."""
        answers = [link.call("newest_serial") for link in self._shards]
        newest = [self._wait(shard, answer) for shard, answer in enumerate(answers)]
        self.next_serial = max([self.next_serial, *(serial + 1 for serial in newest if serial is not None)])

    def replace(self, shard: int, link: Link) -> None:
        self._shards[shard] = link
        self._writes[shard].clear()
        self.lost.pop(shard, None)

    def flush(self) -> None:
        """Waits until every write has reached its shard."""
        for shard, writes in enumerate(self._writes):
            while writes:
                self._wait(shard, writes.popleft())

    def _by_shard(self, serials: Serials) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        owners = self.striping.shard_of(serials)
        for shard in np.flatnonzero(np.bincount(owners)).tolist():  # np.unique would import numpy.ma at the start
            if shard not in self.lost:
                yield shard, owners == shard

    def _write(self, shard: int, method: str, *arguments: Any) -> None:
        writes = self._writes[shard]
        writes.append(self._shards[shard].call(method, *arguments))
        if len(writes) > _MOST_UNANSWERED:
            self._wait(shard, writes.popleft())

    def _wait(self, shard: int, answer: Pending[Any]) -> Any:
        if shard not in self.lost:
            try:
                return answer.result()
            except WorkerLost as loss:
                self.lost[shard] = loss
        return None
