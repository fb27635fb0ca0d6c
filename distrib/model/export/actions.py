"""Masks, the choice in each dimension, and actions in the environment's own form, in ONNX."""

import numpy as np
from onnx import TensorProto

from distrib.isv import Isv, at
from distrib.model import gates
from distrib.model.actions import ActionSpace
from distrib.model.argmax import Mask
from distrib.model.choices import Choices
from distrib.model.export.graph import Graph
from distrib.model.gaps import penalty_share, widest_gap
from distrib.model.spaces import Spaces

_NEVER = np.float32(-np.inf)


def legal_columns(graph: Graph, spaces: Spaces) -> str | None:
    """The head's columns that the masks allow, as `ActionSpace.legal` gives them. None if there are no masks."""
    space = spaces.action_space
    masks = [graph.floats(graph.input("action_mask", "bool", space.maskable.shape))] if spaces.masked else []
    if parts := [graph("Cast", graph("Flatten", it.name, axis=1), to=TensorProto.BOOL) for it in spaces.mask_parts]:
        masks.append(graph("Concat", *map(graph.floats, parts), axis=1))
    if not masks:
        return None

    def or_all(legal: str) -> str:
        return graph("Max", legal, graph("Sub", np.float32(1), _largest_beside(graph, legal, space.dimensions)))

    entries = np.zeros(space.dimensions.size, np.int64)
    entries[space.maskable] = np.arange(len(space.maskable))
    has_no_entry = space.ordered[space.dimensions.dimension_of].astype(np.float32)
    masks = [or_all(graph("Max", graph("Gather", mask, entries, axis=1), has_no_entry)) for mask in masks]
    legal = or_all(graph("Min", *masks))
    if space.joint:
        legal = graph("ReduceMin", graph("Gather", legal, space.combinations, axis=1), axes=[2], keepdims=0)
    return graph("Cast", legal, to=TensorProto.BOOL)


def only(graph: Graph, scores: str, allowed: str | None) -> str:
    return scores if allowed is None else graph("Where", allowed, scores, _NEVER)


def best_columns(graph: Graph, scores: str, head: Choices) -> str:
    """[batch, columns] -> the best of each dimension, [batch, dimensions]."""
    return graph("Add", graph("ArgMax", _split(graph, scores, head), axis=2, keepdims=0), head.firsts)


def add_actions(graph: Graph, columns: str, space: ActionSpace) -> None:
    """Adds an output for each leaf of the action, as `ActionSpace.decoded` gives them."""
    if space.joint:
        columns = graph("Flatten", graph("Gather", space.combinations, columns), axis=1)
    for control, own in zip(space.controls, space.slices, strict=True):
        places = graph("Sub", graph.part(columns, own), space.dimensions.firsts[own.start])
        action = graph.reshaped(graph("Gather", control.levels, places), *control.shape)
        graph.output(action, control.name, control.dtype, control.shape)


def add_values(graph: Graph, values: str, legal: str | None, space: ActionSpace, isv: Isv) -> None:
    """Adds the output that `Policy.values` gives: without the gaps' penalties, and in reward units."""
    gaps = graph("Sub", _largest_beside(graph, only(graph, values, legal), space.head), values)
    penalties = graph("Mul", graph("Clip", gaps, np.float32(0), widest_gap(isv)), penalty_share(isv))
    returns = graph("Div", graph("Add", values, penalties), isv[at.reward_scale])
    if space.joint:  # a choice is worth what its best legal combination is
        ranks = values
        if legal is not None:
            ranks = graph("Where", legal, values, graph("Sub", values, 2 * (isv[at.v_max] - isv[at.v_min])))
        ranks = graph("Where", space.members, graph.reshaped(ranks, 1, space.head.size), _NEVER)
        returns = graph("GatherElements", returns, graph("ArgMax", ranks, axis=2, keepdims=0), axis=1)
    graph.output(returns, "q_values", "float32", (space.dimensions.size,))


def open_gates(graph: Graph, inputs: str, policy_logits: str, forecast_logits: str, actions: int, isv: Isv) -> str:
    """Marks the actions that the trading gates allow, as `gates.allowed_actions` does."""

    def reaches(logits: str, members: Mask, threshold: np.float32) -> str:
        total = graph("MatMul", graph("Softmax", logits, axis=1), members.astype(np.float32)[:, None])
        return graph("GreaterOrEqual", total, threshold)

    wanted = gates.targets(actions)
    position = graph("Gather", inputs, np.array([gates.POSITION_INPUT]), axis=1)
    sides = []
    for side, moves, threshold in (
        (1, gates.RISES, isv[at.gate_long]),
        (-1, gates.FALLS, isv[at.gate_short]),
    ):
        confident = reaches(policy_logits, side * wanted > 0, isv[at.gate_threshold])
        adds_none = graph("LessOrEqual", side * wanted, graph("Relu", graph("Mul", position, np.float32(side))))
        sides.append(graph("Or", adds_none, graph("And", confident, reaches(forecast_logits, moves, threshold))))
    return graph("And", *sides)


def _split(graph: Graph, values: str, choices: Choices) -> str:
    """[batch, size] -> [batch, dimensions, widest]. A narrow dimension is padded with copies of its last column."""
    places = np.minimum(np.arange(choices.widest), np.array(choices.counts)[:, None] - 1)
    return graph("Gather", values, choices.firsts[:, None] + places, axis=1)


def _largest_beside(graph: Graph, values: str, choices: Choices) -> str:
    """For each column, the largest value in its dimension."""
    largest = graph("ReduceMax", _split(graph, values, choices), axes=[2], keepdims=0)
    return graph("Gather", largest, choices.dimension_of, axis=1)
