"""A policy as an ONNX model that takes raw observations, a batch at a time."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from distrib.errors import DistribError
from distrib.files import FORMAT, write_atomically
from distrib.isv import Isv, at
from distrib.model import gates
from distrib.model.argmax import Mask, support
from distrib.model.convolution import Convolutions, Filters
from distrib.model.gaps import penalty_share, widest_gap
from distrib.model.network import NORM_EPSILON
from distrib.model.policy import Policy
from distrib.model.scales import SCALED_LIMIT, Scales
from distrib.model.spaces import Image, Part

_OPSET, _IR_VERSION = 17, 8  # the oldest with LayerNormalization, so that old runtimes can load it


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []

    def input(self, name: str, dtype: str, shape: tuple[int, ...]) -> str:
        self.inputs.append(_batched(name, dtype, shape))
        return name

    def __call__(self, operator: str, *operands: Any, name: str | None = None, **attributes: Any) -> str:
        """Adds a node. An operand is the name of an earlier value, or a constant."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def export_onnx(policy: Policy, path: Path) -> Path:
    if path.suffix.lower() != ".onnx":
        raise DistribError(f"The file to export to must end in .onnx, and {path} does not.")
    spaces, network, isv = policy._spaces, policy._network, policy._snapshot.isv
    parameters = network.parameters(policy._snapshot.weights)
    graph = _Graph()

    scales = policy._snapshot.scales
    joined = []
    if spaces.image and network.convolutions:
        image = _scaled(
            graph, _planes(graph, spaces.parts[0], spaces.image), scales, np.s_[: scales.planes, None, None]
        )
        joined.append(_convolved(graph, image, network.convolutions, parameters.filters))
    if others := [_encoded(graph, part) for part in spaces.parts[len(joined) :]]:
        inputs = graph("Concat", *others, axis=1)
        joined.append(_scaled(graph, inputs, scales, np.s_[scales.planes :,]))
    features = graph("Concat", *joined, axis=1)
    for layer in parameters.torso:
        sums = graph("Gemm", features, layer.weight, layer.bias)
        features = graph("Relu", graph("LayerNormalization", sums, layer.gain, layer.shift, epsilon=NORM_EPSILON))

    def head(columns: slice) -> str:
        return graph("Gemm", features, parameters.head_weight[:, columns], parameters.head_bias[columns])

    value_logits = graph("Reshape", head(slice(network.value_outputs)), np.array([0, network.actions, network.atoms]))
    values = graph("MatMul", graph("Softmax", value_logits, axis=2), support(isv, network.atoms))
    policy_logits = head(slice(network.trunk_outputs, None))
    scores = values if policy._head == "q" else policy_logits
    if spaces.trading and not gates.gates_are_open(isv):
        forecast_logits = head(slice(network.value_outputs, network.trunk_outputs))
        allowed = _allowed(graph, inputs, policy_logits, forecast_logits, network.actions, isv)
        scores = graph("Where", allowed, scores, np.float32(-np.inf))
    rivals = values
    masks = [graph.input("action_mask", "bool", (network.actions,))] if spaces.masked else []
    if part := spaces.mask_part:
        masks.append(graph("Cast", graph("Flatten", part.name, axis=1), to=TensorProto.BOOL))
    if masks:
        legal = graph("And", *masks) if len(masks) > 1 else masks[0]
        rivals = _masked(graph, values, legal)
        scores = rivals if scores == values else _masked(graph, scores, legal)
    gaps = graph("Clip", graph("Sub", graph("ReduceMax", rivals, axes=[1]), values), np.float32(0), widest_gap(isv))
    restored = graph("Add", values, graph("Mul", gaps, penalty_share(isv)))
    graph("Div", restored, isv[at.reward_scale], name="q_values")
    graph("Add", graph("ArgMax", scores, axis=1, keepdims=0), np.int64(spaces.first_action), name="action")

    outputs = [_batched("action", "int64", ()), _batched("q_values", "float32", (network.actions,))]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="distrib",
    )
    helper.set_model_props(model, {"distrib_format": str(FORMAT)})
    write_atomically(path, model.SerializeToString())
    return path


def _masked(graph: _Graph, scores: str, legal: str) -> str:
    """Sets the scores of illegal actions to -inf. A row with no legal action keeps all its scores."""
    masked = graph("Where", legal, scores, np.float32(-np.inf))
    return graph("Where", graph("Equal", graph("ReduceMax", masked, axes=[1]), np.float32(-np.inf)), scores, masked)


def _encoded(graph: _Graph, part: Part) -> str:
    """Adds an input for a part, and encodes it as [batch, part.width], as `Spaces.encode_batch` does."""
    values = graph("Flatten", graph.input(part.name, part.dtype, part.shape), axis=1)
    if part.kind == "categories":
        element = np.repeat(np.arange(len(part.counts)), part.counts)  # the element that each column tests
        category = np.concatenate(
            [start + np.arange(count) for start, count in zip(part.starts, part.counts, strict=True)]
        )
        values = graph("Equal", graph("Gather", graph("Cast", values, to=TensorProto.INT64), element, axis=1), category)
    if part.centres:  # in doubles, as the centre is there to save the digits that a float would lose
        centres, spreads = part.scaling.astype(np.float64)
        values = graph("Div", graph("Sub", graph("Cast", values, to=TensorProto.DOUBLE), centres), spreads)
    values = graph("Cast", values, to=TensorProto.FLOAT)
    if part.centres and part.clipped:
        values = graph("Clip", values, np.float32(-SCALED_LIMIT), np.float32(SCALED_LIMIT))
    return values


def _scaled(graph: _Graph, values: str, scales: Scales, entries: tuple[slice | None, ...]) -> str:
    """Scales `values` as `Scales.apply` does.

    `entries` picks the scales' entries for `values`, and shapes them to broadcast over it.
    """
    if not len(scales):
        return values
    centres, divisors, limits = (operand[entries] for operand in scales.operands)
    return graph("Max", graph("Min", graph("Div", graph("Sub", values, centres), divisors), limits), -limits)


def _planes(graph: _Graph, part: Part, image: Image) -> str:
    """Adds an input for the image, and arranges it as [batch, planes, height, width]."""
    values = graph("Cast", graph.input(part.name, part.dtype, part.shape), to=TensorProto.FLOAT)
    values = graph("Transpose", values, perm=[0, *(1 + axis for axis in image.axes)])
    return graph("Reshape", values, np.array([0, image.planes, image.height, image.width]))


def _convolved(graph: _Graph, values: str, convolutions: Convolutions, parameters: tuple[Filters, ...]) -> str:
    """Adds the convolutions, which give [batch, features] as `Convolutions.forward` does."""
    values = graph("Mul", values, np.float32(convolutions.scale))
    for depth, (filters, (_, _, stride)) in enumerate(zip(parameters, convolutions.sizes, strict=True)):
        weight = convolutions.unfolded_weight(depth, filters.weight)
        values = graph("Relu", graph("Conv", values, weight, filters.bias, strides=[stride, stride]))
    return graph("Flatten", graph("Transpose", values, perm=[0, 2, 3, 1]), axis=1)


def _allowed(graph: _Graph, inputs: str, policy_logits: str, forecast_logits: str, actions: int, isv: Isv) -> str:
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


def _batched(name: str, dtype: str, shape: tuple[int, ...]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])
