"""Building an ONNX graph, node by node. The first axis of every value is the batch."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Adds a node. An operand is the name of an earlier value, or a constant."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def input(self, name: str, dtype: str, shape: tuple[int, ...]) -> str:
        self.inputs.append(_batched(name, dtype, shape))
        return name

    def output(self, value: str, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(_batched(name, dtype, shape))

    def floats(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def reshaped(self, value: str, *shape: int) -> str:
        return self("Reshape", value, np.array([0, *shape]))

    def part(self, value: str, entries: slice) -> str:
        """value[:, entries]"""
        return self("Slice", value, np.array([entries.start or 0]), np.array([entries.stop]), np.array([1]))

    def within(self, value: str, limit: float) -> str:
        return self("Clip", value, np.float32(-limit), np.float32(limit))

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _batched(name: str, dtype: str, shape: tuple[int, ...]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])
