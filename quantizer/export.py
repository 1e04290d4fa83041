"""Writes an integer graph as an ONNX model that takes and returns what the source model does.

The model is the rescaled network: between its ends, every scale is a power of two. A convolution is the
usual DequantizeLinear, Conv, QuantizeLinear where its sums provably stay under 2^24, and so are exact in
float32. Any other is spelled with ConvInteger and float64, which holds 48-bit sums exactly.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from qcompile.quantizer import host
from qcompile.quantizer.graph import Channels, DepthToSpace, Host, Input, MaxPool, Node, ToArray, ToMap
from qcompile.quantizer.int_graph import (
    SLOPE_FRACTION_BITS,
    TABLE_FRACTION_BITS,
    Conv,
    Finish,
    IntGraph,
    Resample,
    Slope,
    Table,
    weight_digits,
)
from qcompile.quantizer.overflow import largest_sum

_OPSET, _IR_VERSION = 21, 10
_FLOAT32_INTEGERS = 1 << 24


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _per_channel(values: np.ndarray | tuple[float, ...], dtype: str = "float64") -> np.ndarray:
    return np.asarray(values, dtype).reshape(-1, 1, 1)


def _compact(values: np.ndarray, dtype: str) -> np.ndarray:
    """One scalar if all channels agree, which is the form that other tools expect."""
    return np.asarray(values[0] if np.all(values == values[0]) else values, dtype)


class _Writer:
    """Maps are NCHW tensors of their integer type."""

    def __init__(self, graph: IntGraph) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.values: dict[str, str] = {}
        self.scope = "constant"

    def constant(self, value: np.ndarray) -> str:
        name = f"{self.scope}/constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def emit(self, op_type: str, *inputs: str | np.ndarray, outputs: int = 1, **attrs: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{self.scope}/{op_type}_{len(self.nodes)}"
        results = [f"{name}_output_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, **attrs))
        return results[-1]

    def cast(self, value: str, dtype: str) -> str:
        return self.emit("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def pad(self, value: str, pads: tuple[int, int, int, int], fill: np.ndarray) -> str:
        return self.emit("Pad", value, _ints(0, 0, *pads[:2], 0, 0, *pads[2:]), fill) if any(pads) else value

    def saturate(self, value: str, dtype: str, float_type: str = "float64") -> str:
        limits = np.iinfo(dtype)
        bounds = (np.array(bound, float_type) for bound in (limits.min, limits.max))
        return self.cast(self.emit("Clip", value, *bounds), dtype)

    def shift_round(self, total: str, shift: np.ndarray) -> str:
        return self.emit("Round", self.emit("Mul", total, _per_channel(0.5**shift)))

    def as_map(self, value: str, shape: tuple[int, int, int], order: str) -> str:
        if order == "chw":
            return self.emit("Reshape", value, _ints(-1, *shape))
        return self.emit(
            "Transpose", self.emit("Reshape", value, _ints(-1, *shape[1:], shape[0])), perm=[0, 3, 1, 2]
        )

    def pixels(self, entry: Input) -> str:
        """Undoes the source model's preprocessing, which the first layer has folded in."""
        assert entry.pixels is not None
        shape = self.graph.maps[entry.name].shape
        value = self.as_map(entry.name, shape, entry.pixels.order)
        value = self.emit("Mul", value, 255 * _per_channel(entry.pixels.std, "float32"))
        value = self.emit("Add", value, 255 * _per_channel(entry.pixels.mean, "float32"))
        if entry.pixels.bgr:
            value = self.emit("Gather", value, _ints(*reversed(range(shape[0]))), axis=1)
        return self.emit("QuantizeLinear", value, np.array(1, np.float32), np.array(0, np.uint8))

    def _qdq_sum(self, node: Conv, zero: np.ndarray, bias: np.ndarray, attributes: dict[str, Any]) -> str:
        """The shifted sum in float32. `zero` is taken from the input, so that padding with zeros is right."""
        dtypes = [self.graph.maps[name].dtype for name in node.inputs]
        scale, zero = np.float32(0.5) ** node.shift.astype(np.float32), _compact(zero, dtypes[0])
        x = self.emit("DequantizeLinear", self.values[node.inputs[0]], np.ones(zero.shape, np.float32), zero)
        weight = self.emit("DequantizeLinear", node.weight, scale, axis=0)
        offset = self.emit("DequantizeLinear", bias.astype(np.int32), scale, axis=0)
        top, left, bottom, right = node.window.pads
        total = self.emit("Conv", x, weight, offset, pads=[top, left, bottom, right], **attributes)
        if node.operand_shift is None:
            return total
        operand_scale = _compact(np.ldexp(1.0, node.operand_shift - node.shift), "float32")
        return self.emit(
            "Add", total, self.emit("DequantizeLinear", self.values[node.inputs[1]], operand_scale)
        )

    def _integer_sum(self, node: Conv, attributes: dict[str, Any]) -> str:
        """The shifted, rounded sum in float64, from 8-bit digits as on the overlay."""
        dtype = self.graph.maps[node.inputs[0]].dtype
        lowest = np.iinfo(dtype).min
        x = self.emit(
            "Sub", self.cast(self.values[node.inputs[0]], "int32"), _per_channel(node.pad_value, "int32")
        )
        x = self.pad(x, node.window.pads, np.array(0, np.int32))
        x = self.emit("Add", x, _per_channel(node.pad_value - lowest, "int32"))
        byte, middle = np.array(256, np.int32), np.array(128, np.uint8)
        digits = (
            [(256, self.emit("Div", x, byte)), (1, self.emit("Mod", x, byte))]
            if dtype == "int16"
            else [(1, x)]
        )
        centre = lowest + 128 * sum(place for place, _ in digits)
        total: str | np.ndarray = _per_channel(
            node.bias + centre * node.weight.sum((1, 2, 3), dtype=np.int64)
        )
        for weight_place, weight in weight_digits(node.weight):
            # Unsigned on both sides, since onnxruntime saturates uint8 x int8 on some processors.
            unsigned = self.constant(weight.view(np.uint8) ^ middle)
            for place, digit in digits:
                part = self.emit(
                    "ConvInteger", self.cast(digit, "uint8"), unsigned, middle, middle, **attributes
                )
                part = self.emit("Mul", self.cast(part, "float64"), np.array(float(place * weight_place)))
                total = self.emit("Add", part, total)
        if node.operand_shift is not None:
            operand = self.cast(self.values[node.inputs[1]], "float64")
            total = self.emit("Add", total, self.emit("Mul", operand, _per_channel(2.0**node.operand_shift)))
        assert isinstance(total, str)
        return self.shift_round(total, node.shift)

    def _finish(self, node: Conv, finish: Finish, v: str) -> str:
        if isinstance(finish, Table):
            position = self.emit("Add", self.cast(v, "int32"), np.array(32768, np.int32))
            steps = np.array(1 << TABLE_FRACTION_BITS, np.int32)
            segment, knots = self.emit("Div", position, steps), finish.knots.astype(np.int32)
            rise = self.emit(
                "Mul", self.emit("Gather", np.diff(knots), segment), self.emit("Mod", position, steps)
            )
            product = self.cast(
                self.emit("Add", self.emit("Gather", knots * steps, segment), rise), "float64"
            )
        elif isinstance(finish, Slope):
            v = self.cast(v, "float64")
            below = self.emit("Mul", self.emit("Min", v, np.array(0.0)), _per_channel(finish.slope))
            above = self.emit("Mul", self.emit("Max", v, np.array(0.0)), np.array(2.0**SLOPE_FRACTION_BITS))
            product = self.emit("Add", below, above)
        else:
            product = self.emit(
                "Mul", self.cast(v, "float64"), self.cast(self.values[node.inputs[1]], "float64")
            )
        return self.emit("Add", self.shift_round(product, finish.shift), _per_channel(finish.offset))

    def _clamp(self, node: Conv, value: str, float_type: str) -> str:
        limits = np.iinfo(self.graph.maps[node.output].dtype)
        for op_type, bound, limit in (("Max", node.low, limits.min), ("Min", node.high, limits.max)):
            if np.any(bound != limit):
                value = self.emit(op_type, value, _per_channel(bound, float_type))
        return value

    def conv(self, node: Conv) -> str:
        window, dtype = node.window, self.graph.maps[node.output].dtype
        attributes = {"group": node.groups, "strides": window.stride, "dilations": window.dilation}
        attributes["kernel_shape"] = window.kernel
        zero = node.pad_value.astype(np.int64) * any(window.pads)
        zeros = np.repeat(zero.reshape(node.groups, -1), len(node.weight) // node.groups, axis=0)
        bias = node.bias + (node.weight.sum((2, 3), dtype=np.int64) * zeros).sum(axis=1)
        limits = np.iinfo(self.graph.maps[node.inputs[0]].dtype)
        largest = largest_sum(
            node, self.graph, bias, limits.min - int(zero.max()), limits.max - int(zero.min())
        )

        if largest <= _FLOAT32_INTEGERS:
            value = self._qdq_sum(node, zero, bias, attributes)
            if node.finish is None:
                value = self._clamp(node, value, "float32")
            result_type = dtype if node.finish is None else "int16"
            value = self.emit("QuantizeLinear", value, np.array(1, np.float32), np.array(0, result_type))
            if node.finish is None:
                return value
        else:
            value = self._integer_sum(node, attributes)
            if node.finish is not None:
                value = self.saturate(value, "int16")
        if node.finish is not None:
            value = self._finish(node, node.finish, value)
        return self.saturate(self._clamp(node, value, "float64"), dtype)

    def resample(self, node: Resample) -> str:
        x = self.emit("Sub", self.cast(self.values[node.inputs[0]], "float64"), _per_channel(node.zero))
        size, taps = node.weight.shape
        matrix = np.zeros((size, self.graph.maps[node.inputs[0]].shape[1 + node.axis]))
        matrix[np.arange(size)[:, None], node.start[:, None] + np.arange(taps)] = node.weight
        total = self.emit("MatMul", x, matrix.T) if node.axis else self.emit("MatMul", matrix, x)
        total = self.emit("Add", total, _per_channel(node.bias))
        return self.saturate(
            self.shift_round(total, np.array(node.shift)), self.graph.maps[node.output].dtype
        )

    def channels(self, node: Channels, inputs: list[str]) -> str:
        result = self.graph.maps[node.output]
        value = self.emit("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        if not np.array_equal(node.index, np.arange(sum(self.graph.maps[x].shape[0] for x in node.inputs))):
            value = self.emit("Gather", value, node.index.astype(np.int64), axis=1)
        if node.index.min() >= 0:
            return value
        empty, zero = _per_channel(node.index < 0, "bool"), _per_channel(result.zero_point, "int32")
        return self.cast(self.emit("Where", empty, zero, self.cast(value, "int32")), result.dtype)

    def node(self, node: Node) -> str:
        graph, inputs = self.graph, [self.values[name] for name in node.inputs]
        match node:
            case Conv():
                return self.conv(node)
            case Resample():
                return self.resample(node)
            case Channels():
                return self.channels(node, inputs)
            case Host():
                return host.write_onnx(node, inputs, self.emit)
            case MaxPool(window=window):
                dtype = graph.maps[node.output].dtype
                x = self.pad(
                    self.cast(inputs[0], "float32"), window.pads, np.array(np.iinfo(dtype).min, np.float32)
                )
                x = self.emit(
                    "MaxPool", x, kernel_shape=window.kernel, strides=window.stride, dilations=window.dilation
                )
                return self.cast(x, dtype)
            case DepthToSpace():
                shape, small = graph.maps[node.output].shape, graph.maps[node.inputs[0]].shape[1:]
                x = self.emit("Reshape", inputs[0], _ints(-1, *node.block, shape[0], *small))
                return self.emit(
                    "Reshape", self.emit("Transpose", x, perm=[0, 3, 4, 1, 5, 2]), _ints(-1, *shape)
                )
            case ToArray():
                tensor, dims = graph.maps[node.inputs[0]], graph.arrays[node.output]
                x = self.emit(
                    "Sub", self.cast(inputs[0], "float32"), _per_channel(tensor.zero_point, "float32")
                )
                x = self.emit("Mul", x, _per_channel(tensor.scale, "float32"))
                x = x if node.order == "chw" else self.emit("Transpose", x, perm=[0, 2, 3, 1])
                return self.emit("Reshape", x, _ints(-1, *dims[1:]) if dims[:1] == (1,) else _ints(*dims))
            case ToMap():
                tensor = graph.maps[node.output]
                x = self.emit(
                    "Div",
                    self.as_map(inputs[0], tensor.shape, node.order),
                    _per_channel(tensor.scale, "float32"),
                )
                x = self.emit("Add", self.emit("Round", x), _per_channel(tensor.zero_point, "float32"))
                return self.saturate(x, tensor.dtype, "float32")
        raise TypeError(f"{type(node).__name__} is not a node of the integer graph")


def _takes_batches(graph: IntGraph) -> bool:
    """Whether every value has a first axis of 1 that frames can take, and none is shared between frames."""
    varying = [shape for name, shape in graph.arrays.items() if name not in graph.constants]
    joined = [
        node for node in graph.nodes if isinstance(node, Channels) or getattr(node, "kind", "") == "concat"
    ]
    shapes = (*varying, *(entry.source_shape for entry in graph.inputs))
    shared = graph.constants.keys() & {*graph.outputs, *(name for node in joined for name in node.inputs)}
    return not shared and all(shape[:1] == (1,) for shape in shapes)


def to_onnx(graph: IntGraph) -> onnx.ModelProto:
    writer = _Writer(graph)
    for name, value in graph.constants.items():
        writer.values[name] = writer.constant(
            value[None].astype(graph.maps[name].dtype) if name in graph.maps else value
        )
    for entry in graph.inputs:
        writer.scope = entry.name
        writer.values[entry.name] = entry.name if entry.pixels is None else writer.pixels(entry)
    for node in graph.nodes:
        writer.scope = node.name
        writer.values[node.output] = writer.node(node)
    for name in graph.outputs:
        if writer.values[name] != name:
            writer.nodes.append(helper.make_node("Identity", [writer.values[name]], [name]))

    batched = _takes_batches(graph)

    def declare(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, TensorProto.FLOAT, ("batch", *shape[1:]) if batched else shape
        )

    inputs = [declare(entry.name, entry.source_shape) for entry in graph.inputs]
    outputs = [declare(name, graph.arrays[name]) for name in graph.outputs]
    body = helper.make_graph(writer.nodes, graph.name or "model", inputs, outputs, writer.initializers)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="qcompile")
