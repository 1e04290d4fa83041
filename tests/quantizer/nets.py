"""Hand-made and random float graphs, and how far their quantized forms are from them."""

import numpy as np
import torch

from qcompile.quantizer import float_graph as fg
from qcompile.quantizer import float_run
from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.graph import Channels, DepthToSpace, Input, MaxPool, Pixels, ToArray, ToMap, Window
from qcompile.quantizer.quantize import QuantizeOptions, quantize
from qcompile.quantizer.reference import Reference


class Net:
    """Builds a float graph. Each method returns the name of the map that it adds."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.inputs, self.nodes, self.maps, self.arrays, self.constants = [], [], {}, {}, {}

    def node(self, kind, inputs, /, shape=None, name=None, **fields):
        name = name or f"{kind.__name__.lower()}{len(self.nodes)}"
        self.nodes.append(kind(name=name, inputs=tuple(inputs), output=name, **fields))
        self.maps[name] = shape or self.maps[inputs[0]]
        return name

    def image(self, height=12, width=12):
        self.inputs.append(Input("image", (1, 3, height, width), Pixels((0.5,) * 3, (0.25,) * 3)))
        self.maps["image"] = (3, height, width)
        return "image"

    def features(self, *shape):
        name = f"input{len(self.inputs)}"
        self.inputs.append(Input(name, (1, *shape)))
        self.arrays[name] = (1, *shape)
        return self.node(ToMap, [name], shape)

    def conv(self, x, weight, bias=0.0, kernel=1, stride=1, groups=1, **fields):
        """`weight` is an array (out, in) or (out, in, k, k), or a number of random filters."""
        channels, height, width = self.maps[x]
        if isinstance(weight, int):
            weight = self.random.normal(size=(weight, channels // groups, kernel, kernel))
            weight *= (0.02 if x == "image" else 1.3) / np.sqrt(weight[0].size)
            bias = self.random.normal(0, 0.2, len(weight)) - (x == "image") * 128 * weight.sum((1, 2, 3))
        weight = np.array(weight, np.float32, ndmin=2)
        weight = weight[:, :, None, None] if weight.ndim == 2 else weight
        window = Window(weight.shape[2:], (stride, stride), pads=(weight.shape[2] // 2,) * 4)
        if x == "image":
            fields["pad_value"] = np.array([124, 116, 104], np.float32)
        bias = np.broadcast_to(np.float32(bias), len(weight)).copy()
        shape = (len(weight), *window.output_size(height, width))
        return self.node(
            fg.Conv, [x], shape, weight=weight, bias=bias, window=window, groups=groups, **fields
        )

    def relu(self, x, high=np.inf):
        return self.node(fg.Clip, [x], low=0.0, high=high)

    def table(self, x, function=torch.nn.functional.silu):
        return self.node(fg.Pointwise, [x], kind=function.__name__, function=function)

    def add(self, a, b):
        return self.node(fg.Add, [a, b])

    def pool(self, kind, x, window):
        channels, height, width = self.maps[x]
        return self.node(kind, [x], (channels, *window.output_size(height, width)), window=window)

    def mean(self, x):
        return self.pool(fg.AveragePool, x, Window(self.maps[x][1:]))

    def concat(self, *parts, index=None):
        index = np.arange(sum(self.maps[x][0] for x in parts)) if index is None else np.array(index)
        return self.node(Channels, parts, (len(index), *self.maps[parts[0]][1:]), index=index)

    def resize(self, x, size):
        for axis in (0, 1):
            shape = list(self.maps[x])
            if shape[1 + axis] > 1:
                position = np.linspace(0, shape[1 + axis] - 1, size)
                start = np.minimum(position.astype(int), shape[1 + axis] - 2)
                weight = np.stack([1 - (position - start), position - start], axis=1)
                shape[1 + axis] = size
                x = self.node(fg.Resample, [x], tuple(shape), axis=axis, start=start, weight=weight)
        return x

    def finish(self, *outputs):
        names = tuple(f"output{i}" for i in range(len(outputs)))
        for name, x in zip(names, outputs, strict=True):
            self.nodes.append(ToArray(name=name, inputs=(x,), output=name))
            self.arrays[name] = (1, *self.maps[x])
        inputs, nodes = tuple(self.inputs), tuple(self.nodes)
        return fg.FloatGraph("net", inputs, names, nodes, self.maps, self.arrays, self.constants)


def _random_step(net, x):
    pick, (channels, height, width) = net.random.choice, net.maps[x]
    same = [name for name, shape in net.maps.items() if shape == net.maps[x] and name != "image"]

    def squeeze_and_excite():
        gate = net.table(net.conv(net.table(net.conv(net.mean(x), 4)), channels), torch.sigmoid)
        return net.node(fg.Multiply, [x, gate])

    def constant():
        name = f"constant{len(net.nodes)}"
        net.maps[name] = (channels, 1, width)
        net.constants[name] = net.random.normal(size=net.maps[name]).astype(np.float32)
        return net.node(pick([fg.Add, fg.Multiply]), [x, name])

    def shuffle_up():
        return net.node(DepthToSpace, [net.conv(x, 12)], (3, 2 * height, 2 * width), block=(2, 2))

    return pick([
        lambda: net.conv(x, int(pick([4, 8, 17])), kernel=int(pick([1, 3])), stride=int(pick([1, 1, 2]))),
        lambda: net.conv(x, channels, kernel=3, groups=channels),
        lambda: net.conv(x, 8, kernel=3, pad_value=np.full(channels, 0.5, np.float32)),
        lambda: net.add(net.conv(x, channels, kernel=3), x),
        lambda: net.add(x, str(pick(same))),
        lambda: net.node(fg.Multiply, [x, net.table(str(pick(same)), torch.tanh)]),
        lambda: net.node(fg.Clip, [x], low=pick([0, -0.5]), high=pick([6, np.inf])),
        lambda: net.node(fg.LeakyRelu, [x], slope=net.random.uniform(-0.3, 0.5, channels).astype(np.float32)),
        lambda: net.table(x, pick([torch.nn.functional.silu, torch.nn.functional.hardswish, torch.tanh])),
        lambda: net.pool(pick([MaxPool, fg.AveragePool]), x, Window((3, 3), pads=(1, 1, 1, 1))),
        lambda: net.concat(x, str(pick(same)), index=[*net.random.permutation(2 * channels)[:9], -1]),
        lambda: net.resize(x, int(pick([5, 9]))),
        squeeze_and_excite,
        constant,
        shuffle_up if height < 12 else constant,
    ])()  # fmt: skip


def random_net(seed):
    net = Net(seed)
    x = net.conv(net.image(), 8, kernel=3) if seed % 2 else net.features(5, 9, 10)
    for _ in range(net.random.integers(2, 8)):
        x = _random_step(net, x)
    return net.finish(net.conv(x, 6))


def samples(graph, frames, seed=0):
    random = np.random.default_rng(seed)
    return {
        entry.name: random.integers(0, 256, (frames, *entry.source_shape[2:], 3), np.uint8)
        if entry.pixels
        else random.normal(size=(frames, *entry.source_shape)).astype(np.float32)
        for entry in graph.inputs
    }


def quantized(graph, calibration=None, **options):
    data = open_dataset(calibration or samples(graph, 64), graph.inputs, labels=False)
    return quantize(graph, data, QuantizeOptions(**options))


def worst_error(graph, integer, inputs=None):
    """The largest of the outputs' RMS errors over their RMS, on inputs that calibration did not see."""
    inputs = inputs or samples(graph, 8, seed=1)
    expected, actual = float_run.run(graph, inputs), Reference(integer).run(inputs)
    return max(np.linalg.norm(actual[x] - expected[x]) / np.linalg.norm(expected[x]) for x in graph.outputs)
