"""The fast reference equals the definitions in int_graph.py, written here in plain Python integers."""

from fractions import Fraction

import numpy as np
import pytest

from qcompile.quantizer import host, kernels, reference_layers
from qcompile.quantizer.graph import Host, Input, ToArray, ToMap, Window
from qcompile.quantizer.int_graph import MAX_SHIFT, Conv, IntGraph, Product, Slope, Table, Tensor
from qcompile.quantizer.reference import Reference


def shift_round(value, shift):
    return round(Fraction(int(value), 1 << int(shift)))


def saturate(value, low=-32768, high=32767):
    return min(max(value, int(low)), int(high))


def plain_conv(node, x, operand, shape):
    top, left, bottom, right = node.window.pads
    padded = np.pad(x, ((0, 0), (top, bottom), (left, right)), constant_values=node.pad_value[0])
    (sy, sx), (dy, dx) = node.window.stride, node.window.dilation
    out = np.zeros(shape, np.int64)
    for c, y, x in np.ndindex(shape):
        first = c // (shape[0] // node.groups) * node.weight.shape[1]
        patch = padded[first : first + node.weight.shape[1], y * sy :: dy, x * sx :: dx]
        total = (patch[:, : node.window.kernel[0], : node.window.kernel[1]] * node.weight[c]).sum()
        if node.operand_shift is not None:
            total += operand[c, 0, x] << node.operand_shift[c]
        v = p = saturate(shift_round(total + node.bias[c], node.shift[c]))
        match node.finish:
            case Table(knots=knots):
                i, f = divmod(v + 32768, 128)
                p = int(knots[i]) * 128 + (int(knots[i + 1]) - int(knots[i])) * f
            case Slope(slope=slope):
                p = v * int(slope[c]) if v < 0 else v << 12
            case Product():
                p = v * operand[c, 0, x]
        if node.finish:
            v = saturate(shift_round(p, node.finish.shift[c]) + int(node.finish.offset[c]))
        out[c, y, x] = saturate(v, node.low[c], node.high[c])
    return out


def one_conv_graph(node, types):
    """`node` between plain conversions. `types` has (shape, dtype) for x, the operand if any, and y."""
    maps = {
        name: Tensor(shape, dtype, np.ones(shape[0]), np.zeros(shape[0], np.int64))
        for name, (shape, dtype) in types.items()
    }
    nodes = [ToMap(name=name, inputs=(f"{name}_in",), output=name) for name in node.inputs]
    nodes += [node, ToArray(name="out", inputs=("y",), output="out")]
    arrays = {f"{name}_in": maps[name].shape for name in node.inputs}
    inputs = tuple(Input(name, shape) for name, shape in arrays.items())
    return IntGraph("test", inputs, ("out",), tuple(nodes), maps, {**arrays, "out": maps["y"].shape})


