"""The ONNX project's own operator test cases, for every operator that the table of limits lists."""

import importlib
import pkgutil
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as case_modules

from qcompile.quantizer import float_run, limits
from qcompile.quantizer.graph import Input
from qcompile.quantizer.importer.convert import convert
from qcompile.quantizer.importer.onnx_file import from_proto
from qcompile.quantizer.importer.simplify import simplify

MODULE_NAMES = {"batchnorm": "batchnormalization", "instancenorm": "instancenormalization"}
PER_FRAME = ("Conv", "ConvTranspose", "Pool")
# Cases that need a feature which the table of limits rules out. Each must be refused under that limit.
REFUSED = {
    "tf_crop_and_resize": limits.RESIZE,
    "_not_larger": limits.RESIZE,
    "_not_smaller": limits.RESIZE,
    "two_batches": limits.ONE_FRAME,
    "einsum_batch_diagonal": limits.EINSUM,
    "token_add": limits.SCATTER,
    "scatternd_add": limits.SCATTER,
    "scatternd_m": limits.SCATTER,
}
# Models are compiled in evaluation mode, and tensors are never empty or NaN.
OUT_OF_SCOPE = ("training", "empty_set", "zero_size", "allowzero", "_expanded", "float_edge_cases")
TYPES = (np.float32, np.float64, np.int32, np.int64, np.bool_)


@cache
def cases_by_operator():
    claimed = {operator.lower() for operator in limits.OPERATORS}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(case_modules.__path__):
            name = module.name.replace("_", "")
            if MODULE_NAMES.get(name, name) in claimed:
                importlib.import_module(f"{case_modules.__name__}.{module.name}")
    cases = defaultdict(list)
    for case in case_modules._NodeTestCases:
        if any(word in case.name for word in OUT_OF_SCOPE):
            continue
        inputs, outputs = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
            for values in case.data_sets[0]
        )
        if all(getattr(x, "dtype", object) in TYPES and x.size for x in (*inputs[:1], *outputs)):
            cases[case.model.graph.node[0].op_type].append((case, inputs, outputs))
    return cases


def through_a_map(name, result, shape):
    """Nodes that put a tensor on the overlay and change nothing, and their constants."""
    planes = (
        (1, int(np.prod(shape[:-2])), *(1, 1, *shape)[-2:])
        if len(shape) != 3
        else (1, shape[0] * shape[1], 1, shape[2])
    )
    nodes = [
        helper.make_node("Reshape", [name, f"{name} planes"], [f"{name} 1"]),
        helper.make_node("MaxPool", [f"{name} 1"], [f"{name} 2"], kernel_shape=[1, 1]),
        helper.make_node("Reshape", [f"{name} 2", f"{name} shape"], [result]),
    ]
    return nodes, {f"{name} planes": np.array(planes), f"{name} shape": np.array(shape, np.int64)}


def run_case(case, inputs, outputs, place):
    """Inputs that are data stay inputs. Settings and weights become constants."""
    node, graph = case.model.graph.node[0], onnx.GraphProto()
    graph.CopyFrom(case.model.graph)
    if node.op_type.endswith(PER_FRAME):
        inputs, outputs = [inputs[0][:1], *inputs[1:]], [x[:1] for x in outputs]
    values = {value.name: np.asarray(x) for value, x in zip(graph.input, inputs, strict=True)}
    all_vary = place == "all inputs" and node.op_type in ALL_INPUTS_VARY
    varying = list(values)[: len(values) if all_vary else 2 if node.op_type == "NonMaxSuppression" else 1]
    varying = [] if node.op_type == "If" else varying
    weights = {name: x for name, x in values.items() if name not in varying}
    feeds = {name: values[name] for name in varying}
    if place != "arm":
        for value in graph.input:
            if value.name in varying and values[value.name].dtype == np.float32:
                name, value.name = value.name, f"{value.name} in"
                nodes, constants = through_a_map(value.name, name, values[name].shape)
                for extra in reversed(nodes):
                    graph.node.insert(0, extra)
                weights |= constants
                feeds[value.name] = feeds.pop(name)
        for value, expected in zip(graph.output, outputs, strict=True):
            if expected.dtype == np.float32 and place == "body":
                nodes, constants = through_a_map(value.name, f"{value.name} out", expected.shape)
                graph.node.extend(nodes)
                weights |= constants
                value.name += " out"
    if not feeds:
        graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1]))
        feeds = {"unused": np.zeros(1)}
    for value in graph.input:
        value.type.tensor_type.ClearField("shape")
    model = from_proto(helper.make_model(graph, opset_imports=case.model.opset_import), weights)
    float_graph = simplify(convert(case.name, model, [Input(n, x.shape) for n, x in feeds.items()])[0])
    results = float_run.run(float_graph, {name: x[None].astype(np.float32) for name, x in feeds.items()})
    for actual, expected in zip(results.values(), outputs, strict=True):
        actual = actual[0][actual[0, :, 0] >= 0] if node.op_type == "NonMaxSuppression" else actual[0]
        assert actual.shape == expected.shape, case.name
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-5, err_msg=f"{case.name} ({place})")


ALL_INPUTS_VARY = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where", "PRelu", "Clip"),
    *("Concat", "MatMul", "Gemm", "Gather", "GatherElements", "GatherND", "Equal", "Less", "Greater"),
}


@pytest.mark.parametrize("operator", sorted(limits.OPERATORS))
def test_operator(operator):
    passed = 0
    for case, inputs, outputs in cases_by_operator()[operator]:
        limit = next((limit for word, limit in REFUSED.items() if word in case.name), None)
        if operator.endswith(PER_FRAME) and inputs[0].ndim > 4:
            limit = limits.SPATIAL_RANK
        if limit:
            with pytest.raises(limits.UnsupportedModel) as refusal:
                run_case(case, inputs, outputs, "arm")
            assert refusal.value.problems[0].limit is limit, case.name
            continue
        for place in ("arm", "head", "body", "all inputs")[: 4 if operator in ALL_INPUTS_VARY else 3]:
            run_case(case, inputs, outputs, place)
        passed += 1
    assert passed
