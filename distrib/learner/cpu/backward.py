"""Carrying the losses back through the torso. The policy head reads a stop-gradient copy of it."""

from dataclasses import dataclass

from distrib.model.network import Floats, Parameters, Trace, row_dots, row_means


@dataclass(frozen=True)
class Deltas:
    """The loss's gradient inside one layer, [rows, outputs]."""

    after_norm: Floats
    before_norm: Floats


def backward(online: Parameters, traces: tuple[Trace, ...], above: Floats) -> list[Deltas]:
    """Returns each layer's deltas, from `above` [rows, trunk_outputs]: the gradient at the head's first logits.

    Those are the first rows of the traces.
    """
    rows, weight = len(above), online.head_weight[:, : above.shape[1]]
    deltas = []
    for layer, trace in zip(online.torso[::-1], traces[::-1], strict=True):
        normalised = trace.normalised[:rows]
        after_norm = above @ weight.T
        after_norm *= trace.output[:rows] > 0
        above = after_norm * layer.gain
        along = row_dots(above, normalised) / above.shape[1]
        above -= row_means(above)
        above -= normalised * along
        above *= trace.inverse_spread[:rows]
        deltas.append(Deltas(after_norm, above))
        weight = layer.weight
    return deltas[::-1]
