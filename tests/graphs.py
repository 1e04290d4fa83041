"""Seeded random integer graphs, over every kind of node and the extremes of shape and scale.

`random_graph(seed)` and `random_inputs(graph, frames, seed)` are the usual way in. `Builder` makes a chosen
graph, and draws whatever is left unsaid:

    b = Builder(seed=1)
    x = b.conv(b.image((3, 20, 20)), 24, Window((3, 3), pads=(1, 1, 1, 1)))
    graph = b.finish(b.max_pool(x, Window((2, 2), (2, 2))))
"""

import numpy as np

from qcompile.quantizer import host
from qcompile.quantizer.graph import (
    Channels,
    DepthToSpace,
    Input,
    MaxPool,
    Pixels,
    ToArray,
    ToMap,
    Video,
    Window,
)
from qcompile.quantizer.int_graph import (
    MAX_OPERAND_SHIFT,
    MAX_POST_SHIFT,
    MAX_SHIFT,
    SLOPE_FRACTION_BITS,
    SUM_BITS,
    TABLE_FRACTION_BITS,
    TABLE_SEGMENTS,
    Conv,
    IntGraph,
    Product,
    Resample,
    Slope,
    Table,
    Tensor,
)
from tests.draw import Draw

CHANNEL_COUNTS = (1, 2, 3, 4, 7, 8, 12, 15, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64, 80, 255)
KERNELS = (
    (1, 1),
    (1, 1),
    (1, 1),
    (3, 3),
    (3, 3),
    (3, 3),
    (2, 2),
    (5, 5),
    (1, 7),
    (7, 1),
    (3, 2),
    (7, 7),
    (9, 9),
)
LARGEST_WEIGHT = {"int8": 127, "int16": 32639}


def _middle(dtype):
    return 128 if dtype == "uint8" else 0


def _spread(dtype):
    """About the standard deviation that every map is given, so that signals neither die nor saturate."""
    return 12_000 if dtype == "int16" else 50


