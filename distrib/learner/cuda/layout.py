"""Where each matrix of the network lives on the device, and how the batch is split over blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from distrib.errors import DistribError
from distrib.learner.backend import Shapes
from distrib.learner.cuda.records import CONVOLUTION, DIMENSION, LAYER, TILE

FANOUT = 256
THREADS = 256  # in a block, as in product.cuh
CONTROL_THREADS = 576
SHARED_BYTES = 98 * 1024 + 512  # dynamic shared memory that a block may use on every GPU from sm_80 on
_STRIDE_PADDING = 4  # floats after each row of sums, which avoids bank conflicts
_PIXELS_IN_A_PART = 1024
_MOST_SPLITS = 64
_MANY_INPUTS = 512  # from which the first layer's product is worth a launch of its own
_MOST_ROW_WARPS = 8
_BLOCKS_IN_A_WAVE = 132  # fixed, not read from the device, so that results do not depend on the card's size
# For each vector, the saved terms whose sum is its gradient.
_TERMS_OF_VECTORS = {"bias": "before_norm", "gain": "gain_terms", "shift": "after_norm"}

Fields = dict[str, int]  # one record's values, by field


def _padded(count: int, multiple: int = 32) -> int:
    return -(-count // multiple) * multiple


class _Space:
    """Hands out consecutive parts of one buffer."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, count: int) -> int:
        self.size += count
        if self.size >= 2**31:
            raise DistribError("The batch and the network are together too large for the GPU's kernels. Lower 'batch'.")
        return self.size - count


