import pytest

from qcompile.quantizer.analysis import analyze
from tests.quantizer.nets import quantized, random_net, samples
from tests.quantizer.test_precision import chain


def test_the_rough_layer_is_worst_alone_and_spoils_those_after_it():
    graph = chain(0.05)
    rows = {row.name: row for row in analyze(graph, quantized(graph).graph, samples(graph, 8, seed=1))}
    assert min(rows.values(), key=lambda row: row.alone_db).name == "rough"
    assert rows["last"].alone_db > 35 > 20 > rows["last"].cumulative_db


def test_inputs_beyond_calibration_show_as_saturation():
    graph = chain(0.5)
    integer, inputs = quantized(graph).graph, samples(graph, 8, seed=1)
    usual = analyze(graph, integer, inputs)[0]
    loud = analyze(graph, integer, {name: 6 * value for name, value in inputs.items()})[0]
    assert usual.saturated < 0.005
    assert loud.saturated == pytest.approx(0.5, abs=0.1)
    assert loud.seen[1] > 3 * loud.held[1]


@pytest.mark.parametrize("seed", range(20))
def test_every_layer_of_a_random_network_is_paired_with_its_float_twin(seed):
    graph = random_net(seed)
    rows = analyze(graph, quantized(graph, precision="int16").graph, samples(graph, 2))
    assert min(row.cumulative_db for row in rows) > 45
