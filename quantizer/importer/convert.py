"""Walks an ONNX graph and writes the float graph, or collects every layer that cannot be written."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

from qcompile.quantizer import host, limits
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import Host, Input
from qcompile.quantizer.importer import layout, ops_heads, ops_linear  # noqa: F401  (they register converters)
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.names import layer_names
from qcompile.quantizer.importer.operation import CONVERTERS, Curve, Operation, Result, evaluate
from qcompile.quantizer.importer.ops_elementwise import FORMULAS, settle
from qcompile.quantizer.importer.source import OnnxModel, declared_shape
from qcompile.quantizer.importer.views import View

_BODY = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Resize", "Upsample"}  # and the pools
_DATA_DEPENDENT = {"NonZero", "Compress", "Unique", "Loop", "Scan", "If"}
_PYTORCH_DOMAINS = ("aten", "prim", "org.pytorch.aten", "org.pytorch.prim")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_MAX_SETTING_VALUES = 64  # a larger constant is data, and decides no shape


def _is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def _require_converter(node: onnx.NodeProto) -> None:
    limits.STATIC.require(node.op_type not in _DATA_DEPENDENT, "its result has no fixed form")
    limits.KNOWN_OPERATOR.require(node.op_type in CONVERTERS, "this operator is not supported")


def read_names(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and whatever its branches read."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = [name for branch in branches for child in branch.node for name in read_names(child)]
    return [name for name in (*node.input, *inner) if name]


def _is_body(node: onnx.NodeProto) -> bool:
    return node.op_type in _BODY or node.op_type.endswith("Pool")


def _before_body(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The tensors that a convolution, linear layer, pool or resize is computed from."""
    found: set[str] = set()
    for node in reversed(nodes):
        if _is_body(node) or (node.op_type != "Shape" and found.intersection(node.output)):
            found.update(read_names(node))
    return found


