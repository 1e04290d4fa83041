"""Small models of the kinds that break other toolchains.

Each must be close to FP32, run wholly on the overlay, and give the same bytes on every executor.
"""

import numpy as np
import pytest

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.program import Segment
from qcompile.compiler.targets import find_board
from qcompile.quantizer.graph import Host
from qcompile.sim.rtl import BenchOptions
from tests.differential.agreement import Case, disagreement
from tests.differential.networks import Net, quantized
from tests.rtl.streams import SMALL

# An 8-bit layer gives about 40 dB. A tap out of place gives under 10, and a wrong edge about 15.
LEAST_DB = 32
MAP = (8, 9, 10)
SAME = {"kernel": (3, 3), "pads": [1] * 4}


def unchanged(net):
    """The input as a map. What is done straight to a float input may stay on the ARM."""
    channels = net.channels("x")
    return net.node("Conv", "x", net.constant(np.eye(channels)[..., None, None]))


def average(net, **attributes):
    return net.node("AveragePool", "x", kernel_shape=(3, 3), **attributes)


def three_consumers(net):
    x = net.node("Relu", net.conv("x", 8))
    pooled = net.node("MaxPool", x, kernel_shape=(3, 3), pads=[1] * 4)
    return net.node("Concat", net.node("Add", x, net.conv(x, 8, **SAME)), pooled, axis=1)


def matmul_add(net):
    product = net.node("MatMul", net.node("Flatten", net.conv("x", 3)), net.normal(12, 7))
    return net.node("Add", product, net.normal(7))


CASES = {
    "2x2 kernel, same padding": (MAP, lambda n: n.conv("x", 8, (2, 2), auto_pad="SAME_UPPER")),
    "pads 0 0 1 1": (MAP, lambda n: n.conv("x", 8, (3, 3), pads=[0, 0, 1, 1], strides=(2, 2))),
    "SAME_UPPER at stride 2": (MAP, lambda n: n.conv("x", 8, (3, 3), auto_pad="SAME_UPPER", strides=(2, 2))),
    "SAME_LOWER at stride 2": (MAP, lambda n: n.conv("x", 8, (3, 3), auto_pad="SAME_LOWER", strides=(2, 2))),
    "dilation": (MAP, lambda n: n.conv("x", 8, (3, 3), dilations=(2, 3), pads=[2, 3, 2, 3])),
    "1x7 kernel": (MAP, lambda n: n.conv("x", 8, (1, 7), pads=[0, 3, 0, 3])),
    "9x9 kernel": (MAP, lambda n: n.conv("x", 8, (9, 9), pads=[4] * 4)),
    "groups of 4": ((16, 6, 7), lambda n: n.conv("x", 16, group=4, **SAME)),
    "replicate padding": (
        MAP,
        lambda n: n.conv(n.node("Pad", n.conv("x", 8), n.ints(*[0, 0, 1, 1] * 2), mode="edge"), 8, (3, 3)),
    ),
    "ceil_mode on 6x6": (
        (8, 6, 6),
        lambda n: n.node("MaxPool", "x", kernel_shape=(3, 3), strides=(2, 2), ceil_mode=1),
    ),
    "MaxPool(2, 1)": (MAP, lambda n: n.node("MaxPool", n.conv("x", 8), kernel_shape=(2, 2))),
    "flatten of 2x2x3 into Linear": ((3, 2, 2), lambda n: n.linear(n.conv("x", 3), 7)),
    "MatMul and Add": ((3, 2, 2), matmul_add),
    "Gemm with a [1, N] bias": ((3, 2, 2), lambda n: n.linear("x", 7, bias_shape=(1, 7))),
    "LeakyReLU(0.3)": (MAP, lambda n: n.node("LeakyRelu", n.conv("x", 8), alpha=0.3)),
    "activation after depthwise": (MAP, lambda n: n.node("HardSwish", n.conv("x", 8, group=8, **SAME))),
    "Conv, ReLU, BatchNorm": (MAP, lambda n: n.conv(n.batch_norm(n.node("Relu", n.conv("x", 8))), 8, **SAME)),
    "x + 3": (MAP, lambda n: n.conv(n.node("Add", n.node("Relu", n.conv("x", 8)), n.constant(3)), 8, **SAME)),
    "three consumers": (MAP, three_consumers),
    **{
        f"{count} channels": ((count, 3, 5), lambda n, count=count: n.conv(n.conv("x", count), count))
        for count in (1, 3, SMALL.lanes - 1, SMALL.lanes + 1, 15, 17, 255)
    },
    "a 1x1 map": ((20, 1, 1), lambda n: n.conv("x", 20, **SAME)),
    "a filter larger than the weight queue": (
        (16 * SMALL.weight_rows // 8, 4, 5),
        lambda n: n.conv("x", 4, **SAME),
    ),
    "rows across 4 KB": ((4, 3, 301), lambda n: n.conv("x", 4, **SAME)),
}
AVERAGES = {
    "padding counted": (MAP, lambda n: average(n, pads=[1] * 4, count_include_pad=1)),
    "padding not counted": (MAP, lambda n: average(n, pads=[1] * 4, count_include_pad=0)),
    "ceil_mode on 6x6": ((8, 6, 6), lambda n: average(n, strides=(2, 2), ceil_mode=1)),
    "global over 7x7": ((32, 7, 7), lambda n: n.node("GlobalAveragePool", "x")),
    "global over 7x11": ((32, 7, 11), lambda n: n.node("GlobalAveragePool", "x")),
    "ReduceMean over 7x11": (
        (32, 7, 11),
        lambda n: n.node("ReduceMean", unchanged(n), n.ints(2, 3), keepdims=0),
    ),
}


def matches(shape, build, **data):
    net = Net(shape)
    found = quantized(net, build(net), **data)
    assert found.signal_to_noise_db > LEAST_DB
    steps = compile_graph(found.graph, SMALL, find_board(SMALL)).program.steps
    assert sum(isinstance(step, Segment) for step in steps) == 1
    assert not any(isinstance(step, Host) for step in steps)
    assert disagreement(Case(found.graph, found.inputs, SMALL, rtl=BenchOptions(), onnx=True)) is None
    return found


@pytest.mark.parametrize("name", CASES)
def test_an_operator_matches(name):
    matches(*CASES[name])


@pytest.mark.parametrize("name", AVERAGES)
def test_an_average_has_no_gain_error(name):
    assert matches(*AVERAGES[name], mean=2.0).gain == pytest.approx(1, abs=0.001)


def test_padding_never_wins_a_max_pool_of_negative_values():
    def pool(net):
        return net.node("MaxPool", "x", kernel_shape=(3, 3), strides=(2, 2), pads=[1] * 4)

    assert matches(MAP, pool, mean=-3.0).result.max() < -1.9


def test_relu6_fed_7_gives_6():
    found = matches(MAP, lambda net: net.relu6(unchanged(net)), mean=3.0, spread=4.5)
    assert found.result[found.inputs["x"] >= 7] == pytest.approx(6, abs=0.02)


@pytest.mark.parametrize("width", [10, 1400])
def test_the_padding_of_an_image_is_the_mean_pixel_and_its_rows_may_cross_4_kb(width):
    found = matches((3, 3, width), lambda net: net.conv("x", 4, **SAME), image=True)
    assert np.abs(found.result - found.fp32).max() < 0.1
