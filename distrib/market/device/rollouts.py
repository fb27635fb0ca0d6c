"""The books and the accounts in device memory, and a rollout over them as one CUDA graph.

begin_rollout -> observe -> (choose -> trade -> observe), for each step
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distrib.actors.actor import ActorSpec
from distrib.actors.gpu.chooser import Chooser, Weights
from distrib.actors.gpu.program import Program
from distrib.episodes import Episodes
from distrib.errors import DistribError
from distrib.learner.cuda import transfers
from distrib.learner.cuda.device_pages import PageBuffer
from distrib.learner.cuda.records import value
from distrib.learner.cuda.transfers import Paired
from distrib.market.device import source
from distrib.market.settings import Terms
from distrib.market.tape import Tape
from distrib.model.snapshot import Snapshot
from distrib.replay.pages import Behaviour, DeviceChunk

if TYPE_CHECKING:
    from distrib.learner.cuda.device import Device


class DeviceRollouts:
    def __init__(
        self,
        tape: Tape,
        terms: Terms,
        episode_steps: int,
        device: "Device",
        spec: ActorSpec,
        index: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self._spec = spec
        self._by_policy = spec.by_policy(index)
        self._program = program = Program(device, spec, partial(source.source, levels=tape.prices.shape[2]))
        self.tape = self._upload_tape(tape)
        self.terms = value(
            source.TERMS, terms.lot_size, terms.multiplier, terms.fee_bps, terms.fee_per_lot, episode_steps
        )

        # The first episodes start part of the way through, or all would end together for ever.
        rng = np.random.default_rng(seed)
        accounts = np.zeros(spec.envs, source.ACCOUNT)
        accounts["decision"] = rng.integers(len(tape), size=spec.envs)
        accounts["steps_left"] = rng.integers(1, episode_steps, spec.envs, endpoint=True)
        self.accounts = program.upload(accounts)
        self._weights = Weights(program)
        self.chooser = Chooser(program, self._weights, index, int(rng.integers(2**63)))
        self._encoding = program.upload(part.scaling) if (part := spec.spaces.parts[0]).centres else np.uint64(0)
        self.pages = PageBuffer(device, spec.page_format)
        self._graphs: dict[int, Callable[[], None]] = {}

    def rollout(self, snapshot: Snapshot, pages_per_env: int) -> DeviceChunk:
        """The chunk's pages hold until the next call."""
        self.load(snapshot)
        self.graph(pages_per_env)()
        return self.chunk()

    def close(self) -> None:
        """Does nothing: the accounts hold only memory, which is freed with them."""

    def load(self, snapshot: Snapshot) -> None:
        self._weights.load(snapshot)
        self.chooser.load(snapshot)

    def graph(self, pages_per_env: int) -> Callable[[], None]:
        """Makes room for a rollout, and returns its CUDA graph, captured once for each length.

        No argument changes between replays: steps and thresholds are in device memory.
        """
        device, envs, page_format = self._program.device, self._spec.envs, self._spec.page_format
        if self.pages.begin(pages_per_env * envs, spare=envs):
            blank = page_format.blank((pages_per_env + 1) * envs)
            blank["by_policy"] = np.tile(self._by_policy, pages_per_env + 1)
            transfers.write(device, self.pages.address, blank)
            self._endings = Paired(device, source.ENDING, pages_per_env * page_format.steps * envs)
            self._graphs = {}
        self.pages.extend(np.tile(self._by_policy, pages_per_env))
        if pages_per_env not in self._graphs:
            self._graphs[pages_per_env] = device.capture(partial(self.enqueue, pages_per_env))
        return self._graphs[pages_per_env]

    def enqueue(self, pages_per_env: int, choosing: bool = True) -> None:
        """Launches the kernels of one rollout. Without `choosing`, it takes the actions already in the pages."""
        envs, launch, chooser, weights = self._spec.envs, self._program.launch_threads, self.chooser, self._weights
        market, pages = (self.tape, self.terms), np.uint64(self.pages.address)
        observed = self._encoding, weights.scales, self.accounts, chooser.players, pages
        traded = self.accounts, chooser.players, chooser.sums.address, pages, self._endings.address

        def observe() -> None:
            launch("observe", 32 * envs, *market, *observed, chooser.inputs, chooser.input_scales)

        launch("begin_rollout", envs, chooser.players, chooser.sums.address)
        observe()
        for _ in range(pages_per_env * self._spec.page_format.steps):
            if choosing:
                chooser.choose(pages)
            launch("trade", envs, *market, weights.isv, chooser.seed, *traded)
            observe()

    def chunk(self) -> DeviceChunk:
        sums = self.chooser.sums.fetched()
        totals = {name: float(sums[name].sum()) for name in sums.dtype.names or ()}
        totals |= {"return_high": float(sums["return_high"].max()), "return_low": float(sums["return_low"].min())}
        return DeviceChunk(self.pages, Behaviour(**totals), self._episodes())

    def _episodes(self) -> Episodes:
        envs = self._spec.envs
        endings = self._endings.fetched(len(self.pages) * self._spec.page_format.steps)
        notable = np.flatnonzero(endings["length"] != 0)
        is_end = endings["length"][notable] > 0
        ends, resets = notable[is_end], notable[~is_end]
        rows = (ends // envs + 1) * envs  # of all environments, by the end of that step
        returns, lengths = endings["total"][ends].astype(np.float64), endings["length"][ends].astype(np.int64)
        return Episodes(rows - np.searchsorted(resets, rows), returns, lengths)

    def _upload_tape(self, tape: Tape) -> Any:
        arrays = [np.asarray(getattr(tape, name), dtype) for name, dtype in source.TAPE_ARRAYS.items()]
        if (size := sum(array.nbytes for array in arrays)) > 0.9 * (free := self._program.device.free_bytes()):
            raise DistribError(
                f"The books take {size / 1e9:,.2f} GB, and the GPU has {free / 1e9:,.2f} GB free. "
                "Decide less often, with 'every' or 'interval_ms', or set gpu_actors=false."
            )
        return value(source.TAPE, *map(self._program.upload, arrays), len(tape))
