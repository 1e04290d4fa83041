"""Weights and ranges that break other quantizers. Each result is close to FP32 and the same everywhere."""

import numpy as np
import pytest
import torch

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.quantizer import float_graph as fg
from qcompile.quantizer import float_run
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Conv
from qcompile.quantizer.reference import Reference
from qcompile.sim.rtl import BenchOptions
from tests.differential.agreement import Case, disagreement
from tests.quantizer.nets import Net, quantized, samples, worst_error
from tests.quantizer.test_reference import ties_graph
from tests.rtl.streams import SMALL


def assert_same_everywhere(graph, inputs):
    assert disagreement(Case(graph, inputs, SMALL, rtl=BenchOptions(), onnx=True)) is None


def check(graph, tolerance=0.03, calibration=None, inputs=None):
    result = quantized(graph, calibration)
    assert not result.promoted
    assert worst_error(graph, result.graph, inputs) < tolerance
    assert_same_everywhere(result.graph, inputs or samples(graph, 2, seed=1))
    return result.graph


def test_cancelling_weights_widen_the_scale_instead_of_shifting_left():
    net = Net()
    twins = net.conv(net.features(1, 6, 6), [[1], [1]])
    difference = net.conv(twins, [[100, -100]], bias=0.001)
    graph = net.finish(net.add(net.conv(difference, [[1], [1]]), twins))
    integer = check(graph)
    (node,) = (node for node in integer.nodes if node.output == difference)
    assert node.shift.min() >= 0
    assert integer.maps[difference].scale[0] > 100 * 0.001 / 255
    assert node.weight.ravel()[0] == -node.weight.ravel()[1] >= 64


@pytest.mark.parametrize(
    ("weight", "bias"),
    [([1e-7, -2e-7], 5.0), ([0, 0], 0.0), ([0, 0], 0.7), ([1, 1], -1e6), ([1e-30, 0], 1e-30)],
    ids=["tiny weights", "zero filter", "gamma zero", "dead by bias", "next to nothing"],
)
def test_a_degenerate_filter_harms_neither_itself_nor_its_neighbour(weight, bias):
    net = Net()
    hidden = net.relu(net.conv(net.features(2, 6, 6), [weight, [1, -1]], bias=[bias, 0.1]))
    check(net.finish(net.conv(hidden, [[1, 1]]), net.conv(hidden, [[0, 1]])), tolerance=0.02)


def test_a_layer_of_zeros_gives_zeros():
    net = Net()
    graph = net.finish(net.conv(net.relu(net.conv(net.features(2, 4, 4), np.zeros((3, 2)))), [[1, 2, 3]]))
    assert not Reference(quantized(graph).graph).run(samples(graph, 2))["output0"].any()


def test_a_channel_dead_in_calibration_works_when_it_wakes():
    net = Net()
    hidden = net.relu(net.conv(net.features(3, 6, 6), [[0.7, -0.7, 0], [0, 1, 0], [0, 0, 1]], bias=-0.1))
    graph = net.finish(net.conv(hidden, [[1, 1, 1], [1, -1, 0.5]]))
    calibration = samples(graph, 64)
    calibration["input0"][:, :, 0] = calibration["input0"][:, :, 1]
    check(graph, calibration=calibration)


@pytest.mark.parametrize("ratio", [2.0**-20, 0.0])
@pytest.mark.parametrize("small_first", [False, True])
def test_adding_a_far_smaller_map(ratio, small_first):
    net = Net()
    x = net.features(4, 6, 6)
    large, small = net.conv(x, 4), net.conv(x, np.eye(4) * ratio)
    check(net.finish(net.conv(net.add(small, large) if small_first else net.add(large, small), 3)))


def test_a_small_operand_stays_precise_for_its_other_reader():
    net = Net()
    x = net.features(4, 6, 6)
    small = net.conv(x, np.eye(4) * 2.0**-20)
    total = net.add(net.conv(x, 4), small)
    check(net.finish(net.conv(total, 3), net.conv(small, np.eye(4) * 2.0**20)))


