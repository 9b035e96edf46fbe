"""Puts a graph together, node by node."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from fedfault.models.graphs.compiled import INPUT

OPSET, _ML_OPSET, _IR_VERSION = 18, 3, 8


class Graph:
    """Values go by their names. Any other operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._numbers = count()

    def __call__(self, operator: str, *operands: object, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        output = f"v{next(self._numbers)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: object, real: type = np.float32) -> str:
        array, name = np.asarray(value), f"c{next(self._numbers)}"
        array = array.astype(real if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def include(self, other: onnx.GraphProto, operand: str) -> str:
        """A graph of one input and one output."""
        other = compose.add_prefix_graph(other, f"g{next(self._numbers)}/")
        self._nodes += [helper.make_node("Identity", [operand], [other.input[0].name]), *other.node]
        self._constants += other.initializer
        return str(other.output[0].name)

    def finish(
        self,
        shape: tuple[int, int],
        outputs: Mapping[str, tuple[str, list[int | str]]],
        metadata: Mapping[str, str] | None = None,
    ) -> bytes:
        """`outputs` has the value and the shape of each, by the name that it is to have."""
        naming = [
            helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()
        ]
        graph = helper.make_graph(
            [*self._nodes, *naming],
            "fedfault",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["windows", *shape])],
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
                for n, (_, s) in outputs.items()
            ],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="fedfault"
        )
        helper.set_model_props(model, dict(metadata or {}))
        return bytes(model.SerializeToString())
