"""The random cases that CI and the campaign share. A seed and a target make the same case in both."""

from qcompile.sim.rtl import BenchOptions, Hostility
from tests.differential.agreement import Case
from tests.draw import Draw
from tests.graphs import random_graph, random_inputs


def random_case(seed, target, *, rtl=False, onnx=False, large_chance=0.2):
    """Some graphs are large enough that a small target must stream them in stripes, or spill them."""
    draw = Draw(seed)
    size = {"side": 64, "budget_macs": 4_000_000} if draw.chance(large_chance) else {}
    graph = random_graph(seed, video=target.video and not onnx, **size)
    batch = draw.pick(1, 1, 1, 2, 3, 4)
    inputs = random_inputs(graph, frames=draw.pick(batch, batch, batch + 1), seed=seed)
    options = BenchOptions(seed=seed, hostility=Hostility() if draw.chance(0.5) else None)
    return Case(graph, inputs, target, batch, options if rtl else None, onnx)
