import numpy as np
import onnx
import onnxruntime
import pytest

from qcompile.quantizer.export import to_onnx
from qcompile.quantizer.importer.source import preprocess
from qcompile.quantizer.reference import Reference
from tests.differential.agreement import run_onnx
from tests.graphs import random_graph, random_inputs
from tests.quantizer.nets import Net, quantized, samples


@pytest.mark.parametrize("seed", range(60))
def test_onnxruntime_gives_the_reference_s_bytes(seed):
    graph = random_graph(seed)
    onnx.checker.check_model(to_onnx(graph), full_check=True)
    inputs = random_inputs(graph, 2, seed)
    actual = run_onnx(graph, inputs)
    for name, expected in Reference(graph).run(inputs).items():
        np.testing.assert_array_equal(actual[name], expected)


def test_an_int8_model_is_plain_qdq_with_power_of_two_scales_and_takes_batches():
    net = Net()
    x = net.relu(net.conv(net.image(), 8, kernel=3))
    source = net.finish(net.relu(net.add(net.conv(net.relu(net.conv(x, 8)), 8, kernel=3), x)))
    graph = quantized(source).graph
    model = to_onnx(graph)
    assert [node.op_type for node in model.graph.node if "Conv" in node.op_type] == ["Conv"] * 3
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    scales = [constants[node.input[1]] for node in model.graph.node if node.op_type.endswith("izeLinear")]
    assert all(np.all(np.frexp(scale)[0] == 0.5) for scale in scales)

    pixels = samples(source, 3)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (actual,) = session.run(["output0"], {"image": preprocess(graph.inputs[0], pixels["image"])[:, 0]})
    np.testing.assert_allclose(actual, Reference(graph).run(pixels)["output0"][:, 0], atol=0.1)
