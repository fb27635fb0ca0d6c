"""From raw observations to the torso's input, in ONNX."""

import numpy as np
from onnx import TensorProto

from distrib.model.convolution import Convolutions, Filters
from distrib.model.export.graph import Graph
from distrib.model.scales import SCALED_LIMIT, Scales
from distrib.model.spaces import Part, Spaces


def encoded(graph: Graph, spaces: Spaces) -> str:
    """Adds an input for each part, and encodes them as [batch, width], as `Spaces.encode` does."""
    parts: list[str] = []
    for part in spaces.parts:
        values = graph.input(part.name, part.dtype, part.shape)
        if spaces.image and not parts:
            values = graph("Transpose", graph.floats(values), perm=[0, *(1 + axis for axis in spaces.image.axes)])
        parts.append(_encoded(graph, graph("Flatten", values, axis=1), part))
    return graph("Concat", *parts, axis=1)


def torso_input(
    graph: Graph,
    inputs: str,
    seen: Spaces,
    scales: Scales,
    convolutions: Convolutions | None,
    filters: tuple[Filters, ...],
) -> str:
    """Scales the inputs [batch, seen.width], and puts the convolutions' features in place of the pixels."""
    if not (seen.image and convolutions):
        return _scaled(graph, inputs, scales, np.s_[:,])
    image = seen.image
    planes = graph.reshaped(graph.part(inputs, slice(image.pixels)), image.planes, image.height, image.width)
    planes = _scaled(graph, planes, scales, np.s_[: scales.planes, None, None])
    features = _convolved(graph, planes, convolutions, filters)
    if seen.width == image.pixels:
        return features
    others = _scaled(graph, graph.part(inputs, slice(image.pixels, seen.width)), scales, np.s_[scales.planes :,])
    return graph("Concat", features, others, axis=1)


def _encoded(graph: Graph, values: str, part: Part) -> str:
    if part.kind == "categories":
        element = np.repeat(np.arange(len(part.counts)), part.counts)  # the element that each column tests
        category = np.concatenate(
            [start + np.arange(count) for start, count in zip(part.starts, part.counts, strict=True)]
        )
        values = graph("Equal", graph("Gather", graph("Cast", values, to=TensorProto.INT64), element, axis=1), category)
    if part.centres:  # in doubles, as the centre is there to save the digits that a float would lose
        centres, spreads = part.scaling.astype(np.float64)
        values = graph("Div", graph("Sub", graph("Cast", values, to=TensorProto.DOUBLE), centres), spreads)
    values = graph.floats(values)
    return graph.within(values, SCALED_LIMIT) if part.centres and part.clipped else values


def _scaled(graph: Graph, values: str, scales: Scales, entries: tuple[slice | None, ...]) -> str:
    """Scales `values` as `Scales.apply` does.

    `entries` picks the scales' entries for `values`, and shapes them to broadcast over it.
    """
    if not len(scales):
        return values
    centres, divisors, limits = (operand[entries] for operand in scales.operands)
    return graph("Max", graph("Min", graph("Div", graph("Sub", values, centres), divisors), limits), -limits)


def _convolved(graph: Graph, values: str, convolutions: Convolutions, parameters: tuple[Filters, ...]) -> str:
    """Adds the convolutions, which give [batch, features] as `Convolutions.forward` does."""
    values = graph("Mul", values, np.float32(convolutions.scale))
    for depth, (filters, (_, _, stride)) in enumerate(zip(parameters, convolutions.sizes, strict=True)):
        weight = convolutions.unfolded_weight(depth, filters.weight)
        values = graph("Relu", graph("Conv", values, weight, filters.bias, strides=[stride, stride]))
    return graph("Flatten", graph("Transpose", values, perm=[0, 2, 3, 1]), axis=1)
