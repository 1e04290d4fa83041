import pytest

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.targets import BOARDS
from qcompile.quantizer.graph import Window
from qcompile.sim import runner
from tests.compiler.compiling import ROOMY, SAME_3X3, SMALL, builder, compiled
from tests.graphs import random_graph, random_inputs


@pytest.mark.parametrize("seed", range(12))
def test_the_estimate_is_above_its_bounds_and_the_layers_add_up(seed):
    graph = random_graph(seed)
    result = compiled(graph, SMALL, batch=2)
    estimate = result.estimate
    steps = sum(layer.steps for layer in runner.emulate(result.program, random_inputs(graph, 2)).profile)
    assert max(steps, estimate.roofline_cycles) <= estimate.cycles_per_frame
    assert sum(layer.cycles for layer in estimate.layers) <= estimate.cycles_per_frame
    assert sum(layer.ddr_bytes for layer in estimate.layers) == estimate.ddr_bytes_per_frame


def test_a_large_convolution_fills_the_array():
    b = builder()
    estimate = compiled(b.finish(b.conv(b.features((64, 28, 28)), 64, SAME_3X3))).estimate
    assert estimate.macs == 28 * 28 * 64 * 64 * 9
    assert estimate.roofline_cycles == estimate.macs / ROOMY.macs_per_cycle
    assert 0.9 < estimate.utilization < 1


@pytest.mark.parametrize(("board", "bytes_per_cycle"), [("z-turn", 16), ("pynq-z2", 1600 / 150)])
def test_a_linear_layer_goes_at_the_pace_of_its_weights(board, bytes_per_cycle):
    b = builder()
    graph = b.finish(b.conv(b.features((256, 2, 2), "int8"), 512, Window((2, 2))))
    cycles = compile_graph(graph, ROOMY, BOARDS[board]).estimate.cycles
    assert cycles == pytest.approx(1024 * 512 / bytes_per_cycle, rel=0.05)