class Layout:
    def __init__(self, shapes: Shapes) -> None:
        self._network = network = shapes.network
        widths = (*network.hidden, network.outputs)
        self._widest = _padded(max(network.hidden))
        self.output_columns = _padded(network.outputs)
        self.logits_fit_shared = self._shared_bytes(1, max(self._widest, self.output_columns)) <= SHARED_BYTES // 2
        self.sums_stride = max(self._widest, self.output_columns if self.logits_fit_shared else 0) + _STRIDE_PADDING

        # A block reads all the weights, so once the blocks fill the GPU it is better to give each more rows.
        self.forward_row_tiles = self._row_tiles(3 * shapes.batch, most=3)
        self.backward_row_tiles = self._row_tiles(shapes.batch, most=min(2, self.forward_row_tiles))
        self.rows = rows = _padded(shapes.batch, 16 * math.lcm(self.forward_row_tiles, self.backward_row_tiles))
        self.loss_scale = 16 << (shapes.batch - 1).bit_length()  # a row's weight is about 1 / batch

        choices = network.choices
        dimensions = zip(choices.firsts, choices.counts, network.ordered or (False,), strict=True)
        self.dimensions = np.array(list(dimensions), DIMENSION)
        # In the loss, the warps of a block share a row's dimensions. With only one, each warp has a row of its own.
        self.row_warps = -(-len(choices) // -(-len(choices) // _MOST_ROW_WARPS))
        self.loss_threads = 32 * self.row_warps if self.row_warps > 1 else 128

        self.weights, self.vectors, self.halves, self.floats = _Space(), _Space(), _Space(), _Space()
        self.layers = np.zeros(len(widths), LAYER)
        for layer, inputs, width in zip(self.layers, (network.torso_inputs, *network.hidden), widths, strict=True):
            inner, columns = _padded(inputs), _padded(width)
            layer["width"], layer["inner"], layer["columns"] = width, inner, columns
            layer["weights"] = self.weights.take(inner * columns)
            layer["vectors"] = self.vectors.take(3 * columns)
            layer["input"] = self.halves.take(rows * inner)
            layer["before_norm"] = self.halves.take(rows * columns)
        for layer in self.layers[:-1]:
            size = rows * int(layer["columns"])
            layer["after_norm"], layer["gain_terms"] = self.halves.take(size), self.halves.take(size)
            layer["normalised"], layer["inverse_spread"] = self.floats.take(size), self.floats.take(rows)
        self.saved_scaled_deltas = self.halves.take(rows * int(self.layers[0]["columns"]))
        self.saved_input_scales = self.floats.take(rows)
        self.inputs = _Space()
        self.inputs.take((3 if network.convolutions else 2) * rows * int(self.layers[0]["inner"]))
        self.has_many_inputs = network.torso_inputs >= _MANY_INPUTS
        self.first_layer_blocks = _padded(rows) // 32 * _padded(widths[0]) // 32  # for one pass
        self.first_sums = _Space()
        self.first_sums.take(self.has_many_inputs * 3 * rows * _padded(widths[0]))
        self.images = _Space()
        self.parts = _Space()
        self.convolutions = _table(self._convolutions(shapes), CONVOLUTION)
        self.tiles = _table([*self._convolution_tiles(), *self._tiles()], TILE)

    def shared_bytes(self, row_tiles: int) -> int:
        return self._shared_bytes(row_tiles, self.sums_stride - _STRIDE_PADDING)

    def _shared_bytes(self, row_tiles: int, sum_columns: int) -> int:
        return 16 * row_tiles * (4 * (sum_columns + _STRIDE_PADDING) + 2 * self._widest)

    def _row_tiles(self, rows: int, most: int) -> int:
        tiles = 1
        while tiles < most and rows > 16 * tiles * _BLOCKS_IN_A_WAVE and self.shared_bytes(tiles + 1) <= SHARED_BYTES:
            tiles += 1
        return tiles

    def _convolutions(self, shapes: Shapes) -> Iterator[Fields]:
        convolutions = shapes.network.convolutions
        trained = shapes.prioritized_rows
        for depth, layer in enumerate(convolutions.layers if convolutions else ()):
            height, width, channels = layer.input_shape
            pixels = trained * layer.height * layer.width
            inner, columns = _padded(layer.inputs), _padded(layer.filters)
            channels = inner if layer.taps == 1 else channels
            splits = min(-(-pixels // _PIXELS_IN_A_PART), _MOST_SPLITS)
            passes = 3 if depth else 2  # the two passes at the return's end share the first layer's input
            yield {
                "height": layer.height,
                "width": layer.width,
                "filters": layer.filters,
                "taps": layer.taps,
                "channels": channels,
                "fold": layer.fold,
                "inner": inner,
                "columns": columns,
                "weights": self.weights.take(inner * columns),
                "vectors": self.vectors.take(columns),
                "input": self.images.take(passes * shapes.batch * height * width * channels),
                "deltas": self.images.take(pixels * layer.filters),
                "splits": splits,
                "first_part": self.parts.take((inner // 32 + 1) * columns // 32 * splits),
            }

    def _convolution_tiles(self) -> Iterator[Fields]:
        """Records of TILE, in the order of the parts that convolutions.cu sums."""
        for depth, layer in enumerate(_named(self.convolutions)):
            name = f"convolution.{depth}"
            inner = layer["inner"]
            splits = layer["splits"]
            inputs, filters = self._network.shapes[f"{name}.weight"]
            parts = itertools.count(layer["first_part"], splits)
            transposed_inner = layer["taps"] ** 2 * filters
            for row, column in itertools.product(range(0, inputs, 32), range(0, filters, 32)):
                tap, channel = divmod(row, layer["channels"])
                yield self._matrix_tile(f"{name}.weight", row, column) | {
                    "left_columns": inner,
                    "right": next(parts),
                    "right_columns": transposed_inner,
                    "packed": layer["weights"] + column * inner + 16 * row,
                    "transposed": layer["weights"] + channel * transposed_inner + 16 * (tap * filters + column),
                    "backward_columns": 32 if depth else 0,
                    "splits": splits,
                }
            for column in range(0, filters, 32):
                yield self._vector_tile(f"{name}.bias", column) | {
                    "right": next(parts),
                    "packed": layer["vectors"] + column,
                    "splits": splits,
                }

    def _tiles(self) -> Iterator[Fields]:
        """Records of TILE for the MLP. The matrices come first, as they take longest. Offsets follow product.cuh."""
        network = self._network
        layers = _named(self.layers)
        names = [*(f"torso.{depth}" for depth in range(len(network.hidden))), "head"]
        for depth, (name, layer) in enumerate(zip(names, layers, strict=True)):
            inputs, width = network.shapes[f"{name}.weight"]
            inner, columns = layer["inner"], layer["columns"]
            deltas = layer["before_norm"] if depth else self.saved_scaled_deltas
            passed_down = network.trunk_outputs if name == "head" else width if depth or network.convolutions else 0
            for row, column in itertools.product(range(0, inputs, 32), range(0, width, 32)):
                yield self._matrix_tile(f"{name}.weight", row, column) | {
                    "left": layer["input"] + 8 * row,
                    "left_columns": inner,
                    "right": deltas + 8 * column,
                    "right_columns": columns,
                    "packed": layer["weights"] + column * inner + 16 * row,
                    "transposed": layer["weights"] + row * columns + 16 * column,
                    "backward_columns": passed_down - column,
                }
        for name, layer in zip(names, layers, strict=True):
            for place, (vector, terms) in enumerate(_TERMS_OF_VECTORS.items()):
                for column in range(0, layer["width"] if f"{name}.{vector}" in network.offsets else 0, 32):
                    yield self._vector_tile(f"{name}.{vector}", column) | {
                        "right": layer[terms] + 8 * column,
                        "right_columns": layer["columns"],
                        "packed": layer["vectors"] + place * layer["columns"] + column,
                    }

    def _matrix_tile(self, tensor: str, row: int, column: int) -> Fields:
        """Where the tile with this corner lies in the master weights."""
        rows, columns = self._network.shapes[tensor]
        return {
            "flat": self._network.offsets[tensor] + row * columns + column,
            "flat_columns": columns,
            "rows": min(32, rows - row),
            "columns": min(32, columns - column),
        }

    def _vector_tile(self, tensor: str, column: int) -> Fields:
        """Where the 32 elements from this one on lie in the master weights."""
        (columns,) = self._network.shapes[tensor]
        flat = self._network.offsets[tensor] + column
        return {"left": -1, "flat": flat, "rows": 1, "columns": min(32, columns - column)}


def _table(rows: Iterable[Fields], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """An array of records. A field that a row leaves out is 0, and one that the record lacks is an error."""
    blank = dict.fromkeys(dtype.names or (), 0)
    return np.array([tuple((blank | row).values()) for row in rows], dtype)


def _named(records: NDArray[np.void]) -> list[Fields]:
    return [dict(zip(records.dtype.names or (), record, strict=True)) for record in records.tolist()]
