"""Summing each parameter's gradient over the batch."""

import numpy as np

from distrib.learner.cpu.backward import Deltas
from distrib.model.network import Floats, Parameters, Trace


def gradients(
    out: Parameters, inputs: Floats, traces: tuple[Trace, ...], deltas: list[Deltas], head_deltas: Floats
) -> None:
    """The torso's `deltas` may be of the batch's first rows alone."""
    ones = np.ones(len(inputs), inputs.dtype)  # BLAS sums columns faster than NumPy does
    rows = len(deltas[0].before_norm)
    for layer, trace, delta in zip(out.torso, traces, deltas, strict=True):
        np.matmul(inputs[:rows].T, delta.before_norm, out=layer.weight)
        np.matmul(ones[:rows], delta.before_norm, out=layer.bias)
        np.einsum("ij,ij->j", delta.after_norm, trace.normalised[:rows], out=layer.gain)
        np.matmul(ones[:rows], delta.after_norm, out=layer.shift)
        inputs = trace.output
    np.matmul(inputs.T, head_deltas, out=out.head_weight)
    np.matmul(ones, head_deltas, out=out.head_bias)
