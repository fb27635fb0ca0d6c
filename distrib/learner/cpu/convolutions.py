"""Carrying the loss back through the convolutions, and summing their gradients."""

import numpy as np

from distrib.model.convolution import Convolution, Convolutions, Filters, Floats, patches, unfolded


def convolution_gradients(
    convolutions: Convolutions,
    online: tuple[Filters, ...],
    inputs: tuple[Floats, ...],
    deltas: Floats,
    out: tuple[Filters, ...],
) -> None:
    """Writes each convolution's gradient into `out`.

    deltas [rows, features] is the loss's gradient before the last layer's ReLU, for the first rows of `inputs`.
    """
    for depth, layer in reversed(list(enumerate(convolutions.layers))):
        below = inputs[depth][: len(deltas)]
        deltas = deltas.reshape(len(below), layer.height, layer.width, layer.filters)
        out[depth].bias[:] = np.einsum("ij->j", deltas.reshape(-1, layer.filters))
        out[depth].weight[:] = sum(
            some.T @ deltas[rows].reshape(-1, layer.filters) for rows, some in patches(layer, below)
        )
        if depth:
            deltas = unfolded(_spread(layer, online[depth].weight, deltas) * (below > 0), layer.fold)


def _spread(layer: Convolution, weight: Floats, deltas: Floats) -> Floats:
    """Carries deltas from a layer's outputs to its inputs: each tap hands them to the pixels that it read."""
    spread = np.zeros((len(deltas), *layer.input_shape), deltas.dtype)
    taps = weight.reshape(layer.taps, layer.taps, layer.channels, layer.filters)
    for down, across in np.ndindex(layer.taps, layer.taps):
        share = deltas.reshape(-1, layer.filters) @ taps[down, across].T
        spread[:, down : down + layer.height, across : across + layer.width] += share.reshape(*deltas.shape[:3], -1)
    return spread
