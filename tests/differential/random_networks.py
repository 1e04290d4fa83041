"""Seeded random float networks, over every family of operators that the importer takes."""

from tests.differential.networks import Net
from tests.draw import Draw

CURVES = (
    *("Abs", "Celu", "Cos", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Neg", "Selu"),
    *("Sigmoid", "Sin", "Softplus", "Softsign", "Tanh"),
)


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
        kind = self.pick(*["Relu"] * 6, *["relu6", "silu", "PRelu", "LeakyRelu"] * 2, self.pick(*CURVES))
        if kind == "relu6":
            return self.relu6(x)
        if kind == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        return self.node(kind, x, *[self.normal(self.channels(x), 1, 1, spread=0.3)] * (kind == "PRelu"))

    def curve(self, x):
        kind = self.pick(*CURVES, "Sqrt", "Log", "Reciprocal")
        return self.node(kind, x if kind in CURVES else self.above_one(x))

    def above_one(self, x):
        """For roots and the like, whose slope near zero no table of even steps can follow."""
        return self.node("Add", self.node("Abs", x), self.constant(1))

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
        if not any(attributes["pads"]):
            attributes["ceil_mode"] = self.between(0, int(attributes["strides"][1] <= min(kernel)))
        if self.chance(0.1):
            return self.node("LpPool", self.above_one(x), kernel_shape=kernel, **attributes)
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

    def join(self, x):
        """Two maps, one of which may be a row, a column, a pixel or a single channel."""
        kind = self.pick("Mul", "Mul", "Add", "Sub", "Max", "Min", "Sum", "Mean")
        other = self.node("Tanh", self.conv(x, self.channels(x)))
        if kind in ("Mul", "Add", "Sub") and self.chance(0.6):
            other = self.reduce(other)
        return self.node(kind, *self.rng.permutation([x, other]))

    def reduce(self, x):
        axes = self.pick((1,), (2,), (3,), (2, 3))
        kind = self.pick("ReduceMean", "ReduceMean", "ReduceMax")
        return self.node(kind, x, self.ints(*axes))

    def split(self, x):
        x = self.conv(x, self.width())
        first = self.between(1, self.channels(x) - 1)
        kept, changed = self.results(2, "Split", x, self.ints(first, self.channels(x) - first), axis=1)
        return self.node("Concat", self.conv(changed, self.width(), (3, 3), pads=[1] * 4), kept, axis=1)

    def move(self, x):
        _, channels, height, width = self.shapes[x]
        kind = self.pick("Gather", "Gather", "Tile", "Transpose", "Concat", "SpaceToDepth")
        axis = self.between(1, 3)
        if kind == "Gather":
            picks = self.rng.integers(0, self.shapes[x][axis], self.between(2, 12))
            return self.node(kind, x, self.ints(*picks), axis=axis)
        if kind == "Tile":
            return self.node(kind, x, self.ints(*[1 + (index == axis) for index in range(4)]))
        if kind == "Concat":
            return self.node(kind, x, self.conv(x, channels), axis=axis)
        if kind == "SpaceToDepth" and height % 2 == width % 2 == 0:
            return self.node(kind, x, blocksize=2)
        return self.node("Transpose", x, perm=[0, *self.rng.permutation([1, 2, 3]).tolist()])

    def sequence(self, x):
        """The map as one row, through a 1-D convolution and a 1-D pool."""
        row = self.node("Reshape", x, self.ints(1, self.channels(x), -1))
        row = self.conv(row, self.width(), (5,), pads=(2, 2), strides=(self.between(1, 3),))
        row = self.node(self.pick("MaxPool", "AveragePool"), row, kernel_shape=(3,), pads=(1, 1))
        return self.node("Unsqueeze", row, self.ints(2))

    def visit_arm(self, x):
        if self.chance(0.5):
            return self.node("LRN", x, size=3, alpha=0.1)
        return self.node("Mul", self.node("Softmax", x, axis=1), self.constant(self.channels(x) ** 0.5))

    def uneven_scales(self, x):
        """Channels that are far apart in size, or dead, and a layer that brings them together again."""
        width, reach = self.width(), self.pick(2, 8, 20)
        gains = 2.0 ** (self.rng.uniform(-reach, reach, (width, 1, 1)) + self.pick(-12, 0, 12))
        alive = (self.rng.random(gains.shape) > 0.15) | (gains == gains.max())
        x = self.node("Relu", self.node("Mul", self.conv(x, width), self.constant(gains * alive)))
        weight = self.rng.normal(0, (9 * width) ** -0.5, (self.width(), width, 3, 3)) / gains
        return self.node("Conv", x, self.constant(weight), pads=[1] * 4)


def random_net(seed):
    """A network of a few blocks, its output, and whether its input is to be an image."""
    draw = Draw([seed, 0])
    image = draw.chance(0.5)
    net = _RandomNet(
        (draw.pick(1, 3) if image else draw.pick(2, 8, 19), draw.between(4, 20), draw.between(4, 20)), seed
    )
    blocks = [net.layer] * 4 + [net.dilated, net.residual, net.excite, net.pool, net.branches]
    blocks += [net.shuffle, net.crop, net.pad, net.enlarge, net.arithmetic, net.curve, net.join]
    blocks += [net.reduce, net.split, net.move, net.sequence, net.visit_arm, net.uneven_scales]
    x = "x"
    for _ in range(draw.between(1, 5)):
        x = draw.pick(*blocks)(x)
    if draw.chance(0.3):
        pool = draw.pick(None, None, "GlobalAveragePool", "GlobalMaxPool")
        return net, net.linear(net.node(pool, x) if pool else x, 10), image
    return net, net.conv(x, net.width()), image