def test_a_residual_whose_branch_has_a_huge_gain():
    net = Net()
    x = net.features(4, 6, 6)
    check(net.finish(net.conv(net.add(net.conv(x, np.eye(4) * 5000), x), 3)))


def test_concatenating_maps_of_very_different_size():
    net = Net()
    x = net.features(4, 6, 6)
    joined = net.concat(net.conv(x, np.eye(4)), net.conv(x, 64 * np.eye(4)))
    check(net.finish(net.conv(joined, np.eye(8)[:4]), net.conv(joined, 4, kernel=3)))


def test_one_map_in_two_concatenations():
    net = Net()
    x = net.features(4, 6, 6)
    shared, large, small = net.conv(x, 4), net.conv(x, 50 * np.eye(4)), net.relu(net.conv(x, np.eye(4) / 50))
    first, second = net.concat(shared, large), net.concat(small, shared)
    check(net.finish(net.conv(first, 4, kernel=3), net.conv(second, 4, kernel=3)))


def test_ties_and_saturation_at_every_shift_are_the_same_everywhere():
    graph, inputs, _ = ties_graph()
    assert_same_everywhere(graph, inputs)


def test_relu6_clips_seven():
    net = Net()
    graph = net.finish(net.conv(net.relu(net.conv(net.features(1, 4, 4), [[3]]), high=6), [[1]]))
    inputs = {"input0": np.full((1, 1, 1, 4, 4), 7 / 3, np.float32)}
    check(graph, tolerance=3e-3, inputs=inputs)


@pytest.mark.parametrize("size", [(7, 7), (7, 11), (3, 3), (40, 37)])
def test_an_average_has_no_gain_error(size):
    net = Net()
    x = net.features(3, *size)
    mean = net.mean(x)
    graph = net.finish(mean)
    calibration = {name: value + 2 for name, value in samples(graph, 32).items()}
    integer = quantized(graph, calibration).graph
    values = Reference(integer).run(calibration, keep=[x])
    tensor = integer.maps[x]
    exact = (values[x].mean(axis=(2, 3)) - tensor.zero_point) * tensor.scale
    np.testing.assert_allclose(values["output0"].reshape(exact.shape), exact, rtol=3e-4)
    assert all(node.weight.dtype == np.int8 for node in integer.nodes if isinstance(node, Conv))


def test_an_image_can_be_added_and_concatenated():
    net = Net()
    image = net.image()
    detail = net.conv(image, 3, kernel=3)
    check(net.finish(net.conv(net.concat(image, net.add(detail, image)), 4, kernel=3)))


def test_a_function_with_a_limited_domain():
    net = Net()
    positive = net.relu(net.conv(net.features(3, 6, 6), 4))
    check(net.finish(net.table(net.conv(positive, np.eye(4), bias=0.5), torch.log)))


def test_a_slope_too_steep_for_the_overlay_is_named():
    net = Net()
    steep = net.node(fg.LeakyRelu, [net.features(2, 4, 4)], name="steep", slope=np.float32([0.1, 9]))
    with pytest.raises(UserError, match=r"'steep'.*slope of 9"):
        quantized(net.finish(steep))


def test_a_long_filter_of_equal_weights_cannot_overflow():
    net = Net()
    x = net.features(300, 16, 16)
    weight, bias = np.ones((1, 300, 16, 16), np.float32), np.zeros(1, np.float32)
    total = net.node(fg.Conv, [x], (1, 1, 1), weight=weight, bias=bias, window=Window((16, 16)))
    graph = net.finish(total)
    calibration = {"input0": np.abs(samples(graph, 4)["input0"])}
    integer = quantized(graph, calibration).graph
    compile_graph(integer, TARGETS["zynq7045"], find_board(TARGETS["zynq7045"]))
    saturating = {"input0": np.full((1, 1, 300, 16, 16), 1e3, np.float32)}
    typical = float_run.run(graph, calibration)["output0"].max()
    assert Reference(integer).run(saturating)["output0"].item() > typical
