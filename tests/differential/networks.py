"""Float ONNX networks, written a node at a time or drawn at random, and taken through the whole toolchain."""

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
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        inferred = onnx.shape_inference.infer_shapes(self.model(name), strict_mode=True).graph.output[0]
        self.shapes[name] = tuple(axis.dim_value for axis in inferred.type.tensor_type.shape.dim)
        return name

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
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])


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


class _RandomNet(Net):
    def width(self):
        return self.pick(3, 4, 8, 12, 16, 17, 24, 32, 40)

    def window(self, x, kernels):
        """Attributes of a window that fits the map."""
        size = self.shapes[x][2:]
        kernel = self.pick(*kernels)
        pads = self.pick([k // 2 for k in kernel] * 2, [0] * 4, [self.between(0, k - 1) for k in kernel * 2])
        if any(length + pads[axis] + pads[axis + 2] < kernel[axis] for axis, length in enumerate(size)):
            pads = [k - 1 for k in kernel] + [0, 0]
        return kernel, {"pads": pads, "strides": self.pick((1, 1), (1, 1), (2, 2), (1, 2))}

    def activation(self, x):
        kind = self.pick(
            "Relu", "Relu", "Relu", "relu6", "silu", "PRelu", "LeakyRelu", "HardSwish", "Tanh", "Elu", "Mish"
        )
        if kind == "relu6":
            return self.relu6(x)
        if kind == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        return self.node(kind, x, *[self.normal(self.channels(x), 1, 1, spread=0.3)] * (kind == "PRelu"))

    def layer(self, x):
        channels = self.channels(x)
        group = self.pick(1, 1, 1, channels, self.pick(*[n for n in (1, 2, 3, 4) if channels % n == 0]))
        kernel, attributes = self.window(x, ((1, 1), (3, 3), (3, 3), (2, 2), (1, 5), (5, 5)))
        x = self.conv(x, group * max(1, self.width() // group), kernel, group, **attributes)
        for step in self.pick(
            (), (self.activation,), (self.batch_norm, self.activation), (self.activation, self.batch_norm)
        ):
            x = step(x)
        return x

    def dilated(self, x):
        rate = self.between(2, 4)
        return self.conv(x, self.width(), (3, 3), dilations=(rate, rate), pads=[rate] * 4)

    def residual(self, x):
        inner = self.activation(self.conv(x, self.width(), (3, 3), pads=[1] * 4))
        joined = self.node(
            self.pick("Add", "Add", "Sub"), *self.rng.permutation([x, self.conv(inner, self.channels(x))])
        )
        return self.activation(joined) if self.chance(0.5) else joined

    def excite(self, x):
        hidden = self.node("Relu", self.conv(self.node("GlobalAveragePool", x), 8))
        return self.node(
            "Mul", x, self.node(self.pick("Sigmoid", "HardSigmoid"), self.conv(hidden, self.channels(x)))
        )

    def pool(self, x):
        kernel, attributes = self.window(x, ((2, 2), (3, 3), (1, 3)))
        if self.chance(0.5):
            return self.node("MaxPool", x, kernel_shape=kernel, **attributes)
        return self.node(
            "AveragePool", x, kernel_shape=kernel, count_include_pad=self.between(0, 1), **attributes
        )

    def branches(self, x):
        parts = [
            x,
            self.activation(self.conv(x, self.width())),
            self.conv(x, self.width(), (3, 3), pads=[1] * 4),
        ]
        return self.node("Concat", *self.rng.permutation(parts)[: self.between(2, 3)], axis=1)

    def shuffle(self, x):
        x = self.conv(x, 2 * self.width())
        _, channels, *size = self.shapes[x]
        halves = self.node(
            "Transpose", self.node("Reshape", x, self.ints(1, 2, channels // 2, *size)), perm=[0, 2, 1, 3, 4]
        )
        return self.node("Reshape", halves, self.ints(1, channels, *size))

    def crop(self, x):
        axis = self.between(1, 3)
        first = self.between(0, (self.shapes[x][axis] - 1) // 2)
        return self.node(
            "Slice", x, self.ints(first), self.ints(1000), self.ints(axis), self.ints(self.between(1, 2))
        )

    def pad(self, x):
        pads = [self.between(0, min(2, length - 1)) for length in self.shapes[x][2:] * 2]
        padded = self.node(
            "Pad",
            x,
            self.ints(0, 0, *pads[:2], 0, 0, *pads[2:]),
            mode=self.pick("constant", "edge", "reflect"),
        )
        return self.layer(padded)

    def enlarge(self, x):
        channels, height, width = self.shapes[x][1:]
        if height * width > 200:
            return self.pool(x)
        kind = self.pick("nearest", "linear", "transposed", "shuffle")
        if kind == "transposed":
            kernel = self.between(2, 4)
            weight = self.normal(channels, self.width(), kernel, kernel, spread=2 / kernel / channels**0.5)
            return self.node(
                "ConvTranspose",
                x,
                weight,
                strides=(2, 2),
                pads=[(kernel - 1) // 2 * (min(height, width) > 1)] * 4,
            )
        if kind == "shuffle":
            return self.node(
                "DepthToSpace",
                self.conv(x, 4 * self.pick(1, 3, 8)),
                blocksize=2,
                mode=self.pick("DCR", "CRD"),
            )
        size = self.pick((2 * height, 2 * width), (self.between(2, 20), self.between(2, 20)))
        corners = self.pick("half_pixel", "align_corners", "asymmetric")
        return self.node(
            "Resize",
            x,
            "",
            "",
            self.ints(1, channels, *size),
            mode=kind,
            coordinate_transformation_mode=corners,
        )

    def arithmetic(self, x):
        shape = self.pick((), (self.channels(x), 1, 1), self.shapes[x][1:])
        return self.node(self.pick("Add", "Sub", "Mul"), x, self.constant(self.rng.uniform(0.5, 2, shape)))


def random_net(seed):
    """A network of a few blocks, its output, and whether its input is to be an image."""
    draw = Draw([seed, 0])
    image = draw.chance(0.5)
    net = _RandomNet(
        (draw.pick(1, 3) if image else draw.pick(2, 8, 19), draw.between(4, 20), draw.between(4, 20)), seed
    )
    blocks = [net.layer] * 4 + [net.dilated, net.residual, net.excite, net.pool, net.branches]
    blocks += [net.shuffle, net.crop, net.pad, net.enlarge, net.arithmetic]
    x = "x"
    for _ in range(draw.between(1, 5)):
        x = draw.pick(*blocks)(x)
    if draw.chance(0.3):
        return net, net.linear(net.node("GlobalAveragePool", x) if draw.chance(0.5) else x, 10), image
    return net, net.conv(x, net.width()), image
