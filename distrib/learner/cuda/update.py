"""The update as a CUDA graph.

    forward -> loss -+-> backward -> gradients -> adam ------+-> forward ...
                     +-> priorities -+-> sample (the next) --+
                     +-> control ----+

Only the top line is on the critical path. The result is that of running the stages one by one, as the
next batch is drawn after this update's priorities and knobs are written. With an image, `stage_images`
follows `sample`, the convolutions come before `forward`, and their gradients after `backward`.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from distrib import isv
from distrib.learner.backend import Counters, Errors, Placement, Reading, Shapes, State
from distrib.learner.cuda import records, transfers
from distrib.learner.cuda.stages import Stages
from distrib.learner.cuda.transfers import Bytes, Inbox, Outbox
from distrib.model.scales import Scales
from distrib.model.snapshot import Snapshot
from distrib.pending import Done, Pending
from distrib.replay.pages import Behaviour, DevicePages, Pages, raw

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device

STAGES = (
    "sample",
    "stage_images",
    "convolve",
    "forward",
    "loss",
    "backward",
    "convolution_gradients",
    "gradients",
    "adam",
    "priorities",
    "control",
)
GRAPH_SIZES = (64, 32, 16, 8, 4, 2, 1)  # updates in each captured graph; any count is a sum of a few
_MOST_OVERLAPPED_ROWS = 1024  # overlapping launches save time at batch 256, and cost some at 4,096
_MOST_ERRORS_IN_FLIGHT = 1 << 20  # rows

_Piece = tuple[int, int, int]  # the addresses of some pages and of their places on the device, and their count


class CudaBackend:
    device = "cuda"

    def __init__(self, shapes: Shapes, state: State, seed: int, device: "Device") -> None:
        self._device = device
        self._shapes = shapes
        self.updates_at_once = min(max(600_000_000_000 // shapes.work, GRAPH_SIZES[0]), 4096)
        page_format = shapes.page_format
        self._piece = min(page_format.pages_per_piece, shapes.pool_pages)
        self.stages = Stages(device, shapes, seed, self._piece)
        self._inbox = Inbox(device, self._piece * (page_format.dtype.itemsize + records.PLACE.itemsize))
        self._readings = Outbox(device, records.COUNTERS.itemsize + 4 * (isv.SIZE + shapes.network.size))
        self._evictions = Outbox(device, 4 * min(shapes.pool_rows, _MOST_ERRORS_IN_FLIGHT))
        self._inserted = self._copied_out = device.mark()
        self.restore(state)
        self._graphs = {size: device.capture(partial(self._enqueue, size)) for size in GRAPH_SIZES}

    def _enqueue(self, updates: int) -> None:
        device, stages = self._device, self.stages
        may_overlap = self._shapes.batch <= _MOST_OVERLAPPED_ROWS
        stages.sample()
        stages.stage_images()
        for left in reversed(range(updates)):
            stages.convolve()
            # An update's first launch also waits for the side branch, and so cannot start early.
            with device.overlapping(may_overlap and self._shapes.network.convolutions is not None):
                stages.forward()
            with device.overlapping(may_overlap):
                stages.loss()
                after_loss = device.mark()
                stages.backward()
                stages.convolution_gradients()
                stages.gradients()
                stages.adam()
            device.wait("control", after_loss)
            stages.control("control")
            device.wait("priorities", after_loss)
            stages.priorities("priorities")
            device.wait("priorities", device.mark("control"))
            if left:
                stages.sample("priorities")
                stages.stage_images("priorities")
            device.wait("main", device.mark("priorities"))

    def update(self, count: int, behaviour: Behaviour) -> None:
        self.stages.post(behaviour)
        for size, replay in self._graphs.items():
            times, count = divmod(count, size)
            for _ in range(times):
                replay()

    def insert(self, pages: Pages | DevicePages, placement: Placement) -> None:
        self._device.wait("main", self._copied_out)
        places = np.stack([placement.slots, placement.fresh_slots], axis=1, dtype=np.int32).view(np.uint8)
        filled, done = (placement.filled_pages, placement.filled_fresh_pages), 0
        pieces = self._sent(pages, places) if isinstance(pages, np.ndarray) else self._resident(pages, places)
        for pages_at, places_at, count in pieces:
            self.stages.insert(pages_at, places_at, count, placement.new_pages - done, filled)
            done += count
        self._inserted = self._device.mark()

    def _sent(self, pages: Pages, places: Bytes) -> Iterator[_Piece]:
        for start in range(0, len(pages), self._piece):
            some = slice(start, start + self._piece)
            with self._inbox.sent(raw(pages[some]), places[some]) as address:
                yield address, address + pages[some].nbytes, len(places[some])

    def _resident(self, pages: DevicePages, places: Bytes) -> Iterator[_Piece]:
        """Only the places travel, and so the inbox holds those of many pieces."""
        page_bytes, place_bytes = self._shapes.page_format.dtype.itemsize, records.PLACE.itemsize
        at_once = self._piece * page_bytes // place_bytes
        for start in range(0, len(pages), at_once):
            some = places[start : start + at_once]
            with self._inbox.sent(some) as address:
                for first in range(0, len(some), self._piece):
                    count = min(self._piece, len(some) - first)
                    yield pages.address + (start + first) * page_bytes, address + first * place_bytes, count
        pages.keep_until(self._device.mark())

    def copy_out(self, first_slot: int, count: int) -> Callable[[], Pages]:
        """Starts copying up to a piece of the pool's pages, as `insert` left them, beside the updates.

        Gives a function that waits for them. They hold until the next call, and another thread may do all this.
        """
        device, dtype = self._device, self._shapes.page_format.dtype
        pages = self._outgoing[: count * dtype.itemsize].view(dtype)
        device.wait("downloads", self._inserted)
        device.copy(pages.ctypes.data, int(self.stages.pages) + first_slot * dtype.itemsize, pages.nbytes, "downloads")
        arrived = self._copied_out = device.mark("downloads")

        def result() -> Pages:
            arrived.synchronize()
            return pages

        return result

    @cached_property
    def _outgoing(self) -> Bytes:
        return self._device.pinned(self._piece * self._shapes.page_format.dtype.itemsize)

    def rescale(self, scales: Scales) -> None:
        self._scales = scales
        transfers.write(self._device, int(self.stages.scales), scales.pairs(self._shapes.network.scale_entries))

    def read(self) -> Pending[Reading]:
        stages = self.stages
        head = records.COUNTERS.itemsize
        scales = self._scales

        def parse(data: Bytes) -> Reading:
            floats = data[head:].view(np.float32)
            return Reading(
                Snapshot(floats[isv.SIZE :], floats[: isv.SIZE], scales),
                Counters(*data[:head].view(np.int64).tolist()),
            )

        weights = int(stages.masters["weights"][0]), 4 * self._shapes.network.size
        return self._readings.fetch([(int(stages.counters), head), (int(stages.isv), 4 * isv.SIZE), weights], parse)

    def errors(self, first_slot: int, count: int) -> Pending[Errors]:
        steps = self._shapes.page_format.steps
        start = int(self.stages.errors)
        before_wrap = min(count, self._shapes.pool_pages - first_slot)
        spans = [
            (start + 4 * steps * first_slot, 4 * steps * before_wrap),
            (start, 4 * steps * (count - before_wrap)),
        ]
        if 4 * steps * count <= self._evictions.size:
            return self._evictions.fetch(spans, lambda data: data.view(np.float32).reshape(count, steps))
        parts = [transfers.read(self._device, address, np.float32, size // 4) for address, size in spans if size]
        return Done(np.concatenate(parts).reshape(count, steps))

    def pages(self, first_slot: int, count: int) -> Pages:
        dtype = self._shapes.page_format.dtype
        pages = transfers.read(self._device, int(self.stages.pages) + first_slot * dtype.itemsize, dtype, count)
        pages["errors"] = self.errors(first_slot, count).result()
        return pages

    def state(self) -> State:
        size = self._shapes.network.size
        reading = self.read().result()
        _, target, first, second = (
            transfers.read(self._device, address, np.float32, size) for address in self.stages.masters[0].item()
        )
        snapshot = reading.snapshot
        return State(snapshot.weights, target, first, second, snapshot.isv, reading.counters, snapshot.scales)

    def restore(self, state: State) -> None:
        stages = self.stages
        vectors = state.weights, state.target, state.first_moment, state.second_moment, state.isv
        for address, vector in zip((*stages.masters[0].item(), int(stages.isv)), vectors, strict=True):
            transfers.write(self._device, address, vector)
        transfers.write(self._device, int(stages.counters), np.array(astuple(state.counters), np.int64))
        self.rescale(state.scales)
        stages.pack()