def draw(rng, dtype, shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("slab_values", [50, 1 << 18])
def test_random_convolutions_follow_the_definition(seed, slab_values, monkeypatch):
    monkeypatch.setattr(reference_layers, "_SLAB_VALUES", slab_values)
    rng = np.random.default_rng(seed)
    x_type, operand_type, y_type = rng.choice(["uint8", "int8", "int16"], 3)
    channels, groups = [(4, 1), (6, 6), (6, 2), (12, 6)][seed % 4]
    window = Window(*(tuple(rng.integers(1, n, 2).tolist()) for n in (4, 3, 3)), tuple(rng.integers(0, 3, 4)))
    shape = (channels, *window.output_size(5, 6))
    weight_shape = (channels, 6 // groups, *window.kernel)
    weight = rng.integers(-127, 128, weight_shape).astype(np.int8)
    if rng.random() < 0.3:
        weight = (weight + 256 * rng.integers(-127, 128, weight_shape)).astype(np.int16)
    second = {"shift": rng.integers(6, 22, channels), "offset": rng.integers(-128, 128, channels)}
    finish = [
        None,
        None,
        Table(knots=rng.integers(-16000, 16000, 513).astype(np.int16), **second),
        Slope(slope=draw(rng, "int16", channels).astype(np.int16), **second),
        Product(**second),
    ][seed % 5]
    added = seed % 5 in (1, 2)
    node = Conv(
        name="conv",
        inputs=("x", "operand") if added or isinstance(finish, Product) else ("x",),
        output="y",
        weight=weight,
        bias=rng.integers(-9999, 9999, channels),
        window=window,
        groups=groups,
        pad_value=np.full(6, draw(rng, x_type, ())),
        shift=rng.integers(0, 10 + 8 * (x_type == "int16") + 8 * (weight.itemsize - 1), channels),
        low=np.full(channels, np.iinfo(y_type).min + 1),
        high=np.full(channels, np.iinfo(y_type).max - 2),
        operand_shift=rng.integers(0, 10, channels) if added else None,
        finish=finish,
    )
    types = {
        "x": ((6, 5, 6), x_type),
        "operand": ((channels, 1, shape[2]), operand_type),
        "y": (shape, y_type),
    }
    values = {name: draw(rng, dtype, (3, *size)) for name, (size, dtype) in types.items()}
    graph = one_conv_graph(node, types)
    result = Reference(graph).run({f"{name}_in": values[name] for name in node.inputs}, keep=["y"])
    expected = [plain_conv(node, *frame, shape) for frame in zip(values["x"], values["operand"], strict=True)]
    np.testing.assert_array_equal(result["y"], expected)
    np.testing.assert_array_equal(result["out"], expected)


def ties_graph():
    """Per channel, a sum of exactly k + 0.5 steps (or one off it) at every shift, and both saturations."""
    cases = [
        (max(min(halves * (1 << shift) // 2 + nudge, (1 << 46)), -(1 << 46)), shift)
        for shift in range(MAX_SHIFT + 1)
        for halves in (-257, -3, -1, 1, 3, 255)
        for nudge in (-1, 0, 1)
    ]
    bias, shift = np.array(cases).T
    node = Conv(
        name="ties",
        inputs=("x",),
        output="y",
        weight=np.ones((len(cases), 1, 1, 1), np.int8),
        bias=bias - 1,
        window=Window(),
        groups=1,
        pad_value=np.zeros(1, np.int64),
        shift=shift,
        low=np.full(len(cases), -128),
        high=np.full(len(cases), 127),
    )
    graph = one_conv_graph(node, {"x": ((1, 1, 1), "int16"), "y": ((len(cases), 1, 1), "int8")})
    expected = [saturate(shift_round(*case), -128, 127) for case in cases]
    return graph, {"x_in": np.ones((1, 1, 1, 1), np.float32)}, expected


def test_ties_round_to_even_at_every_shift():
    graph, inputs, expected = ties_graph()
    assert Reference(graph).run(inputs)["out"].ravel().tolist() == expected


@pytest.mark.parametrize("signed", [kernels.signed_products_are_exact(), False])
def test_the_largest_products_do_not_saturate(monkeypatch, signed):
    monkeypatch.setattr(kernels, "signed_products_are_exact", lambda: signed)
    weight = np.tile(np.array([127, -127], np.int8), (4608, 1))
    product = kernels.MatrixProduct(weight)(np.full((5, 4608), 255, np.uint8))
    assert product.tolist() == [[4608 * 127 * 127, -4608 * 127 * 127]] * 5


def test_a_float_sum_does_not_depend_on_how_its_array_lies_in_memory():
    sizes = {"op": "sum", "outer": 50, "size": 96, "inner": 1, "shape": (50,)}
    node = Host(name="sum", inputs=("x",), output="y", kind="reduce", attributes=sizes)
    x = np.random.default_rng(0).normal(size=(1, 50, 96)).astype(np.float32)
    np.testing.assert_array_equal(host.run(node, {"x": np.asfortranarray(x)}), host.run(node, {"x": x}))
