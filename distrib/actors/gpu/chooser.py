"""A snapshot on the device, and the launches that choose every environment's action by it."""

import numpy as np

from distrib import isv
from distrib.actors.gpu import source
from distrib.actors.gpu.program import Program
from distrib.actors.wandering import start_chances
from distrib.learner.cuda import records
from distrib.learner.cuda.layout import THREADS
from distrib.learner.cuda.records import value
from distrib.learner.cuda.stages import convolve_warps, image_threads
from distrib.learner.cuda.transfers import Paired
from distrib.model.snapshot import Snapshot


class Weights:
    """A snapshot as the kernels read it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        network, layout = program.spec.network, program.layout
        self._snapshot = Paired(program.device, np.float32, network.size + isv.SIZE + 2 * network.scale_entries)
        self.isv = self._snapshot.address + np.uint64(4 * network.size)
        self.scales = self.isv + np.uint64(4 * isv.SIZE)
        self.network, spare = (
            value(
                records.PACKED,
                program.zeros(np.float16, layout.weights.size),
                program.zeros(np.float32, layout.vectors.size),
            )
            for _ in range(2)
        )
        masters = value(records.MASTERS, *[self._snapshot.address] * 4)
        spare_transposed = program.zeros(np.float16, layout.weights.size)  # `pack` also writes what a learner reads
        self._packing = program.upload(layout.tiles), masters, self.network, spare, spare_transposed

    def load(self, snapshot: Snapshot) -> None:
        program = self._program
        scales = snapshot.scales.pairs(program.spec.network.scale_entries).ravel()
        np.concatenate([snapshot.weights, snapshot.isv, scales], out=self._snapshot.host)
        self._snapshot.send()
        program.launch("pack", len(program.layout.tiles), THREADS, *self._packing)


class Chooser:
    """Chooses for one group of environments, whose observations are in their pages."""

    def __init__(self, program: Program, weights: Weights, index: int, seed: int) -> None:
        self._program = program
        self._weights = weights
        spec, layout = program.spec, program.layout
        dimensions = len(spec.network.choices)
        self._rungs = spec.rungs(index)
        self.seed = np.uint64(seed)
        self.players = program.zeros(source.PLAYER, layout.rows)
        self.sums = Paired(program.device, source.SUMS, spec.envs)
        self.columns = Paired(program.device, np.int32, spec.envs * dimensions)
        self.inputs = program.zeros(np.float16, layout.inputs.size)
        self.input_scales = program.upload(np.ones(2 * layout.rows, np.float32))
        self._holds = program.zeros(source.HOLD, layout.rows * dimensions)
        self._start_chances = Paired(program.device, np.float32, layout.rows)
        self._rows = program.zeros(records.row(spec.network.actions, dimensions), layout.rows)
        self._images = program.zeros(np.float16, layout.images.size)
        self._first_sums = program.zeros(np.float32, layout.first_sums.size)
        self._logits = program.zeros(np.float32, 0 if layout.logits_fit_shared else layout.rows * layout.output_columns)

    def load(self, snapshot: Snapshot) -> None:
        self._start_chances.host[: len(self._rungs)] = start_chances(self._rungs, snapshot.isv)
        self._start_chances.send()

    def stage(self, pages: np.uint64) -> None:
        """Makes the MLP's inputs. Of the learner's three passes through the convolutions, it launches the first."""
        program, weights = self._program, self._weights
        envs, convolutions = program.spec.envs, program.spec.network.convolutions
        staged = self._rows, self.inputs, self.input_scales
        program.launch_warps("stage_inputs", envs, weights.scales, self.players, pages, *staged)
        if not convolutions:
            return
        pool = np.zeros(1, records.POOL)
        pool["pages"] = pages
        threads = image_threads(convolutions, program.layout, envs)
        program.launch_threads("stage_images", threads, pool, weights.scales, self._rows, self._images)
        arguments = weights.network, weights.network, self.input_scales, self._images, self.inputs
        for depth, layer in enumerate(convolutions.layers):
            program.launch_warps("convolve", convolve_warps(layer, envs), np.int32(depth), *arguments)

    def choose(self, pages: np.uint64) -> None:
        weights, layout = self._weights, self._program.layout
        tiles = layout.forward_row_tiles
        inputs = weights.network, self.inputs, self.input_scales
        if layout.has_many_inputs:
            arguments = weights.network, *inputs, value(records.SAVED, 0, 0), self._first_sums
            self._program.launch("first_layer", layout.first_layer_blocks, THREADS, *arguments)
        read = *inputs, self._first_sums, weights.isv, self._start_chances.address, self.seed
        written = self._logits, self.players, self._holds, self.sums.address, pages, self.columns.address
        blocks = layout.rows // (16 * tiles)
        self._program.launch("choose", blocks, THREADS, *read, *written, shared=layout.shared_bytes(tiles))
