import numpy as np
import pytest

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.int_graph import Conv
from tests.quantizer.nets import Net, quantized, worst_error


def chain(delicacy):
    """Five layers. `rough` reads two channels that differ by `delicacy`, and amplifies their difference."""
    net = Net()
    x = net.conv(net.conv(net.features(2, 8, 8), np.eye(2), name="first"), np.eye(2), name="second")
    x = net.conv(x, [[1, 0], [1, delicacy]], name="twins")
    x = net.conv(x, [[-1 / delicacy, 1 / delicacy], [1, 0]], name="rough")
    return net.finish(net.conv(x, np.eye(2), name="last"))


def bounded(seed):
    """Inputs with no tail to clip, so that all error comes from rounding."""
    return {"input0": np.random.default_rng(seed).uniform(-1, 1, (256, 1, 2, 8, 8)).astype(np.float32)}


def wide_layers(graph):
    convs = (node for node in graph.nodes if isinstance(node, Conv))
    return [x.name for x in convs if x.weight.dtype == np.int16 or graph.maps[x.inputs[0]].dtype == "int16"]


def test_a_collapse_promotes_the_guilty_layers_and_says_so():
    graph = chain(0.002)
    result = quantized(graph)
    assert worst_error(graph, result.unpromoted) > 0.5
    assert worst_error(graph, result.graph) < 0.16
    assert "rough" in result.promoted
    assert set(result.promoted) == set(wide_layers(result.graph)) <= {"twins", "rough"}
    assert "collapses" in result.notes[0] and "rough" in result.notes[0]


def test_a_collapse_that_cannot_be_rescued_is_an_error_that_names_layers():
    with pytest.raises(UserError, match=r"collapses.*twins"):
        quantized(chain(0.002), pinned={"*": "int8"})


def test_a_tighter_budget_promotes_more_and_each_is_met():
    graph, counts, data = chain(0.1), [], bounded(0)
    for budget in (0.1, 2e-3, 1e-4, 1e-5):
        result = quantized(graph, data, precision="mixed", budget=budget)
        assert worst_error(graph, result.graph, bounded(1)) ** 2 < 1.2 * budget
        counts.append(len(result.promoted))
    assert counts == sorted(counts)
    assert counts[0] == 0 < counts[1] <= 2 < counts[-1]


def test_the_budget_is_met_where_cycles_are_cheapest():
    net = Net()
    x = net.features(2, 8, 8)
    for name in "abc":
        x = net.conv(x, [[0.6, 0.8], [-0.8, 0.6]], name=name)
    graph = net.finish(x)
    data = bounded(0)
    budget = 0.9 * worst_error(graph, quantized(graph, data).graph, data) ** 2
    for cheap in "abc":
        cycles = {name: 10 if name == cheap else 1000 for name in "abc"}
        result = quantized(graph, data, precision="mixed", budget=budget, layer_cycles=lambda _, c=cycles: c)
        assert result.promoted == (cheap,)


def test_a_budget_out_of_reach_is_an_error():
    with pytest.raises(UserError, match="misses the budget of 1e-14"):
        quantized(chain(0.1), precision="mixed", budget=1e-14)


def test_pins_hold_in_both_directions():
    graph = chain(0.5)
    assert wide_layers(quantized(graph, pinned={"sec*": "int16"}).graph) == ["second", "twins"]
    pinned = quantized(graph, precision="int16", pinned={"second": "int8"})
    assert wide_layers(pinned.graph) == ["first", "twins", "rough", "last"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pinned": {"secnod": "int16"}}, "nearest names are second"),
        ({"pinned": {"second": "fp16"}}, "choose int8 or int16"),
        ({"precision": "int4"}, "unknown precision"),
        ({"budget": 0.01}, "--precision mixed"),
        ({"precision": "mixed", "budget": 0.0}, "above zero"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        quantized(chain(0.5), **options)
