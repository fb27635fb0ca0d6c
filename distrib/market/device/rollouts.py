"""The books and the accounts in device memory, and a rollout over them as one CUDA graph.

begin_rollout -> observe -> (choose -> trade -> observe), for each step
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distrib import isv
from distrib.actors.actor import ActorSpec
from distrib.actors.wandering import start_chances
from distrib.errors import DistribError
from distrib.learner.backend import Shapes
from distrib.learner.cuda import records, transfers
from distrib.learner.cuda.layout import THREADS, Layout
from distrib.learner.cuda.records import value
from distrib.learner.cuda.source import OPTIONS
from distrib.market.device import source
from distrib.market.settings import Terms
from distrib.market.tape import Tape
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Behaviour, Chunk, Pages

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device

_SMALL_BLOCK = 128


class DeviceRollouts:
    def __init__(
        self,
        device: "Device",
        tape: Tape,
        terms: Terms,
        episode_steps: int,
        spec: ActorSpec,
        index: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self._device = device
        self._spec = spec
        self._index = index
        self._memories: list[Any] = []
        self.tape = self._upload_tape(tape)
        network = spec.network
        new = self._upload
        self.terms = value(
            source.TERMS, terms.lot_size, terms.multiplier, terms.fee_bps, terms.fee_per_lot, episode_steps
        )
        shapes = Shapes(network, spec.page_format, spec.envs, pool_pages=0, fresh_pages=0)
        self._layout = layout = Layout(shapes)
        find = device.compile(source.source(shapes, layout, tape.prices.shape[2]), OPTIONS)
        self._kernels = {name: find(name) for name in ("pack", "begin_rollout", "observe", "choose", "trade")}

        # The first episodes start part of the way through, or all would end together for ever.
        rng = np.random.default_rng(seed)
        accounts = np.zeros(spec.envs, source.ACCOUNT)
        accounts["decision"] = rng.integers(len(tape), size=spec.envs)
        accounts["steps_left"] = rng.integers(1, episode_steps, spec.envs, endpoint=True)
        self.seed = np.uint64(rng.integers(2**63))
        self.accounts = new(accounts)
        self.players = new(np.zeros(layout.rows, source.PLAYER))
        self.sums = new(np.zeros(spec.envs, source.SUMS))
        self._tiles = new(layout.tiles)
        self._encoding = new(part.scaling) if (part := spec.spaces.parts[0]).centres else np.uint64(0)

        # A snapshot arrives in one copy: the weights, the ISV, the scales, and each environment's chance of a random
        # action.
        self._weights = new(np.zeros(network.size + isv.SIZE + 2 * network.inputs + layout.rows, np.float32))
        self._isv = self._weights + np.uint64(4 * network.size)
        self._scales = self._isv + np.uint64(4 * isv.SIZE)
        self._start_chances = self._scales + np.uint64(8 * network.inputs)
        halves, vectors = np.zeros(layout.weights.size, np.float16), np.zeros(layout.vectors.size, np.float32)
        self._network, self._spare = (value(records.PACKED, new(halves), new(vectors)) for _ in range(2))
        self._spare_transposed = new(halves)  # `pack` also writes copies that only a learner reads
        self._inputs, self._input_scales = (
            new(np.zeros(layout.inputs.size, np.float16)),
            new(np.ones(layout.rows, np.float32)),
        )
        self._logits = new(np.zeros(1 if layout.logits_fit_shared else layout.rows * layout.output_columns, np.float32))
        self._room = 0  # pages for each environment
        self._graphs: dict[int, Callable[[], None]] = {}

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> Chunk:
        self.load(snapshot)
        self.graph(pages_per_env)()
        return self.chunk(pages_per_env)

    def load(self, snapshot: Snapshot) -> None:
        chances = np.broadcast_to(start_chances(self._spec.rungs(self._index), snapshot.isv), self._spec.envs)
        scales = snapshot.scales.pairs(self._spec.network.inputs).ravel()
        floats = np.concatenate([snapshot.weights, snapshot.isv, scales, chances], dtype=np.float32)
        transfers.write(self._device, int(self._weights), floats)
        masters = value(records.MASTERS, *[self._weights] * 4)
        arguments = self._tiles, masters, self._network, self._spare, self._spare_transposed
        self._launch("pack", len(self._layout.tiles), THREADS, *arguments)

    def graph(self, pages_per_env: int) -> Callable[[], None]:
        """Returns the CUDA graph of a rollout, captured once for each length.

        No argument changes between replays: steps and thresholds are in device memory.
        """
        if pages_per_env > self._room:
            blank = self._spec.page_format.blank((pages_per_env + 1) * self._spec.envs)
            blank["by_policy"] = np.tile(self._spec.by_policy(self._index), pages_per_env + 1)
            self._room = pages_per_env
            self._graphs = {}
            self._buffer = self._device.allocate(blank.nbytes)
            self.pages = np.uint64(self._buffer.address)
            transfers.write(self._device, int(self.pages), blank)
        if pages_per_env not in self._graphs:
            self._graphs[pages_per_env] = self._device.capture(partial(self.enqueue, pages_per_env))
        return self._graphs[pages_per_env]

    def enqueue(self, pages_per_env: int, choosing: bool = True) -> None:
        """Launches the kernels of one rollout. Without `choosing`, it takes the actions already in the pages."""
        envs = self._spec.envs
        layout = self._layout
        market = self.tape, self.terms
        blocks = -(-envs // _SMALL_BLOCK)
        tiles = layout.forward_row_tiles
        staged = self._inputs, self._input_scales
        written = self.players, self.sums, self.pages

        def observe() -> None:
            arguments = *market, self._encoding, self._scales, self.accounts, self.players, self.pages, *staged
            self._launch("observe", -(-32 * envs // _SMALL_BLOCK), _SMALL_BLOCK, *arguments)

        self._launch("begin_rollout", blocks, _SMALL_BLOCK, self.players, self.sums)
        observe()
        for _ in range(pages_per_env * self._spec.page_format.steps):
            if choosing:
                read = self._network, *staged, self._isv, self._start_chances, self.seed, self._logits
                self._launch(
                    "choose", layout.rows // (16 * tiles), THREADS, *read, *written, shared=layout.shared_bytes(tiles)
                )
            self._launch("trade", blocks, _SMALL_BLOCK, *market, self._isv, self.seed, self.accounts, *written)
            observe()

    def chunk(self, pages_per_env: int) -> Chunk:
        envs = self._spec.envs
        dtype = self._spec.page_format.dtype
        pages: Pages = transfers.read(self._device, int(self.pages), dtype, pages_per_env * envs)
        sums = transfers.read(self._device, int(self.sums), source.SUMS, envs)
        totals = {name: float(sums[name].sum()) for name in sums.dtype.names or ()}
        totals |= {"return_high": float(sums["return_high"].max()), "return_low": float(sums["return_low"].min())}
        return Chunk(pages, Behaviour(**totals))

    def _upload_tape(self, tape: Tape) -> Any:
        arrays = [np.asarray(getattr(tape, name), dtype) for name, dtype in source.TAPE_ARRAYS.items()]
        if (size := sum(array.nbytes for array in arrays)) > 0.9 * (free := self._device.free_bytes()):
            raise DistribError(
                f"The books take {size / 1e9:,.2f} GB, and the GPU has {free / 1e9:,.2f} GB free. "
                "Decide less often, with 'every' or 'interval_ms', or set gpu_actors=false."
            )
        return value(source.TAPE, *map(self._upload, arrays), len(tape))

    def _upload(self, array: Any) -> np.uint64:
        self._memories.append(memory := self._device.allocate(array.nbytes))
        transfers.write(self._device, memory.address, array)
        return np.uint64(memory.address)

    def _launch(self, kernel: str, blocks: int, threads: int, *arguments: Any, shared: int = 0) -> None:
        self._device.launch(self._kernels[kernel], blocks, threads, arguments, shared)
