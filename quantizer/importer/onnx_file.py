"""Reads ONNX files, and trims a model to what its outputs need."""

import math
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner, numpy_helper, version_converter

from qcompile.quantizer import limits
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import files
from qcompile.quantizer.importer.convert import read_names
from qcompile.quantizer.importer.names import layer_names
from qcompile.quantizer.importer.operation import evaluate
from qcompile.quantizer.importer.source import OnnxModel

_OPSET_THAT_ALWAYS_RUNS = 22
_QUANTIZED = (
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantize",
    "QLinear",
    "ConvInteger",
    "MatMulInteger",
)


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    sparse = list(graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
            for inner in (attribute.g, *attribute.graphs):
                yield from _tensors(inner) if inner.node or inner.initializer else ()
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _load_external(path: Path, tensor: onnx.TensorProto) -> None:
    """Reads a tensor's bytes from a file, which must lie in the model's own folder or below it."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    data = (path.parent / location).resolve()
    folders = path.parent.resolve(), path.resolve().parent  # they differ for a link, as in a download cache
    if Path(location).is_absolute() or not any(data.is_relative_to(folder) for folder in folders):
        raise UserError(
            f"{path} keeps weights in {location!r}, which is outside its folder and is not read. Save the "
            "model again with its data beside it."
        )
    if not data.is_file():
        raise UserError(
            f"{path} keeps its weights in {location!r}, which is missing. Copy it beside the model."
        )
    size_bytes = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    with data.open("rb") as file:
        file.seek(int(fields.get("offset", 0)))
        tensor.raw_data = file.read(size_bytes)
    if len(tensor.raw_data) < size_bytes:
        raise files.damaged(data, "file of weights", f"it ends inside {tensor.name}")
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _spell_out_padding(node: onnx.NodeProto) -> None:
    """onnxruntime cannot run what `Conv2d(padding="same", dilation=2)` exports to."""
    settings = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    mode, dilations = settings.pop("auto_pad", b""), settings.get("dilations", [1])
    if mode.startswith(b"SAME") and max(dilations) > 1 and max(settings.get("strides", [1])) == 1:
        totals = (np.array(settings["kernel_shape"]) - 1) * dilations
        before = totals // 2 if mode == b"SAME_UPPER" else totals - totals // 2
        settings["pads"] = np.concatenate([before, totals - before]).tolist()
        node.CopyFrom(onnx.helper.make_node("Conv", node.input, node.output, node.name, **settings))


def _stop_training(node: onnx.NodeProto) -> None:
    """Puts a BatchNorm or a Dropout in evaluation mode."""
    if node.op_type == "Dropout":
        del node.input[2:]
    elif node.op_type == "BatchNormalization":
        del node.output[1:]
        for attribute in node.attribute:
            if attribute.name in ("training_mode", "spatial"):  # MXNet writes spatial=0 and means 1
                attribute.i = int(attribute.name == "spatial")


def from_proto(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> OnnxModel:
    """Takes the initializers out of `model`, and adds them to `weights`. Neither counts as an input."""
    graph = model.graph
    weights = {**weights, **{tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}}
    inputs = [value for value in graph.input if value.name not in weights]
    trimmed = onnx.helper.make_graph(graph.node, graph.name or "model", inputs, graph.output)
    structure = onnx.ModelProto(graph=trimmed, opset_import=model.opset_import)
    for node in structure.graph.node:
        _stop_training(node)
        if node.op_type == "Conv" and any(attribute.name == "kernel_shape" for attribute in node.attribute):
            _spell_out_padding(node)
    structure.ir_version = min(max(model.ir_version, 4), 10)  # from 4 on, initializers need not be inputs
    return OnnxModel(structure, weights)


def _check(path: Path, model: onnx.ModelProto) -> None:
    if not (model.graph.output and model.opset_import):
        raise files.damaged(path, "ONNX file", "it has no outputs or no opset")
    for node in model.graph.node:
        if node.op_type.startswith(_QUANTIZED):
            raise files.already_quantized(path, f"{node.op_type} nodes")
    opset, newest = OnnxModel(model, {}).opset, onnx.defs.onnx_opset_version()
    if not limits.MIN_OPSET <= opset <= newest:
        raise UserError(
            f"{path} uses ONNX opset {opset}, and opsets {limits.MIN_OPSET} to {newest} can be read. "
            "Export it again, or convert it with onnx.version_converter."
        )


def _runnable(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime, which runs the FP32 model, may be an opset or two behind the onnx package."""
    stated = opset = OnnxModel(model, {}).opset
    while opset > _OPSET_THAT_ALWAYS_RUNS:
        try:
            evaluate(onnx.helper.make_node("Identity", ["x"], ["y"]), opset, [np.zeros(1)])
            break
        except ValueError:
            opset -= 1
    try:
        return model if opset == stated else version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise UserError(f"onnxruntime cannot run ONNX opset {stated}: export with {opset} or less") from error


def read(path: Path) -> OnnxModel:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if model.functions:
            model = inliner.inline_local_functions(model)
        _check(path, model)
        tensors = list(_tensors(model.graph))
        files.check_weight_count(path, sum(abs(math.prod(tensor.dims)) for tensor in tensors if tensor.dims))
        for tensor in filter(external_data_helper.uses_external_data, tensors):
            _load_external(path, tensor)
        return from_proto(_runnable(model), {})
    except (DecodeError, ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
        raise files.damaged(path, "ONNX file", error) from error


def _find_outputs(graph: onnx.GraphProto, wanted: Sequence[str]) -> dict[str, str]:
    """The tensor that each name stands for: a tensor's own, a node's, or that of a layer's last node."""
    known: dict[str, str] = {}
    for node, layer in zip(graph.node, layer_names(graph.node), strict=True):
        parts = layer.split(".")
        enclosing = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
        known.update(dict.fromkeys([*enclosing, node.name], node.output[0]))
    known.update({name: name for node in graph.node for name in node.output})
    for name in wanted:
        if name not in known:
            close = get_close_matches(name, known, n=5, cutoff=0.4)
            advice = f" The closest are {', '.join(close)}." if close else ""
            raise UserError(f"--outputs: the model has no tensor or layer {name!r}.{advice}")
    return {name: known[name] for name in wanted}


def trimmed(model: OnnxModel, outputs: Sequence[str]) -> OnnxModel:
    """The model without the nodes and weights that `outputs`, or else its own outputs, do not need."""
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    graph = structure.graph
    if len(graph.node) > limits.MAX_NODES:
        raise UserError(f"the model has {len(graph.node):,} operators, and the limit is {limits.MAX_NODES:,}")
    if outputs:
        found = _find_outputs(graph, outputs)
        graph.node.extend(onnx.helper.make_node("Identity", [b], [a]) for a, b in found.items() if a != b)
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in found)
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(read_names(node))
            kept.append(node)
    inputs = [value for value in graph.input if value.name in needed]
    ends = list({value.name: value for value in graph.output}.values())  # a file may list one twice
    structure.graph.CopyFrom(onnx.helper.make_graph(kept[::-1], graph.name, inputs, ends))
    return OnnxModel(structure, {name: values for name, values in model.weights.items() if name in needed})
