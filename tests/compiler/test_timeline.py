"""The cycle model against the Verilog, on programs that each lean on another part of it."""

import pytest

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.targets import BOARDS
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Table
from qcompile.sim import runner
from tests.compiler.compiling import SAME_3X3, builder
from tests.graphs import random_inputs
from tests.rtl.streams import SMALL

BYTES = {"dtype": "uint8", "weight_dtype": "int8"}


def stem(b):
    x = b.conv(b.image((3, 64, 96)), 16, Window((3, 3), (2, 2), pads=(1, 1, 1, 1)), **BYTES)
    return b.max_pool(x, Window((3, 3), (2, 2), pads=(1, 1, 1, 1)))


def pixel_pairs(b):
    return b.conv(b.image((3, 64, 256)), 4, Window((2, 2), (2, 16)), **BYTES)


def weights(b):
    return b.conv(b.features((256, 1, 1), "int8"), 1024, **BYTES)


def residual_block(b):
    x = b.features((32, 40, 41), "uint8")
    return b.conv(b.conv(x, 32, SAME_3X3, **BYTES), 32, operand=x, **BYTES)


def bank_conflicts(b):
    return b.conv(b.features((16, 60, 60), "uint8"), 32, Window((3, 3), (3, 3)), **BYTES)


def tables(b):
    x = b.features((16, 20, 20), "int8")
    for _ in range(5):
        x = b.conv(x, 16, finish=Table, **BYTES)
    return x


def tiles(b):
    return b.conv(b.features((64, 4, 300), "int16"), 16, SAME_3X3, groups=16, **BYTES)


@pytest.mark.parametrize("board", ["z-turn", "pynq-z2"])
@pytest.mark.parametrize(
    "network", [stem, pixel_pairs, weights, residual_block, bank_conflicts, tables, tiles]
)
def test_the_model_is_within_five_percent_of_the_rtl(network, board):
    b = builder()
    graph = b.finish(network(b))
    compiled = compile_graph(graph, SMALL, BOARDS[board])
    counted = runner.simulate(compiled.program, random_inputs(graph), BOARDS[board])
    assert compiled.estimate.cycles == pytest.approx(counted.cycles_per_batch, rel=0.05)
