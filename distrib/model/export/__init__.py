"""A policy as an ONNX model that takes raw observations, a batch at a time."""

from pathlib import Path

from onnx import helper

from distrib.errors import DistribError
from distrib.files import FORMAT, write_atomically
from distrib.model import gates
from distrib.model.argmax import support
from distrib.model.export import actions, memory, observations
from distrib.model.export.graph import Graph
from distrib.model.memory import as_seen
from distrib.model.network import NORM_EPSILON
from distrib.model.policy import Policy

_OPSET, _IR_VERSION = 17, 8  # the oldest with LayerNormalization, so that old runtimes can load it


def export_onnx(policy: Policy, path: Path) -> Path:
    if path.suffix.lower() != ".onnx":
        raise DistribError(f"The file to export to must end in .onnx, and {path} does not.")
    graph = _graph_of(policy)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="distrib",
    )
    helper.set_model_props(model, {"distrib_format": str(FORMAT)})
    write_atomically(path, model.SerializeToString())
    return path


def _graph_of(policy: Policy) -> Graph:
    spaces, network, traces, isv = policy._spaces, policy._network, policy._traces, policy._snapshot.isv
    parameters = network.parameters(policy._snapshot.weights)
    graph = Graph()

    inputs = observations.encoded(graph, spaces)
    legal = actions.legal_columns(graph, spaces)
    if traces:
        inputs, remembered = memory.observe(graph, traces, inputs)
    features = observations.torso_input(
        graph, inputs, as_seen(spaces), policy._snapshot.scales, network.convolutions, parameters.filters
    )
    for layer in parameters.torso:
        sums = graph("Gemm", features, layer.weight, layer.bias)
        features = graph("Relu", graph("LayerNormalization", sums, layer.gain, layer.shift, epsilon=NORM_EPSILON))

    def head(columns: slice) -> str:
        return graph("Gemm", features, parameters.head_weight[:, columns], parameters.head_bias[columns])

    value_logits = graph.reshaped(head(slice(network.value_outputs)), network.actions, network.atoms)
    values = graph("MatMul", graph("Softmax", value_logits, axis=2), support(isv, network.atoms))
    policy_columns = slice(network.trunk_outputs, None)
    scores = values if policy._head == "q" else head(policy_columns)
    if spaces.trading and not gates.gates_are_open(isv):
        forecast_logits = head(slice(network.value_outputs, network.trunk_outputs))
        allowed = actions.open_gates(graph, inputs, head(policy_columns), forecast_logits, network.actions, isv)
        scores = actions.only(graph, scores, allowed)
    columns = actions.best_columns(graph, actions.only(graph, scores, legal), network.choices)

    actions.add_actions(graph, columns, spaces.action_space)
    actions.add_values(graph, values, legal, spaces.action_space, isv)
    if traces:
        memory.add_next_state(graph, traces, remembered, columns)
    return graph