def _before_divisor(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The tensors that a divisor or a square root is computed from, with no layer in between."""
    found: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in ("Div", "Reciprocal", "Sqrt"):
            found.update(node.input[-1:])
        if not _is_body(node) and node.op_type != "Shape" and found.intersection(node.output):
            found.update(node.input)
    return found


def _input_view(draft: Draft, entry: Input) -> View:
    """What the source model takes, in terms of the graph's input."""
    pixels, shape = entry.pixels, entry.source_shape
    if pixels is None:
        draft.arrays[entry.name] = shape
        return View.of(entry.name, shape)
    lying = layout.Layout(4, channels_last=pixels.order == "hwc")
    channels, height, width = lying.planes(View.of("", shape)).shape
    draft.maps[entry.name] = channels, height, width
    order = np.arange(channels)[:: -1 if pixels.bgr else 1]
    mean, std = np.array(pixels.mean)[order], np.array(pixels.std)[order]
    draft.layer = "preprocessing"
    normalised = draft.add_affine(entry.name, 1 / (255 * std), -mean / std)
    return lying.tensor(draft, normalised).take(lying.channel_axis, order)


class _Walk:
    """A tensor that is missing from `values` follows a refused layer, and has no known shape."""

    def __init__(self, model: OnnxModel, inputs: Sequence[Input]) -> None:
        graph = model.structure.graph
        self.opset = model.opset
        self.outputs = [output.name for output in graph.output]
        self.draft = Draft([*self.outputs, *(entry.name for entry in inputs)])
        self.values: dict[str, Result] = dict(model.weights)
        self.values.update({entry.name: _input_view(self.draft, entry) for entry in inputs})
        self.types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
        self.problems: list[limits.Problem] = []
        self.before_body = _before_body(graph.node)
        self.before_divisor = _before_divisor(graph.node)
        self.after_nms: set[str] = set()
        self.after_refusal: set[str] = set()
        self.readers: dict[str, list[str]] = defaultdict(list, {name: ["output"] for name in self.outputs})
        self.folded: dict[tuple, list[np.ndarray]] = {}
        shape = declared_shape(graph.input[0])
        self.baked_batch = shape[0] if shape and shape[0] != inputs[0].source_shape[0] else None

    def visit(self, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in nodes:
            for name in read_names(node):
                self.readers[name].append(node.op_type)
        for node, layer in zip(nodes, layer_names(nodes), strict=True):
            self.draft.layer = layer
            try:
                self._visit_node(node)
            except limits.Refused as refusal:
                self._refuse(node, layer, str(refusal), refusal.limit)
            except (ValueError, shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                detail = str(error).strip().splitlines()[0].rstrip(".")
                self._refuse(node, layer, detail, limits.WELL_FORMED)

    def _refuse(self, node: onnx.NodeProto, layer: str, detail: str, limit: limits.Limit) -> None:
        self.problems.append(limits.Problem(layer, node.op_type, detail, limit))
        self.after_refusal.update(node.output)

    def _type_of(self, name: str, value: Result) -> onnx.TypeProto:
        if isinstance(value, np.ndarray):
            return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        return helper.make_tensor_type_proto(self.types[name], value.shape)

    def _infer(self, node: onnx.NodeProto, inputs: Sequence[Result | None]) -> dict[str, tuple[int, ...]]:
        """Checks the node against its definition, notes its output types, and returns their known shapes."""
        given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
        settings = {
            name: numpy_helper.from_array(value, name)
            for name, value in given.items()
            if isinstance(value, np.ndarray) and value.size <= _MAX_SETTING_VALUES and value.dtype != np.int32
        }
        types = {name: self._type_of(name, value) for name, value in given.items()}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        inferred = shape_inference.infer_node_outputs(schema, node, types, settings, opset_imports=opsets)
        shapes = {}
        for name in node.output:
            found = inferred.get(name) or next(iter(types.values()), onnx.TypeProto())
            self.types[name] = found.tensor_type.elem_type
            shape = declared_shape(onnx.ValueInfoProto(type=inferred[name])) if name in inferred else None
            if shape is not None and None not in shape:
                shapes[name] = tuple(size or 0 for size in shape)
                limits.TENSOR_SIZE.require(
                    math.prod(shapes[name]) <= limits.MAX_TENSOR_VALUES, f"it gives {shape}"
                )
        return shapes

    def _fold(self, node: onnx.NodeProto, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Exporters repeat the same few sums on shapes in every block, so small results are remembered."""
        if node.op_type == "Identity" and inputs[0] is not None:
            return [inputs[0]]
        if any(value is not None and value.size > _MAX_SETTING_VALUES for value in inputs):
            return evaluate(node, self.opset, inputs)
        key = (
            node.op_type,
            len(node.output),
            *(attribute.SerializeToString() for attribute in node.attribute),
            *(value if value is None else (value.dtype, value.shape, value.tobytes()) for value in inputs),
        )
        if key not in self.folded:
            self.folded[key] = evaluate(node, self.opset, inputs)
        return self.folded[key]

    def _take_branch(self, node: onnx.NodeProto, condition: np.ndarray) -> None:
        branch = helper.get_node_attr_value(node, "then_branch" if condition.item() else "else_branch")
        self.values.update({tensor.name: numpy_helper.to_array(tensor) for tensor in branch.initializer})
        results = zip(branch.output, node.output, strict=True)
        self.visit([*branch.node, *(helper.make_node("Identity", [a.name], [b]) for a, b in results)])

    def _visit_node(self, node: onnx.NodeProto) -> None:
        limits.EXPORTABLE.require(node.domain not in _PYTORCH_DOMAINS, "PyTorch cannot export it")
        is_known = _is_standard(node) and onnx.defs.has(node.op_type, self.opset)
        limits.KNOWN_OPERATOR.require(is_known, f"it is not an operator of ONNX opset {self.opset}")
        limits.KNOWN_OPERATOR.require(not node.op_type.startswith("Random"), "its result is random")
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            self.values[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            return
        if any(name and name not in self.values for name in node.input):
            limits.WELL_FORMED.require(self.problems, "it reads a tensor that nothing before it makes")
            if node.op_type not in ("Shape", "Size") and self.after_refusal.intersection(node.input):
                self.after_refusal.update(node.output)
                _require_converter(node)
            return
        inputs = [self.values[name] if name else None for name in node.input]
        constants = [value for value in inputs if not isinstance(value, View | Curve)]
        if node.op_type == "If" and constants and constants[0] is not None:
            return self._take_branch(node, constants[0])
        if node.op_type in ("Shape", "Size") and inputs[0] is not None:
            bounds = {attribute.name: attribute.i for attribute in node.attribute}
            shape = np.array(inputs[0].shape[bounds.get("start") : bounds.get("end")], np.int64)
            self.values[node.output[0]] = shape if node.op_type == "Shape" else np.array(shape.prod())
            return
        is_constant = len(constants) == len(inputs)
        if node.op_type == "Reshape" and self.baked_batch and not is_constant:
            inputs[1] = self._at_batch_one(inputs[0], inputs[1])
        shapes = self._infer(node, inputs)
        if is_constant:
            self.values.update(zip(filter(None, node.output), self._fold(node, constants), strict=True))
            return
        try:
            self._convert(node, inputs)
        except limits.Refused:
            for name, known in shapes.items():  # stand-ins, so that the layers after this one are checked too
                self.values[name] = View.of(self.draft.add_array(Host, [], known, kind="refused"), known)
            raise

    def _at_batch_one(self, data: Result | None, shape: Result | None) -> Result | None:
        """The target of a reshape, without the batch size that the exporter wrote into it."""
        if not isinstance(shape, np.ndarray) or data is None or not shape.size or shape[0] <= 0:
            return shape
        if shape[0] % self.baked_batch or (shape.min() > 0 and shape.prod() == math.prod(data.shape)):
            return shape
        return np.concatenate([shape[:1] // self.baked_batch, shape[1:]])

    def _convert(self, node: onnx.NodeProto, inputs: list[Result | None]) -> None:
        _require_converter(node)
        for name, value in zip(node.input, inputs, strict=True):
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                is_weight = node.op_type in _BODY or node.op_type.endswith(("Normalization", "PRelu"))
                is_bad = not np.isfinite(value).all() if is_weight else np.isnan(value).any()
                limits.FINITE_WEIGHTS.require(not is_bad, f"{name} holds NaN or infinite values")
        if node.op_type == "NonMaxSuppression" or self.after_nms.intersection(node.input):
            self.after_nms.update(node.output)
        op = Operation(
            node,
            self.opset,
            inputs,
            in_head=not self.before_body.intersection(node.output),
            in_norm=node.output[0] in self.before_divisor,
            is_integer=self.types[node.output[0]] not in _FLOATS,
            used_outputs=[name in self.readers for name in node.output],
            after_nms=node.output[0] in self.after_nms,
        )
        result = CONVERTERS[node.op_type](self.draft, op)
        results = result if isinstance(result, Sequence) else [result]
        for attribute in node.attribute:
            limits.KNOWN_ATTRIBUTES.require(
                attribute.name in op.read, f"it has the attribute {attribute.name}"
            )
        limits.KNOWN_ATTRIBUTES.require(not any(op.used_outputs[len(results) :]), "a further output is read")
        for name, value in zip(node.output, results, strict=False):
            readers = [reader for reader in self.readers.get(name, []) if reader != "Shape"]
            self.values[name] = value if all(r in FORMULAS for r in readers) else settle(self.draft, value)


def _output_array(draft: Draft, value: Value) -> str:
    if isinstance(value, View) and draft.is_map(value) and value.ndim > 2:
        value = layout.stored(draft, value)
    return layout.to_array(draft, value)


def _finish(name: str, walk: _Walk, inputs: Sequence[Input]) -> FloatGraph:
    """Gives each output its own array, with the name and shape that it has in the source model."""
    draft = walk.draft
    arrays: dict[str, tuple[str, Value]] = {}
    renamed: dict[str, str] = {}
    for output in walk.outputs:
        if output not in walk.values or any(entry.name == output for entry in inputs):
            raise UserError(f"{name} does not compute its output {output!r}: export the model again")
        draft.layer = output
        value = settle(draft, walk.values[output])
        if value.size == 0:
            raise UserError(f"the output {output!r} of {name} is empty: check --input-shape")
        arrays[output] = _output_array(draft, value), value
    computed = {node.output for node in draft.nodes}
    for output, (array, value) in arrays.items():
        draft.layer = output
        if array in renamed or array not in computed:
            copy = host.Copy(value.size, 0, (value.size,), (1,))
            array = draft.add_host(copy, [array], value.shape).bases[0]
        renamed[array] = output
        del draft.arrays[array]
        draft.arrays[output] = value.shape
    nodes = []
    for node in draft.nodes:
        node = replace(
            node,
            inputs=tuple(renamed.get(x, x) for x in node.inputs),
            output=renamed.get(node.output, node.output),
        )
        if isinstance(node, Host):
            node = replace(node, attributes={**node.attributes, "shape": draft.arrays[node.output]})
        nodes.append(node)
    return FloatGraph(
        name, tuple(inputs), tuple(walk.outputs), tuple(nodes), draft.maps, draft.arrays, draft.constants
    )


def convert(name: str, model: OnnxModel, inputs: Sequence[Input]) -> tuple[FloatGraph, list[str]]:
    """The float graph, not yet simplified, and what the user should know about it."""
    walk = _Walk(model, inputs)
    walk.visit(model.structure.graph.node)
    if walk.problems:
        raise limits.UnsupportedModel(name, walk.problems)
    return _finish(name, walk, inputs), walk.draft.notes