class Builder(Draw):
    """`wide` is the chance that a map or a weight has 16 bits; `extreme`, that a scale is absurd."""

    def __init__(self, seed, wide=0.0, extreme=0.1):
        super().__init__(seed)
        self.name = f"random{seed}"
        self.wide, self.extreme = wide, extreme
        self.inputs, self.nodes = [], []
        self.maps, self.arrays, self.constants = {}, {}, {}

    def shape(self, name):
        return self.maps[name].shape

    def _dtype(self):
        return "int16" if self.chance(self.wide) else self.pick("uint8", "int8")

    def _values(self, dtype, size=None):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max + 1, size)

    def _map(self, stem, shape, dtype):
        name = f"{stem}{len(self.maps)}"
        zero_point = np.clip(
            _middle(dtype) + self.rng.integers(-20, 21, shape[0]), 0 if dtype == "uint8" else -128, 255
        )
        self.maps[name] = Tensor(tuple(shape), dtype, 2.0 ** self.rng.integers(-6, 3, shape[0]), zero_point)
        return name

    def _add(self, kind, inputs, shape, dtype, **fields):
        name = self._map(kind.__name__.lower(), shape, dtype)
        self.nodes.append(kind(name=name, inputs=tuple(inputs), output=name, **fields))
        return name

    def image(self, shape, video=None):
        name, channels = f"image{len(self.inputs)}", shape[0]
        self.maps[name] = Tensor(tuple(shape), "uint8", np.ones(channels), np.zeros(channels, np.int64))
        pixels = Pixels(mean=(0.0,) * channels, std=(1 / 255,) * channels)
        self.inputs.append(Input(name, (1, *shape), pixels, video))
        return name

    def video(self, height, width):
        source_height, source_width = 2 * self.between(1, 40), 2 * self.between(1, 90)
        top, left = (2 * self.between(0, size // 6) for size in (source_height, source_width))
        crop = (top, left, self.between(1, source_height - top), self.between(1, source_width - left))
        inset_y, inset_x = (self.between(0, (size - 1) // 3) * self.chance(0.4) for size in (height, width))
        video = Video(
            width=source_width,
            height=source_height,
            layout=self.pick("nv12", "i420"),
            stride_bytes=source_width + 2 * self.pick(0, 0, 1, 7, 32),
            matrix=self.pick("bt601", "bt709"),
            full_range=self.chance(0.5),
            crop=self.pick(crop, (0, 0, source_height, source_width)),
            picture=(inset_y, inset_x, height - 2 * inset_y, width - 2 * inset_x),
            border=self.between(0, 255),
        )
        return self.image((3, height, width), video)

    def features(self, shape, dtype=None):
        """A float input, made into a map."""
        name = f"array{len(self.inputs)}"
        self.arrays[name] = (1, *shape)
        self.inputs.append(Input(name, (1, *shape)))
        return self.to_map(name, shape, dtype)

    def constant(self, shape, dtype=None):
        name = self._map("constant", shape, dtype or self._dtype())
        self.constants[name] = self._values(self.maps[name].dtype, shape).astype(self.maps[name].dtype)
        return name

    def to_map(self, array, shape, dtype=None):
        return self._add(ToMap, [array], shape, dtype or self._dtype(), order=self.pick("chw", "hwc"))

    def to_array(self, x):
        name, order = f"{x}_array{len(self.arrays)}", self.pick("chw", "chw", "hwc")
        channels, height, width = self.shape(x)
        self.arrays[name] = (1, channels, height, width) if order == "chw" else (1, height, width, channels)
        self.nodes.append(ToArray(name=name, inputs=(x,), output=name, order=order))
        return name

    def max_pool(self, x, window):
        channels, *size = self.shape(x)
        return self._add(
            MaxPool, [x], (channels, *window.output_size(*size)), self.maps[x].dtype, window=window
        )

    def channels(self, inputs, index):
        first = self.maps[inputs[0]]
        return self._add(
            Channels, inputs, (len(index), *first.shape[1:]), first.dtype, index=np.asarray(index)
        )

    def depth_to_space(self, x, block):
        channels, height, width = self.shape(x)
        shape = (channels // (block[0] * block[1]), height * block[0], width * block[1])
        return self._add(DepthToSpace, [x], shape, self.maps[x].dtype, block=block)

    def weights(self, shape, dtype=None):
        dtype = dtype or ("int16" if self.chance(self.wide) else "int8")
        most = LARGEST_WEIGHT[dtype]
        weight = self.rng.integers(-most, most + 1, shape)
        style = self.pick(*["plain"] * 5, "ends", "tiny", "uniform", "sparse")
        if style == "ends":
            weight = np.where(weight < 0, -most, most)
        elif style == "tiny":  # small shifts follow, and with them many ties
            weight = weight % 3 - 1
        elif style == "uniform":  # as an average has
            weight = np.broadcast_to(weight.reshape(shape[0], -1)[:, 0], shape[::-1]).T.copy()
        elif style == "sparse":
            weight *= self.rng.random(shape) < 0.3
        weight[weight % 256 == 128] += 1
        return weight.astype(dtype)

    def conv(
        self, x, out, window=None, groups=1, *, operand=None, finish=None, dtype=None, weight_dtype=None
    ):
        """`finish` is None, Table, Slope or Product. The operand is added unless it is Product."""
        window, dtype, source = window or Window(), dtype or self._dtype(), self.maps[x]
        weight = self.weights((out, source.shape[0] // groups, *window.kernel), weight_dtype)
        rows = weight.reshape(out, -1).astype(np.int64)
        spread = np.sqrt((rows**2).sum(axis=1) + 1) * _spread(source.dtype)
        bias = (self.rng.normal(size=out) * spread / 2).astype(np.int64) - rows.sum(axis=1) * _middle(
            source.dtype
        )
        shift = self._shifts(spread / _spread("int16" if finish else dtype), MAX_SHIFT)
        if not finish:
            bias += _middle(dtype) << np.minimum(shift, 36)

        dtypes = {source.dtype, weight.dtype.name, dtype, self.maps[operand or x].dtype}
        room = (1 << (SUM_BITS if "int16" in dtypes else 32) - 1) - 1
        room -= np.abs(rows).sum(axis=1) * (1 << np.iinfo(source.dtype).bits)
        operand_shift = None
        if operand and finish is not Product:
            operand_type = self.maps[operand].dtype
            bits = np.iinfo(operand_type).bits
            most = np.minimum(np.log2(room).astype(np.int64) - bits - 1, MAX_OPERAND_SHIFT)
            operand_shift = np.minimum(self._shifts(spread / _spread(operand_type), MAX_OPERAND_SHIFT), most)
            bias -= _middle(operand_type) << operand_shift
            room -= 1 << (operand_shift + bits)
        bias = np.where(self.rng.random(out) < self.extreme / 2, self.rng.choice([-1, 1], out) * room, bias)

        limits = np.iinfo(dtype)
        low, high = np.full(out, limits.min), np.full(out, limits.max)
        if self.chance(0.3):
            low = low + self.rng.integers(0, 2 * _spread(dtype), out)
            high = high - self.rng.integers(0, 2 * _spread(dtype), out)
        per_channel_pad = any(item.name == x for item in self.inputs)
        return self._add(
            Conv,
            [x, operand] if operand else [x],
            (out, *window.output_size(*source.shape[1:])),
            dtype,
            weight=weight,
            bias=bias.clip(-room, room),
            window=window,
            groups=groups,
            pad_value=np.resize(self._values(source.dtype, 4 if per_channel_pad else 1), source.shape[0]),
            shift=shift,
            low=low,
            high=high,
            operand_shift=operand_shift,
            finish=finish and self._finish(finish, out, dtype, operand),
        )

    def _shifts(self, ratio, most):
        """Shifts that divide by about `ratio`, but for a few that may be anything."""
        shift = np.rint(np.log2(ratio)).astype(np.int64).clip(0, most)
        return np.where(
            self.rng.random(shift.shape) < self.extreme, self.rng.integers(0, most + 1, shift.shape), shift
        )

    def _finish(self, kind, out, dtype, operand):
        fields, gain = {}, 1 << SLOPE_FRACTION_BITS
        if kind is Table:
            curve = np.sin(np.linspace(0, self.between(2, 40), TABLE_SEGMENTS + 1))
            knots = self.pick(curve * 32767, self.rng.integers(-16384, 16384, TABLE_SEGMENTS + 1))
            fields, gain = {"knots": knots.astype(np.int16)}, 1 << TABLE_FRACTION_BITS
        elif kind is Slope:
            fields = {"slope": (self._values("int16", out) >> self.pick(0, 3, 3)).astype(np.int16)}
        else:
            gain = 2 * _spread(self.maps[operand].dtype)
        shift = self._shifts(np.full(out, gain * _spread("int16") / _spread(dtype)), MAX_POST_SHIFT)
        offset = (
            self.rng.integers(100, 128, out)
            if dtype == "uint8"
            else self.rng.integers(-128, 128, out) >> self.pick(0, 3)
        )
        return kind(shift=shift, offset=offset, **fields)

    def resample(self, x, axis, size, taps, dtype=None):
        source, dtype = self.maps[x], dtype or self._dtype()
        channels, length = source.shape[0], source.shape[1 + axis]
        start = np.arange(size) * (length - taps + 1) // size
        if self.chance(0.15):  # as reflection padding has, and worse
            start = self.rng.integers(0, length - taps + 1, size)
        weight = self.weights((size, taps))
        if self.chance(0.5):  # as a whole ratio gives
            weight = np.resize(weight[: self.between(1, 3)], weight.shape)
        spread = np.sqrt((weight.astype(np.int64) ** 2).sum(axis=1).mean() + 1) * _spread(source.dtype)
        shift = int(self._shifts(np.array(spread / _spread(dtype)), 22))
        shape = list(source.shape)
        shape[1 + axis] = size
        bias = (self.rng.integers(-20, 21, channels) + _middle(dtype)) << shift
        fields = {"axis": axis, "start": start, "weight": weight, "zero": source.zero_point, "bias": bias}
        return self._add(Resample, [x], shape, dtype, shift=shift, **fields)

    def finish(self, *outputs):
        """The graph whose outputs are these maps."""
        names = tuple(self.to_array(x) for x in outputs)
        return IntGraph(
            self.name, tuple(self.inputs), names, tuple(self.nodes), self.maps, self.arrays, self.constants
        )


class _Grower(Builder):
    """Adds random layers, each of which stays within a budget of multiplications."""

    def __init__(self, seed, side, budget_macs):
        super().__init__(seed)
        self.wide, self.extreme = self.pick(0, 0, 0, 0.3, 0.3, 1), self.pick(0, 0.05, 0.05, 0.5)
        self.side, self.budget_macs = side, budget_macs

    def source(self, video):
        height, width = (self.pick(1, *[self.between(2, self.side)] * 7) for _ in range(2))
        if video and self.chance(0.2):
            return self.video(height, width)
        if self.chance(0.5):
            return self.image((self.pick(1, 2, 3, 3, 3, 4), height, width))
        return self.features((self.width(height * width * 16), height, width))

    def width(self, macs_per_channel):
        affordable = [count for count in CHANNEL_COUNTS if count * macs_per_channel <= self.budget_macs]
        return self.pick(*affordable or [1])

    def window(self, x, kernels=KERNELS, pool=False):
        size = self.shape(x)[1:]
        while True:
            kernel, (stride, dilation) = (
                self.pick(*kernels),
                [self.pick(1, 1, 1, 1, 2, 2, 3, 4) for _ in "sd"],
            )
            strides = (stride, stride if self.chance(0.8) else self.between(1, 3))
            dilations = self.pick((1, 1), (1, 1), (dilation, dilation), (dilation, 1), (1, dilation))
            reach = [(taps - 1) * step for taps, step in zip(kernel, dilations, strict=True)] * 2
            same = [span // 2 + span % 2 * (side > 1) for side, span in enumerate(reach)]
            uneven = [self.between(0, span + (0 if pool else 2)) for span in reach]
            window = Window(kernel, strides, dilations, tuple(self.pick(same, same, [0] * 4, uneven)))
            if min(window.output_size(*size)) >= 1 and not (pool and _has_empty_window(window, size)):
                return window

    def operand(self, shape):
        """Some map that can be an operand of this shape."""
        channels, height, width = shape
        fitting = [
            name
            for name, tensor in self.maps.items()
            if tensor.shape[0] == channels
            and tensor.shape[1] in (1, height)
            and tensor.shape[2] in (1, width)
        ]
        if fitting and self.chance(0.8):
            return self.pick(*fitting)
        shape = (channels, self.pick(1, height, height), self.pick(1, width, width))
        return self.pick(self.constant, self.features)(shape)

    def any_conv(self, x, out, window, groups=1):
        finish = self.pick(None, None, None, None, None, Table, Slope, Product)
        has_operand = finish is Product or self.chance(0.25)
        operand = self.operand((out, *window.output_size(*self.shape(x)[1:]))) if has_operand else None
        return self.conv(x, out, window, groups, operand=operand, finish=finish)

    def macs(self, x, window):
        return int(
            np.prod([*window.output_size(*self.shape(x)[1:]), *window.kernel, max(self.shape(x)[0], 16)])
        )

    def dense(self, x):
        window = self.window(x)
        return self.any_conv(x, self.width(self.macs(x, window)), window)

    def grouped(self, x):
        channels, window = self.shape(x)[0], self.window(x, KERNELS[:9])
        groups = self.pick(*[count for count in range(1, channels + 1) if channels % count == 0])
        return self.any_conv(x, groups * max(1, self.width(self.macs(x, window)) // groups), window, groups)

    def depthwise(self, x):
        return self.any_conv(x, self.shape(x)[0], self.window(x), self.shape(x)[0])

    def whole_map(self, x):
        """A global average, or a fully connected layer."""
        channels, *size = self.shape(x)
        window = Window(tuple(size))
        if self.chance(0.5):
            return self.any_conv(x, channels, window, channels)
        return self.any_conv(x, self.width(self.macs(x, window) * 16), window)

    def residual(self, x):
        same = Window((3, 3), pads=(1, 1, 1, 1))
        inner = self.conv(x, self.width(self.macs(x, same)), self.pick(same, Window()))
        return self.conv(inner, self.shape(x)[0], self.pick(same, Window()), operand=x)

    def excite(self, x):
        channels, *size = self.shape(x)
        mean = self.conv(x, channels, Window(tuple(size)), channels)
        gate = self.conv(self.conv(mean, self.between(1, 20)), channels, finish=Table)
        return self.conv(x, channels, groups=channels, operand=gate, finish=Product)

    def pool(self, x):
        x = self.dense(x) if self.chance(0.4) else x
        return self.max_pool(
            x, self.window(x, ((2, 2), (2, 2), (3, 3), (3, 3), (1, 1), (1, 3), (5, 5)), pool=True)
        )

    def rearrange(self, x):
        like = self.maps[x]
        peers = [
            name for name, t in self.maps.items() if (t.shape[1:], t.dtype) == (like.shape[1:], like.dtype)
        ]
        inputs = [x]
        for _ in range(self.pick(0, 1, 1, 2)):
            fresh = self.chance(0.5)
            inputs.append(
                self.conv(x, self.width(self.macs(x, Window())), dtype=like.dtype)
                if fresh
                else self.pick(*peers)
            )
        total = sum(self.shape(name)[0] for name in inputs)
        whole, first = (
            np.arange(total),
            self.pick(self.between(0, total - 1), 16 * self.between(0, (total - 1) // 16)),
        )
        shuffled = whole.reshape(self.pick(*[n for n in (1, 2, 3, 4) if total % n == 0]), -1).T.ravel()
        padded = np.pad(whole, (self.pick(0, 3, 8, 16), self.pick(0, 5, 8, 16)), constant_values=-1)
        scattered = self.rng.integers(-1, total, self.between(1, 40))
        sliced = whole[first : self.between(first + 1, total)]
        return self.channels(inputs, self.pick(whole, whole, whole, sliced, shuffled, padded, scattered))

    def enlarge(self, x):
        if np.prod(self.shape(x)[1:]) > self.side**2:
            return self.pool(x)
        block = self.pick((2, 2), (2, 2), (1, 2), (2, 1), (3, 3), (4, 2))
        cells = block[0] * block[1]
        if self.shape(x)[0] % cells or self.chance(0.5):
            window = self.window(x, KERNELS[:7])
            x = self.any_conv(x, cells * self.width(self.macs(x, window) * cells * 4), window)
        return self.depth_to_space(x, block)

    def resize(self, x):
        for axis in self.pick((0,), (1,), (0, 1), (1, 0)):
            length = self.shape(x)[1 + axis]
            size = self.pick(min(2 * length, 2 * self.side), self.between(1, self.side))
            x = self.resample(x, axis, size, min(length, self.pick(1, 2, 2, 4)))
        return x

    def visit_arm(self, x):
        """Ends a segment, and starts another after an exact operator, in a new shape."""
        channels, height, width = self.shape(x)
        shape = self.pick((channels, height, width), (channels, width, height), (height, channels, width))
        array = self.to_array(x)
        name, size = f"{array}_floor", channels * height * width
        self.arrays[name] = self.arrays[array]
        self.nodes.append(host.make_node(name, [array], name, host.Unary("floor", size), self.arrays[name]))
        return self.to_map(name, shape, self.maps[x].dtype)


def _has_empty_window(window, size):
    for axis, count in enumerate(window.output_size(*size)):
        taps = np.arange(window.kernel[axis]) * window.dilation[axis] - window.pads[axis]
        places = np.arange(count)[:, None] * window.stride[axis] + taps
        if not ((places >= 0) & (places < size[axis])).any(axis=1).all():
            return True
    return False


def random_graph(seed, *, layers=None, side=14, budget_macs=400_000, video=False):
    """A graph of a few layers. `side` and `budget_macs` (for each layer) say how large it may grow."""
    b = _Grower(seed, side, budget_macs)
    growths = [b.dense] * 6 + [b.depthwise, b.pool, b.rearrange, b.residual] * 2
    growths += [b.grouped, b.whole_map, b.excite, b.enlarge, b.resize, b.visit_arm]
    ends = [b.source(video)]
    for _ in range(layers or b.between(1, 6)):
        ends.append(b.pick(*growths)(ends[-1] if b.chance(0.8) else b.pick(*ends)))
    used = {name for node in b.nodes for name in node.inputs}
    return b.finish(*[name for name in ends[1:] if name not in used or b.chance(0.15)])


def random_inputs(graph, frames=1, seed=0):
    """Noise, with some values at the ends of their range and some floats exactly between two integers."""
    rng, inputs = np.random.default_rng(seed), {}
    for item in graph.inputs:
        if item.video:
            shape = (frames, item.video.stride_bytes * item.video.height * 3 // 2)
            inputs[item.name] = rng.integers(0, 256, shape, np.uint8)
        elif item.pixels:
            channels, height, width = graph.maps[item.name].shape
            inputs[item.name] = (
                rng.integers(-10, 266, (frames, height, width, channels)).clip(0, 255).astype(np.uint8)
            )
        else:
            node = next(node for node in graph.nodes if item.name in node.inputs)
            tensor = graph.maps[node.output]
            halves = np.rint(rng.normal(0, 2.5 * _spread(tensor.dtype), (frames, *tensor.shape)))
            values = halves / 2 * tensor.scale[:, None, None]
            values = values.transpose(0, 2, 3, 1) if node.order == "hwc" else values
            inputs[item.name] = values.reshape(frames, *item.source_shape).astype(np.float32)
    return inputs
