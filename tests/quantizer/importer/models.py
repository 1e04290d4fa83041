"""Writes small models, imports them, and compares the float graph with the source."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from qcompile.quantizer import float_run
from qcompile.quantizer.graph import Host, ToMap
from qcompile.quantizer.importer import ImportOptions, load_model
from qcompile.quantizer.importer.source import preprocess, random_frames

SHARED_MODELS = Path(__file__).parents[3].parent / "shared" / "data" / "models"
needs_shared = pytest.mark.skipif(not SHARED_MODELS.is_dir(), reason="needs third-party models in ../shared")
PIXELS = {"mean": (0.5,), "std": (0.25,)}


class Call(nn.Module):
    """`Call(lambda x, conv: conv(x) + x, nn.Conv2d(...))`: the layers follow the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def randomised(model):
    """Seeded weights, and BatchNorm statistics that a wrong fold cannot hide behind."""
    torch.manual_seed(0)
    for layer in model.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.PReLU | nn.LayerNorm | nn.GroupNorm):
            for name, tensor in layer.state_dict().items():
                if tensor.is_floating_point():
                    tensor.uniform_(0.5, 1.5).sub_(1.0 * (name in ("bias", "running_mean")))
    return model.eval()


def constant(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def onnx_model(nodes, shape, *, opset=18, outputs=("y",), **weights):
    """A model from the input `x` to `outputs`. A node is `(op_type, "inputs", "outputs", {attributes})`."""
    graph = helper.make_graph(
        [helper.make_node(op, a.split(","), b.split(","), **dict(*rest)) for op, a, b, *rest in nodes],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def load_onnx(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return load_model(folder / "model.onnx", ImportOptions(**options))


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_matches(imported, module=None):
    """The float graph agrees with onnxruntime on the source, and with the module itself if there is one."""
    graph, frames = imported.graph, random_frames(imported.graph, 2)
    actual = float_run.run(graph, frames)
    for name, expected in imported.run_source(frames).items():
        assert_close(actual[name], expected)
    if module is not None:
        with torch.no_grad():
            result = module(*(torch.from_numpy(preprocess(x, frames[x.name])[0]) for x in graph.inputs))
        tensors = torch.utils._pytree.tree_leaves(result)
        for name, expected in zip(graph.outputs, tensors, strict=True):
            assert_close(actual[name][0], expected.float().numpy())


def arm_work(graph):
    """The nodes that the ARM runs, apart from quantizing an input and reading an output."""
    inputs = {entry.name for entry in graph.inputs}
    return [
        node
        for node in graph.nodes
        if isinstance(node, Host) or (isinstance(node, ToMap) and node.inputs[0] not in inputs)
    ]


def kinds(graph):
    """The node types in order, without the reading of the outputs."""
    return [type(node).__name__ for node in graph.nodes if type(node).__name__ != "ToArray"]
