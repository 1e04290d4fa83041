"""Fusing changes the number of layers, and not the function."""

import numpy as np
import pytest

from qcompile.quantizer import float_graph as fg
from qcompile.quantizer import float_run, layer_run
from qcompile.quantizer.graph import DepthToSpace, MaxPool, Window
from qcompile.quantizer.layers import fuse, layers_of
from tests.quantizer.nets import Net, random_net, samples


def fused_layers(graph):
    fused, inputs = fuse(graph), samples(graph, 2)
    *_, last = layer_run.steps(fused, layer_run.start(fused, inputs))
    np.testing.assert_allclose(last.output, float_run.run(graph, inputs)["output0"], rtol=1e-4, atol=1e-4)
    return layers_of(fused)


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_keep_their_function(seed):
    assert fused_layers(random_net(seed))


def test_a_residual_block_is_one_layer_for_each_convolution():
    net = Net()
    x = net.features(4, 6, 6)
    branch = net.conv(net.relu(net.conv(x, 4, kernel=3)), 4, kernel=3)
    layers = fused_layers(net.finish(net.relu(net.add(branch, net.conv(x, 4)))))
    assert [(layer.adds, layer.clips) for layer in layers] == [(False, True), (False, False), (True, True)]


def test_activations_move_ahead_of_pools_and_shuffles():
    net = Net()
    x = net.relu(net.pool(MaxPool, net.conv(net.features(4, 8, 8), 4), Window((2, 2), (2, 2))))
    x = net.node(DepthToSpace, [net.conv(x, 8)], (2, 8, 8), block=(2, 2))
    assert len(fused_layers(net.finish(net.node(fg.LeakyRelu, [x], slope=np.float32([0.1, -0.4]))))) == 2


def test_a_map_with_two_readers_is_not_fused_away():
    net = Net()
    x = net.conv(net.features(4, 6, 6), 4)
    assert len(fused_layers(net.finish(net.add(net.relu(x), x)))) == 3


def test_a_large_global_average_takes_two_steps():
    net = Net()
    layers = fused_layers(net.finish(net.mean(net.features(4, 14, 15))))
    assert [layer.conv.window.kernel for layer in layers] == [(14, 1), (1, 15)]
