from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler.isa import Weights
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Slope, Table
from qcompile.quantizer.reference import Reference
from qcompile.sim import runner
from tests.compiler.compiling import ROOMY, SAME_3X3, builder, checked, compiled, instructions

SHORT_QUEUE = replace(ROOMY, weight_rows=64)


@pytest.mark.parametrize(
    ("dtype", "finish", "batch"), [("uint8", None, 1), ("int8", Table, 2), ("uint8", Slope, 1)]
)
def test_filters_longer_than_the_queue_are_read_twice_and_not_for_each_group(dtype, finish, batch):
    b = builder()
    x = b.conv(b.features((150, 8, 8), dtype), 20, SAME_3X3, weight_dtype="int8", finish=finish)
    result = checked(b.finish(b.max_pool(x, Window((2, 2), (2, 2)))), SHORT_QUEUE, batch)
    filter_rows = 2 * 9 * 10
    assert sum(each.rows for each in instructions(result, Weights)) < 3 * batch * filter_rows


@pytest.mark.parametrize("weight", [127, -127])
def test_the_largest_sums_stay_exact(weight):
    b = builder()
    x = b.conv(b.features((128, 5, 5), "uint8"), 3, Window((3, 3)), weight_dtype="int8", dtype="int16")
    node, total = b.nodes[-1], weight * 255 * 128 * 9
    b.nodes[-1] = replace(
        node,
        weight=np.full_like(node.weight, weight),
        bias=np.array([-1, 0, 1]) - total,
        shift=np.zeros(3, np.int64),
        low=np.full(3, -9),
        high=np.full(3, 9),
    )
    graph = b.finish(x)
    inputs = {item.name: np.full((1, *item.source_shape), 1e6, np.float32) for item in graph.inputs}
    (got,) = runner.emulate(compiled(graph, SHORT_QUEUE).program, inputs).outputs.values()
    (expected,) = Reference(graph).run(inputs).values()
    np.testing.assert_array_equal(got, expected)
    tensor = graph.maps[x]
    assert np.rint(got[0, 0, :, 0, 0] / tensor.scale + tensor.zero_point).tolist() == [-1, 0, 1]


def test_a_wide_layer_on_a_small_chip_takes_little_more_than_its_two_runs():
    b = builder()
    x = b.conv(b.features((1024, 13, 13), "uint8"), 512, SAME_3X3, dtype="uint8", weight_dtype="int8")
    estimate = compiled(b.finish(x)).estimate
    assert estimate.cycles < 2.5 * estimate.roofline_cycles
