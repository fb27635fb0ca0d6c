"""The convolutions that come before the MLP when there is an image: their geometry, and their forward pass.

Every layer has a stride of 1. A layer of stride s reads its input *folded*: each s × s block of pixels is one pixel
with s² times the channels. A patch is then a few long runs of memory, and the backward pass has no special cases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

# (filters, kernel, stride). A kernel is a multiple of its stride.
FOR_GRIDS = ((16, 3, 1),)
FOR_PICTURES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALLEST_GRID, SMALLEST_PICTURE = 7, 36  # the shorter side; below 7, a convolution would only be a bottleneck

_PATCH_NUMBERS_AT_ONCE = 1 << 17  # so that patches stay in a core's cache


@dataclass(frozen=True)
class Convolution:
    """One layer, from [height + taps − 1, width + taps − 1, channels] to [height, width, filters]."""

    height: int
    width: int
    filters: int
    taps: int  # along each side
    channels: int
    fold: int  # side of the block that each input pixel holds

    @property
    def inputs(self) -> int:
        return self.taps**2 * self.channels

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.height + self.taps - 1, self.width + self.taps - 1, self.channels


@dataclass(frozen=True)
class Filters:
    weight: Floats  # [taps × taps × channels, filters]
    bias: Floats


@dataclass(frozen=True)
class Convolutions:
    """The layers of convolutions over flattened images of [planes, height, width]."""

    planes: int
    height: int
    width: int
    scale: float  # on each pixel; a power of two, so that FP16 holds a scaled byte exactly
    sizes: tuple[tuple[int, int, int], ...]

    @staticmethod
    def suiting(planes: int, height: int, width: int, brightest: float) -> "Convolutions":
        """Chooses the layers for an image of this size.

        A picture is divided by about `brightest`. Give 1 for an image that `Scales` has scaled already.
        """
        if min(height, width) < SMALLEST_PICTURE:
            return Convolutions(planes, height, width, 1.0, FOR_GRIDS)
        scale = 2.0 ** -int(np.ceil(np.log2(brightest))) if 1 < brightest <= 2**16 else 1.0
        return Convolutions(planes, height, width, scale, FOR_PICTURES)

    @property
    def pixels(self) -> int:
        return self.planes * self.height * self.width

    @property
    def features(self) -> int:
        last = self.layers[-1]
        return last.height * last.width * last.filters

    @cached_property
    def layers(self) -> tuple[Convolution, ...]:
        """Each layer's geometry, sized from the last down, so that none makes a pixel that the next leaves unread."""
        height, width = self.height, self.width
        layers = []
        for _, kernel, stride in self.sizes:
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        for depth, (filters, kernel, stride) in reversed(list(enumerate(self.sizes))):
            # Too few planes would make short runs, so at a stride of 1 the first layer folds whole patches.
            fold = kernel if depth == 0 and stride == 1 else stride
            below = self.sizes[depth - 1][0] if depth else self.planes
            layers.append(Convolution(height, width, filters, kernel // fold, fold**2 * below, fold))
            height, width = (side * stride for side in layers[-1].input_shape[:2])
        return tuple(reversed(layers))

    @cached_property
    def _first_input(self) -> NDArray[np.intp]:
        """The pixel for each number of the first layer's input, whose channels are (plane, down, across)."""
        first = self.layers[0]
        stride = self.sizes[0][2]
        pixels = np.arange(self.pixels).reshape(self.planes, self.height, self.width)
        blocks = sliding_window_view(pixels, (first.fold, first.fold), (1, 2))[:, ::stride, ::stride]
        height, width, _ = first.input_shape
        return np.moveaxis(blocks[:, :height, :width], 0, 2).reshape(first.input_shape)

    def forward(self, parameters: tuple[Filters, ...], images: NDArray[Any]) -> tuple[Floats, tuple[Floats, ...]]:
        """images [rows, pixels] -> features [rows, features], and each layer's input."""
        dtype = parameters[0].weight.dtype
        inputs = [np.multiply(images.take(self._first_input, axis=1, mode="clip"), self.scale, dtype=dtype)]
        for layer, filters, above in zip(self.layers, parameters, (*self.layers[1:], None), strict=True):
            output = np.empty((len(images), layer.height, layer.width, layer.filters), dtype)
            for rows, some in patches(layer, inputs[-1]):
                sums = np.matmul(some, filters.weight, out=output[rows].reshape(-1, layer.filters))
                sums += filters.bias
                np.maximum(sums, 0, out=sums)
            if above:
                inputs.append(folded(output, above.fold))
        return output.reshape(len(images), -1), tuple(inputs)

    def unfolded_weight(self, depth: int, weight: Floats) -> Floats:
        """A layer's weight as [filters, channels, kernel, kernel], as other libraries keep it."""
        layer, kernel = self.layers[depth], self.sizes[depth][1]
        taps, block = (layer.taps,) * 2, (layer.fold,) * 2
        if depth == 0:
            weight = np.moveaxis(weight.reshape(*taps, -1, *block, layer.filters), 2, 4)
        weight = weight.reshape(*taps, *block, -1, layer.filters)
        return weight.transpose(5, 4, 0, 2, 1, 3).reshape(layer.filters, -1, kernel, kernel)


def patches(layer: Convolution, inputs: Floats) -> Iterator[tuple[slice, Floats]]:
    """A few rows of inputs at a time, and their patches [rows × height × width, layer.inputs]."""
    windows = sliding_window_view(inputs, (layer.taps, layer.taps), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    count = max(1, _PATCH_NUMBERS_AT_ONCE // (layer.height * layer.width * layer.inputs))
    for first in range(0, len(inputs), count):
        yield slice(first, first + count), windows[first : first + count].reshape(-1, layer.inputs)


def folded(images: Floats, fold: int) -> Floats:
    """[rows, height, width, channels] -> [rows, height / fold, width / fold, (down, across, channel)]."""
    rows, height, width, _ = images.shape
    blocks = images.reshape(rows, height // fold, fold, width // fold, -1).swapaxes(2, 3)
    return blocks.reshape(rows, height // fold, width // fold, -1)


def unfolded(images: Floats, fold: int) -> Floats:
    rows, height, width, _ = images.shape
    return images.reshape(rows, height, width, fold, -1).swapaxes(2, 3).reshape(rows, height * fold, width * fold, -1)
