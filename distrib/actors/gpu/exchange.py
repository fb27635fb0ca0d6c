"""Reading an environment's arrays where they lie on the device, and giving it actions there, through DLPack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.actors.gpu import source
from distrib.actors.gpu.program import Program
from distrib.actors.gpu.writer import DeviceWriter
from distrib.envs import arrays
from distrib.errors import DistribError
from distrib.learner.cuda.records import value
from distrib.model.scales import SCALED_LIMIT
from distrib.model.spaces import Part, Spaces

_NONE = value(source.FOREIGN, 0, 0)


@dataclass(frozen=True)
class _Table:
    """One leaf of the actions: its value for each column of the head."""

    address: np.uint64
    first_dimension: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Exchange:
    def __init__(self, program: Program, writer: DeviceWriter, library: arrays.Library) -> None:
        self._program = program
        self._writer = writer
        self._library = library
        self._encodings = program.upload(_encodings(program.spec.spaces))
        self._tables = self._action_tables()
        self._borrowed: list[Any] = []
        writer.sights.host["legal"] = True
        writer.sights.send()

    def actions(self, columns: np.uint64) -> Any:
        """The actions that these columns stand for, in new arrays of the environment's library."""
        program = self._program

        def decoded(table: _Table) -> Any:
            envs, elements = program.spec.envs, math.prod(table.shape)
            memory = program.device.to_lend((envs, *table.shape), table.dtype)
            sizes = map(np.int32, (table.first_dimension, elements, table.dtype.itemsize))
            program.launch_threads("decode", envs * elements, columns, table.address, *sizes, np.uint64(memory.address))
            return self._library.from_dlpack(memory.owner)

        return arrays.mapped(decoded, self._tables)

    def read_outcomes(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        named = {"reward": rewards, "terminated": terminated, "truncated": truncated}
        borrowed = [self._borrow(array, name, ()) for name, array in named.items()]
        self._program.launch_threads("read_outcomes", self._program.spec.envs, *borrowed, self._writer.outcomes.address)

    def read_observations(self, observations: Any, last: Any = None) -> None:
        """Encodes them into the writer's sights. `last` holds the last observations of episodes that have restarted."""
        program, writer = self._program, self._writer
        written = writer.outcomes.address, writer.sights.address, writer.troubles.address
        first = 0
        for part in program.spec.spaces.parts:
            given = [_NONE if it is None else self._leaf(it, part) for it in (observations, last)]
            sizes = map(np.int32, (math.prod(part.shape), first, part.width))
            program.launch_threads("encode", program.spec.envs * part.width, *given, *sizes, self._encodings, *written)
            first += part.width

    def read_masks(self, masks: Sequence[tuple[Any, Any]], restarted: bool) -> None:
        """Each pair is a mask, and the one that ended episodes had if they have `restarted`. Either may be None."""
        program, writer, shape = self._program, self._writer, (self._program.spec.spaces.actions,)
        for place, pair in enumerate(masks):
            given = [_NONE if it is None else self._borrow(it, "action mask", shape) for it in pair]
            arguments = (
                *given,
                np.int32(restarted),
                np.int32(place == 0),
                writer.outcomes.address,
                writer.sights.address,
            )
            program.launch_warps("read_mask", 2 * program.spec.envs, *arguments)

    def give_back(self) -> None:
        """Lets go of the environment's arrays. The device must have finished reading them."""
        self._borrowed.clear()

    def _leaf(self, observations: Any, part: Part) -> NDArray[np.void]:
        return self._borrow(array_of(part, observations), part.name, part.shape)

    def _borrow(self, array: Any, name: str, shape: tuple[int, ...]) -> NDArray[np.void]:
        if not arrays.is_on_device(array) and (array := np.asarray(array)).dtype == object:
            raise DistribError(
                f"The vector environment's {name} is a list of arrays, in a step's results or in info['final_obs']. "
                "Give one array for all the environments, or set gpu_actors=false."
            )
        memory = self._program.device.borrow(arrays.detached(array), source.KINDS)
        wanted = self._program.spec.envs, *shape
        if [size for size in memory.owner.shape if size != 1] != [size for size in wanted if size != 1]:
            raise DistribError(f"The vector environment's {name} has shape {memory.owner.shape}, and not {wanted}.")
        self._borrowed.append(memory)
        return value(source.FOREIGN, memory.address, source.KINDS.index(memory.owner.dtype))

    def _action_tables(self) -> Any:
        space = self._program.spec.spaces.action_space
        head, firsts = space.head, iter(own.start for own in space.slices)
        columns = np.tile(head.firsts, (head.size, 1))
        columns[np.arange(head.size), head.dimension_of] = np.arange(head.size)

        def table(leaf: NDArray[Any]) -> _Table:
            leaf = arrays.to_host(self._library.from_host(leaf))  # in the library's own dtype: JAX has no int64
            return _Table(self._program.upload(leaf), next(firsts), leaf.shape[1:], leaf.dtype)

        return arrays.mapped(table, space.decoded(columns.reshape(head.size, *head.shape)))


def array_of(part: Part, observations: Any) -> Any:
    try:
        return reduce(getitem, part.path, observations)
    except (LookupError, TypeError):
        raise DistribError(f"{part.name} is missing") from None


def _encodings(spaces: Spaces) -> NDArray[np.void]:
    """For each input, how `Spaces.encode` makes it."""
    tables = []
    for place, part in enumerate(spaces.parts):
        tables.append(table := np.zeros(part.width, source.ENCODING))
        table["spread"], table["limit"] = 1, np.inf
        elements = np.arange(math.prod(part.shape))
        if spaces.image and place == 0:
            elements = elements.reshape(part.shape).transpose(spaces.image.axes).ravel()
        if part.kind == "categories":
            elements = elements.repeat(part.counts)
            table["is_category"] = table["is_whole"] = True
            table["centre"] = np.concatenate([np.arange(count) for count in part.counts])
            table["low"] = np.array(part.starts)[elements]
            table["high"] = table["low"] + np.array(part.counts)[elements] - 1
            table["centre"] += table["low"]
        elif part.centres:
            table["centre"], table["spread"] = part.scaling
            table["limit"] = SCALED_LIMIT if part.clipped else np.inf
        elif part.kind == "bytes" and spaces.dtype == "uint8":
            table["is_whole"], table["high"] = True, 255
        table["element"] = elements
    return np.concatenate(tables, dtype=source.ENCODING)
