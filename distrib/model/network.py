"""The network: its shape, its flat vector of weights, and its forward pass in NumPy."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrib.model.choices import Choices
from distrib.model.convolution import Convolutions, Filters

Floats = NDArray[np.floating[Any]]

NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    """Views into a flat vector, for `relu(gain * normalise(x @ weight + bias) + shift)`."""

    weight: Floats  # [inputs, outputs]
    bias: Floats
    gain: Floats
    shift: Floats


@dataclass(frozen=True)
class Parameters:
    filters: tuple[Filters, ...]
    torso: tuple[Layer, ...]
    head_weight: Floats  # [hidden, outputs]: the value logits, then the forecast's, then the policy's
    head_bias: Floats

    @property
    def matrices(self) -> list[Floats]:
        return [
            *(filters.weight for filters in self.filters),
            *(layer.weight for layer in self.torso),
            self.head_weight,
        ]


@dataclass(frozen=True)
class Trace:
    """What the backward pass needs of one layer's forward pass."""

    normalised: Floats  # [rows, outputs]
    inverse_spread: Floats  # [rows, 1]
    output: Floats


@dataclass(frozen=True)
class Outputs:
    value_logits: Floats  # [rows, actions, atoms]
    forecast_logits: Floats  # [rows, forecast_bins]
    policy_logits: Floats  # [rows, actions], or [rows, 0] with no policy head
    traces: tuple[Trace, ...]
    torso_input: Floats  # [rows, torso_inputs]
    convolution_inputs: tuple[Floats, ...]


@dataclass(frozen=True)
class Network:
    inputs: int
    hidden: tuple[int, ...]
    actions: int
    atoms: int
    forecast_bins: int = 0  # of a supervised head, which only markets have
    convolutions: Convolutions | None = None  # over the first of the inputs
    counts: tuple[int, ...] = ()  # of `actions` in each dimension; none for a Discrete space
    ordered: tuple[bool, ...] = ()  # whether each dimension is a Box's

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.counts or (self.actions,))

    @property
    def has_policy_head(self) -> bool:
        return not self.counts

    @property
    def pixels(self) -> int:
        return self.convolutions.pixels if self.convolutions else 0

    @property
    def planes(self) -> int:
        return self.convolutions.planes if self.convolutions else 0

    @property
    def scale_entries(self) -> int:
        """The number of entries in `Scales`: one for each plane, and one for each input that is no pixel."""
        return self.planes + self.inputs - self.pixels

    @property
    def features(self) -> int:
        return self.convolutions.features if self.convolutions else 0

    @property
    def torso_inputs(self) -> int:
        """The width of the torso's input: the convolutions' features, and then the inputs that are no pixels."""
        return self.features + self.inputs - self.pixels

    @property
    def value_outputs(self) -> int:
        return self.actions * self.atoms

    @property
    def trunk_outputs(self) -> int:
        """The outputs whose losses train the torso: all but the policy's."""
        return self.value_outputs + self.forecast_bins

    @property
    def outputs(self) -> int:
        return self.trunk_outputs + self.actions * self.has_policy_head

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every tensor, in the order of the flat vector."""
        shapes: dict[str, tuple[int, ...]] = {}
        for depth, layer in enumerate(self.convolutions.layers if self.convolutions else ()):
            shapes[f"convolution.{depth}.weight"] = (layer.inputs, layer.filters)
            shapes[f"convolution.{depth}.bias"] = (layer.filters,)
        for depth, (inputs, width) in enumerate(zip((self.torso_inputs, *self.hidden), self.hidden, strict=False)):
            shapes[f"torso.{depth}.weight"] = (inputs, width)
            shapes |= {f"torso.{depth}.{part}": (width,) for part in ("bias", "gain", "shift")}
        return shapes | {"head.weight": (self.hidden[-1], self.outputs), "head.bias": (self.outputs,)}

    @cached_property
    def offsets(self) -> dict[str, int]:
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        return {name: sum(sizes[:place]) for place, name in enumerate(self.shapes)}

    @cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def work(self) -> int:
        """Roughly how many multiplications the forward pass of one row takes."""
        layers = self.convolutions.layers if self.convolutions else ()
        return self.size + sum(it.height * it.width * it.inputs * it.filters for it in layers)

    def tensors(self, flat: Floats) -> dict[str, Floats]:
        return {
            name: flat[self.offsets[name] : self.offsets[name] + math.prod(shape)].reshape(shape)
            for name, shape in self.shapes.items()
        }

    def parameters(self, flat: Floats) -> Parameters:
        *tensors, head_weight, head_bias = self.tensors(flat).values()
        split = len(tensors) - 4 * len(self.hidden)
        filters = tuple(Filters(*tensors[first : first + 2]) for first in range(0, split, 2))
        layers = tuple(Layer(*tensors[first : first + 4]) for first in range(split, len(tensors), 4))
        return Parameters(filters, layers, head_weight, head_bias)

    def initial_weights(self, rng: np.random.Generator) -> NDArray[np.float32]:
        flat = np.zeros(self.size, np.float32)
        parameters = self.parameters(flat)
        for filters in parameters.filters:
            filters.weight[:] = rng.uniform(-1, 1, filters.weight.shape) / math.sqrt(len(filters.weight))
        for layer in parameters.torso:
            # Biases must not start at zero: LayerNorm would then hide an observation's magnitude.
            for tensor in (layer.weight, layer.bias):
                tensor[:] = rng.uniform(-1, 1, tensor.shape) / math.sqrt(len(layer.weight))
            layer.gain[:] = 1
        head = parameters.head_weight
        head[:] = 0.1 * rng.uniform(-1, 1, head.shape) / math.sqrt(len(head))
        return flat

    def forward(self, parameters: Parameters, inputs: NDArray[Any]) -> Outputs:
        """Runs the network on inputs [rows, inputs], as `Spaces` encodes them and `Scales` then scales them."""
        dtype = parameters.head_weight.dtype
        traces = []
        convolution_inputs: tuple[Floats, ...] = ()
        if self.convolutions:
            features, convolution_inputs = self.convolutions.forward(parameters.filters, inputs[:, : self.pixels])
            inputs = np.hstack([features, inputs[:, self.pixels :]]) if self.inputs > self.pixels else features
        torso_input = inputs = inputs.astype(dtype, copy=False)
        for layer in parameters.torso:
            sums = inputs @ layer.weight
            sums += layer.bias
            sums -= row_means(sums)
            inverse_spread = (row_dots(sums, sums) / sums.shape[1] + NORM_EPSILON) ** -0.5
            sums *= inverse_spread
            inputs = sums * layer.gain
            inputs += layer.shift
            np.maximum(inputs, 0, out=inputs)
            traces.append(Trace(sums, inverse_spread, inputs))
        logits = inputs @ parameters.head_weight
        logits += parameters.head_bias
        values = logits[:, : self.value_outputs].reshape(len(logits), self.actions, self.atoms)
        forecast, policy = logits[:, self.value_outputs : self.trunk_outputs], logits[:, self.trunk_outputs :]
        return Outputs(values, forecast, policy, tuple(traces), torso_input, convolution_inputs)


def row_means(matrix: Floats) -> Floats:
    """Each row's mean, [rows, n] -> [rows, 1]. einsum is several times faster than `mean` on short rows."""
    return np.einsum("ij->i", matrix)[:, None] / matrix.shape[1]


def row_dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]
