"""The device's buffers, and the launch of each kernel over them."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from distrib import isv
from distrib.learner.backend import Shapes
from distrib.learner.cpu.priorities import level_sizes, refresh_groups
from distrib.learner.cpu.visits import CELLS_PER_ROW
from distrib.learner.cuda import records
from distrib.learner.cuda.kernels import Kernels
from distrib.learner.cuda.layout import CONTROL_THREADS, FANOUT, THREADS, Layout
from distrib.learner.cuda.records import value
from distrib.learner.cuda.source import source
from distrib.model.convolution import Convolution, Convolutions
from distrib.replay.pages import NO_ERROR, Behaviour

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device, Lane

_WARP_ROWS, _SLICE_COLUMNS = 16, 64  # as in convolutions.cu


def image_threads(convolutions: Convolutions, layout: Layout, images: int) -> int:
    """The threads that `stage_images` needs."""
    height, width, _ = convolutions.layers[0].input_shape
    return images * height * width * int(layout.convolutions[0]["channels"]) // 8


def convolve_warps(layer: Convolution, images: int) -> int:
    """The warps that one pass of `convolve` needs."""
    return -(-images * layer.height * layer.width // _WARP_ROWS)


class Stages(Kernels):
    """Holds the device's buffers, and launches each stage of the update.

    Whatever varies is in the buffers, so the launches can be captured.
    """

    def __init__(self, device: "Device", shapes: Shapes, seed: int, most_inserted: int) -> None:
        self._shapes = shapes
        self._seed = np.uint64(seed)
        self.layout = layout = Layout(shapes)
        super().__init__(device, source(shapes, layout))
        network = shapes.network
        rows = layout.rows
        new = self.zeros

        self.level_sizes = level_sizes(shapes.pool_rows, FANOUT)
        self.level_starts = [0, *itertools.accumulate(self.level_sizes)][:-1]
        self.pages = new(shapes.page_format.dtype, shapes.pool_pages + shapes.fresh_pages)
        self.errors = self.upload(np.full(self.level_sizes[0], NO_ERROR, np.float32))
        self.tree = new(np.float32, sum(self.level_sizes))
        refreshed = refresh_groups(shapes.pool_rows, FANOUT)
        starts = (self.level_starts + [0] * records.MOST_LEVELS)[: records.MOST_LEVELS]
        self.pool = value(
            records.POOL,
            self.pages,
            self.errors,
            self.tree,
            new(np.uint32, shapes.pool_rows + shapes.fresh_pages * shapes.page_format.steps),
            new(np.int32, CELLS_PER_ROW * shapes.pool_rows),
            starts,
            len(self.level_sizes),
            shapes.pool_pages,
            refreshed,
        )
        self.filled, self.novelty = new(records.FILLED), new(records.NOVELTY)
        self.group_count = shapes.prioritized_rows + refreshed
        self.groups, self.inserted_groups = new(np.int32, self.group_count), new(np.int32, 2 * most_inserted)

        self.isv = new(np.float32, isv.SIZE)
        self.counters = new(records.COUNTERS)
        self.scales = new(records.SCALE, network.scale_entries)
        self.mailbox = new(records.BEHAVIOUR)
        self.step = new(records.STEP)
        self.masters = value(records.MASTERS, *(new(np.float32, network.size) for _ in range(4)))
        self.online, self.target = (
            value(records.PACKED, new(np.float16, layout.weights.size), new(np.float32, layout.vectors.size))
            for _ in range(2)
        )
        self.transposed = new(np.float16, layout.weights.size)
        self.tiles = self.upload(layout.tiles)

        self.batch = new(records.row(network.actions, len(network.choices)), rows)
        self.inputs, self.input_scales = new(np.float16, layout.inputs.size), new(np.float32, 2 * rows)
        self.first_sums = new(np.float32, layout.first_sums.size)
        self.logits = new(np.float32, 3 * rows * layout.output_columns)
        self.values = new(np.float32, 2 * rows * network.actions)
        self.shares = new(records.SHARES, rows // 16)
        self.saved = value(records.SAVED, new(np.float16, layout.halves.size), new(np.float32, layout.floats.size))
        self.row_totals = new(records.TOTALS, shapes.batch)
        self.td_errors = new(np.float32, shapes.prioritized_rows)
        self.gradient = new(np.float32, network.size)
        self.tile_squares = new(np.float32, len(layout.tiles))
        self.images, self._other_images = (new(np.float16, layout.images.size) for _ in range(2))
        self.convolution_parts = new(np.float32, 32 * 32 * layout.parts.size)

    def insert(self, pages: int, places: int, count: int, new_pages: int, filled: tuple[int, int]) -> None:
        arguments = (
            self.pool,
            np.uint64(pages),
            np.uint64(places),
            np.int32(new_pages),
            value(records.FILLED, *filled),
        )
        written = self.filled, self.counters, self.novelty, self.inserted_groups
        self.launch("insert", count, 128, *arguments, self.isv, *written)
        self.launch("measure_novelty", 1, 1, self.novelty, self.isv)
        self._rebuild(self.inserted_groups, 2 * count, self.isv + np.uint64(4 * isv.at.per_alpha), "main")

    def post(self, behaviour: Behaviour) -> None:
        self.launch("post_behaviour", 1, 1, value(records.BEHAVIOUR, *vars(behaviour).values()), self.mailbox)

    def pack(self) -> None:
        self.launch(
            "pack",
            len(self.layout.tiles),
            THREADS,
            self.tiles,
            self.masters,
            self.online,
            self.target,
            self.transposed,
        )

    def sample(self, lane: "Lane" = "main") -> None:
        read = self.pool, self.filled, self.isv, self.scales, self.counters, self._seed
        self.launch_warps(
            "sample",
            self._shapes.batch + 1,
            *read,
            self.batch,
            self.inputs,
            self.input_scales,
            self.groups,
            lane=lane,
        )

    def stage_images(self, lane: "Lane" = "main") -> None:
        """Two buffers take turns, because the gradient of the update before may still be reading its images."""
        if convolutions := self._shapes.network.convolutions:
            self.images, self._other_images = self._other_images, self.images
            blocks = -(-image_threads(convolutions, self.layout, 2 * self._shapes.batch) // THREADS)
            self.launch("stage_images", blocks, THREADS, self.pool, self.scales, self.batch, self.images, lane=lane)

    def convolve(self) -> None:
        batch = self._shapes.batch
        convolutions = self._shapes.network.convolutions
        if not convolutions:
            return
        arguments = self.online, self.target, self.input_scales, self.images, self.inputs
        for depth, layer in enumerate(convolutions.layers):
            self.launch_warps("convolve", 3 * convolve_warps(layer, batch), np.int32(depth), *arguments)

    def forward(self) -> None:
        tiles = self.layout.forward_row_tiles
        if self.layout.has_many_inputs:
            arguments = self.online, self.target, self.inputs, self.input_scales, self.saved, self.first_sums
            self.launch("first_layer", 3 * self.layout.first_layer_blocks, THREADS, *arguments)
        read = self.online, self.target, self.batch, self.inputs, self.input_scales, self.first_sums, self.isv
        written = self.saved, self.logits, self.values, self.shares
        self.launch(
            "forward",
            3 * self.layout.rows // (16 * tiles),
            THREADS,
            *read,
            *written,
            shared=self.layout.shared_bytes(tiles),
        )

    def loss(self) -> None:
        read = self.batch, self.logits, self.values, self.shares, self.isv, self.counters
        threads = self.layout.loss_threads
        self.launch(
            "loss",
            -(-32 * self.layout.row_warps * (self._shapes.batch + 1) // threads),
            threads,
            *read,
            self.saved,
            self.errors,
            self.row_totals,
            self.td_errors,
            self.step,
        )

    def backward(self) -> None:
        tiles = self.layout.backward_row_tiles
        arguments = self.online, self.transposed, self.saved
        self.launch(
            "backward",
            self.layout.rows // (16 * tiles),
            THREADS,
            *arguments,
            shared=self.layout.shared_bytes(tiles),
        )

    def convolution_gradients(self) -> None:
        rows = self._shapes.prioritized_rows
        convolutions = self._shapes.network.convolutions
        if not convolutions:
            return
        inputs = [layer.input_shape for layer in convolutions.layers] + [(1, 1, convolutions.features)]
        for depth, (height, width, channels) in list(enumerate(inputs))[:0:-1]:
            warps = -(-rows * height * width // _WARP_ROWS) * -(-channels // _SLICE_COLUMNS)
            self.launch_warps("spread_deltas", warps, np.int32(depth), self.transposed, self.saved, self.images)
        self.launch("convolution_gradients", self.layout.parts.size, THREADS, self.images, self.convolution_parts)

    def gradients(self) -> None:
        self.launch(
            "gradients",
            len(self.layout.tiles),
            THREADS,
            self.tiles,
            self.saved,
            self.convolution_parts,
            self.gradient,
            self.tile_squares,
        )

    def adam(self) -> None:
        read = self.tiles, self.gradient, self.tile_squares, self.step
        self.launch(
            "adam",
            len(self.layout.tiles),
            THREADS,
            *read,
            self.masters,
            self.online,
            self.target,
            self.transposed,
            self.counters,
        )

    def priorities(self, lane: "Lane" = "main") -> None:
        self._rebuild(self.groups, self.group_count, self.step, lane)  # alpha is a Step's first member

    def control(self, lane: "Lane" = "main") -> None:
        self.launch(
            "control",
            1,
            CONTROL_THREADS,
            self.isv,
            self.counters,
            self.row_totals,
            self.td_errors,
            self.mailbox,
            lane=lane,
        )

    def _rebuild(self, groups: np.uint64, count: int, alpha: np.uint64, lane: "Lane") -> None:
        self.launch_warps("raise_leaves", count, self.pool, groups, np.int32(count), alpha, self.isv, lane=lane)
        levels = [self.tree + np.uint64(4 * start) for start in self.level_starts]
        for height, (below, level) in enumerate(itertools.pairwise(levels[1:]), start=1):
            shift = height * (FANOUT.bit_length() - 1)
            self.launch_warps("sum_level", count, below, level, groups, np.int32(count), np.int32(shift), lane=lane)
