"""The traces of model/memory.py, in ONNX. The state is an input, and the next state an output."""

import numpy as np

from distrib.model.export.graph import Graph
from distrib.model.memory import FIRST_GAINS, GAINS, LAGS, LIMIT, RATES, Traces


def observe(graph: Graph, traces: Traces, encoded: str) -> tuple[str, list[str]]:
    """Does what `Traces.observe` does. Returns the network's inputs, and the next state from its lags on."""
    state = graph.input("state", "float32", (traces.state_size,))
    begun, action = graph.part(state, traces.begun), graph.part(state, traces.action)
    now = graph.reshaped(graph("Concat", *_features(graph, traces, encoded), action, axis=1), 1, traces.width)

    first_lags = graph("Mul", graph.reshaped(graph("Sub", np.float32(1), begun), 1, 1), now)
    earlier = graph.reshaped(graph.part(state, traces.lags), LAGS, traces.width)
    earlier = graph("Add", earlier, graph("Mul", first_lags, traces.is_number))
    later = graph("Concat", now, graph.part(earlier, slice(LAGS - 1)), axis=1)
    shown = graph("Sub", earlier, graph("Mul", later, traces.is_number))
    sums = graph.reshaped(graph.part(state, traces.sums), len(RATES), traces.width)
    has_begun = graph("Greater", begun, np.float32(0))
    gains = graph.reshaped(graph("Where", has_begun, GAINS, FIRST_GAINS), len(RATES), 1)
    sums = graph("Add", graph("Mul", sums, 1 - RATES[:, None]), graph("Mul", now, gains))
    shown, later, sums = (graph("Flatten", it, axis=1) for it in (shown, later, sums))

    inputs = graph("Concat", encoded, action, shown, sums, axis=1)
    if traces.memory.frames == 1:
        return inputs, [later, sums]
    first_frames = graph("Concat", *[graph.part(encoded, slice(traces.pixels))] * (traces.memory.frames - 1), axis=1)
    frames = graph("Where", has_begun, graph.part(state, traces.frames), first_frames)
    inputs = graph("Concat", frames, inputs, axis=1)
    return inputs, [later, sums, graph.part(inputs, slice(traces.pixels, traces.memory.frames * traces.pixels))]


def add_next_state(graph: Graph, traces: Traces, rest: list[str], columns: str) -> None:
    """Notes the action, columns [batch, dimensions], as `Traces.note_actions` does."""
    action = graph("ReduceSum", graph("Gather", traces.of_actions, columns), np.array([1]), keepdims=0)
    begun = graph("Max", graph.part("state", traces.begun), np.float32(1))
    graph.output(graph("Concat", begun, action, *rest, axis=1), "next_state", "float32", (traces.state_size,))


def _features(graph: Graph, traces: Traces, encoded: str) -> list[str]:
    features, pixels = [], traces.pixels
    if pixels:
        newest = graph.part(encoded, slice(pixels - traces.frame_pixels, pixels))
        projected = graph("MatMul", newest, traces.of_pixels)
        features.append(graph.within(graph("Sub", projected, traces.pixel_offsets), LIMIT))
    if len(traces.origins):
        numbers = graph.part(encoded, slice(pixels, pixels + len(traces.origins)))
        numbers = graph.within(graph("Div", graph("Sub", numbers, traces.origins), traces.spreads), LIMIT)
        features.append(numbers if traces.of_numbers is None else graph("MatMul", numbers, traces.of_numbers))
    return features
