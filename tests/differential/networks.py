"""Float ONNX networks, written a node at a time and taken through the whole toolchain."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.importer import ImportOptions, load_model
from qcompile.quantizer.int_graph import IntGraph
from qcompile.quantizer.quantize import QuantizeOptions, quantize
from qcompile.quantizer.reference import Reference
from tests.draw import Draw

CALIBRATION_FRAMES = 64
TEST_FRAMES = 2


class Net(Draw):
    """Each method takes and returns the name of a value. `x` is the input."""

    def __init__(self, shape, seed=0):
        super().__init__(seed)
        self.nodes, self.initializers, self.shapes = [], [], {"x": (1, *shape)}

    def constant(self, value, dtype=np.float32):
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def normal(self, *shape, spread=1.0):
        return self.constant(self.rng.normal(0, spread, shape))

    def node(self, kind, *inputs, **attributes):
        return self.results(1, kind, *inputs, **attributes)[0]

    def results(self, count, kind, *inputs, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        names = [name + "_" * index for index in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, name, **attributes))
        for output in onnx.shape_inference.infer_shapes(self.model(*names), strict_mode=True).graph.output:
            self.shapes[output.name] = tuple(axis.dim_value for axis in output.type.tensor_type.shape.dim)
        return names

    def channels(self, x):
        return self.shapes[x][1]

    def conv(self, x, out, kernel=(1, 1), group=1, **attributes):
        shape = (out, self.channels(x) // group, *kernel)
        weight = self.normal(*shape, spread=np.prod(shape[1:]) ** -0.5)
        return self.node("Conv", x, weight, self.normal(out, spread=0.3), group=group, **attributes)

    def batch_norm(self, x):
        channels = self.channels(x)
        gain = self.rng.uniform(0.5, 2, channels) * self.rng.choice([1, 1, -1], channels)
        shift, mean = (self.normal(channels, spread=0.3) for _ in "sm")
        variance = self.constant(self.rng.uniform(0.5, 2, channels))
        return self.node("BatchNormalization", x, self.constant(gain), shift, mean, variance)

    def relu6(self, x):
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def linear(self, x, out, bias_shape=None):
        flat = self.node("Flatten", x)
        weight = self.normal(out, self.channels(flat), spread=self.channels(flat) ** -0.5)
        return self.node("Gemm", flat, weight, self.normal(*bias_shape or [out], spread=0.3), transB=1)

    def model(self, *outputs):
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shapes["x"])
        results = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shapes.get(name)) for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "net", [source], results, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


@dataclass(frozen=True, eq=False)
class Quantization:
    graph: IntGraph
    inputs: dict[str, np.ndarray]
    fp32: np.ndarray
    result: np.ndarray

    @property
    def signal_to_noise_db(self):
        return 10 * np.log10((self.fp32**2).mean() / max(((self.result - self.fp32) ** 2).mean(), 1e-30))

    @property
    def gain(self):
        return (self.result * self.fp32).sum() / (self.fp32**2).sum()


def quantized(net, output, *, mean=0.0, spread=1.0, image=False, precision="int8"):
    """Inputs are uniform noise. The FP32 side is onnxruntime on the file, with none of our code."""
    model = net.model(output).SerializeToString()
    _, channels, *size = net.shapes["x"]
    frames = CALIBRATION_FRAMES + TEST_FRAMES
    if image:
        means, deviations = net.rng.uniform(0.3, 0.6, channels), net.rng.uniform(0.2, 0.3, channels)
        options = ImportOptions(mean=tuple(means), std=tuple(deviations))
        data = net.rng.integers(0, 256, (frames, *size, channels), np.uint8)
        floats = ((data / 255 - means) / deviations).transpose(0, 3, 1, 2)[:, None].astype(np.float32)
    else:
        options = ImportOptions(raw_input=True)
        data = floats = (mean + spread * net.rng.uniform(-1, 1, (frames, *net.shapes["x"]))).astype(
            np.float32
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        path.write_bytes(model)
        imported = load_model(path, options).graph
    calibration = open_dataset(data[TEST_FRAMES:], imported.inputs)
    graph = quantize(imported, calibration, QuantizeOptions(precision=precision)).graph
    inputs = {"x": data[:TEST_FRAMES]}

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, settings)
    fp32 = np.stack([session.run(None, {"x": frame})[0] for frame in floats[:TEST_FRAMES]])
    result = Reference(graph, threads=1).run(inputs)[output]
    assert result.shape == fp32.shape
    return Quantization(graph, inputs, fp32, result)
