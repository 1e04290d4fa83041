from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from qcompile.quantizer import float_run
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import NormStatistics
from tests.quantizer.nets import Net, quantized, random_net, samples


def pictures(seed):
    """Smooth values in 0..1, to which filters of one size answer very differently."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(32, 1, 1, 16, 16)), (0, 0, 0, 2, 2))
    return np.clip(0.5 + noise * 1.5, 0, 1).astype(np.float32)


def normalised_net(trained):
    net = Net()
    graph = net.finish(net.conv(net.features(1, 16, 16), 32, kernel=3))
    sums = float_run.run(graph, {"input0": pictures(0)})["output0"]
    std = sums.std(axis=(0, 1, 3, 4)) if trained else np.ones(32)
    conv = replace(graph.nodes[1], norm=NormStatistics(sums.mean(axis=(0, 1, 3, 4)), std))
    return replace(graph, nodes=(graph.nodes[0], conv, graph.nodes[2]))


def test_data_like_the_training_set_passes_in_silence():
    assert quantized(normalised_net(trained=True), {"input0": pictures(1)}).notes == ()


@pytest.mark.parametrize(
    ("gain", "cause"),
    [(255, r"0\.\.255 may be going into"), (1 / 0.225, "normalised twice"), (1 / 255, "nearly black")],
)
def test_wrongly_scaled_data_is_refused_with_its_cause(gain, cause):
    with pytest.raises(UserError, match=f"BatchNorm.*{cause}"):
        quantized(normalised_net(trained=True), {"input0": pictures(1) * np.float32(gain)})


def test_an_untrained_batch_norm_only_warns():
    (note,) = quantized(normalised_net(trained=False), {"input0": pictures(1) * 255}).notes
    assert "untrained" in note


def test_black_images_are_refused_even_without_batch_norm():
    graph = random_net(1)
    with pytest.raises(UserError, match="all black"):
        quantized(graph, {"image": np.zeros_like(samples(graph, 20)["image"])})
