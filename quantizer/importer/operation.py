"""One ONNX node as its converter sees it, and the register of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from qcompile.quantizer import limits
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import Expression
from qcompile.quantizer.importer.views import View


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one tensor, kept as a formula so that the next elementwise operator can extend it."""

    root: View
    expression: Expression
    kind: str
    layer: str
    in_head: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.root.shape


@dataclass(frozen=True, eq=False)
class Operation:
    """An input that is left out is None. Only elementwise operators are given a `Curve`."""

    node: onnx.NodeProto
    opset: int
    inputs: Sequence[Any]
    in_head: bool  # no convolution, linear layer, pool or resize comes after it
    in_norm: bool  # something is divided by what it computes, which needs more than 8 bits
    is_integer: bool  # of the first output
    used_outputs: Sequence[bool]
    after_nms: bool
    read: set[str] = field(default_factory=set)

    @property
    def type(self) -> str:
        return self.node.op_type

    def attribute(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def without_effect(self, *names: str) -> None:
        """Declares attributes that cannot change the result. Any other that is not read is an error."""
        self.read.update(names)

    def optional(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int, what: str, default: Any = None) -> Any:
        """A setting, which older opsets give as the attribute `what` and newer ones as an input."""
        value = self.optional(position)
        if value is None:
            value = self.attribute(what, default)
            return None if value is None else np.asarray(value)
        limits.CONSTANT_SETTINGS.require(isinstance(value, np.ndarray), f"its {what!r} depends on the input")
        return value if value.size or default is None else np.asarray(default)

    def axis(self, default: int) -> int:
        return self.attribute("axis", default) % len(self.inputs[0].shape)


Result = Value | Curve
Converter = Callable[[Draft, Operation], Result | Sequence[Result]]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def make_session(model: onnx.ModelProto, *, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it shares cores with torch
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def evaluate(node: onnx.NodeProto, opset: int, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """Runs one node on constants, in onnxruntime."""
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    initializers = [numpy_helper.from_array(value, name) for name, value in given.items()]
    graph = helper.make_graph([node], "constant", [], outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
    try:
        return make_session(model, threads=1).run(None, {})
    except Exception as error:  # onnxruntime's exceptions have no common base
        raise ValueError(str(error)) from error
