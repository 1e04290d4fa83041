"""The random cases that CI and the campaign share. A seed and a target make the same case in both."""

from qcompile.quantizer.graph import Host
from qcompile.sim.rtl import BenchOptions, Hostility
from tests.differential.agreement import Case
from tests.differential.networks import quantized
from tests.differential.random_networks import random_net
from tests.draw import Draw
from tests.graphs import random_graph, random_inputs

LEAST_DB = {"int8": 20, "int16": 40}  # a layer that is wrong, and not merely rounded, gives under 15


def random_case(seed, target, *, rtl=False, onnx=False, large_chance=0.2):
    """Some graphs are large enough that a small target must stream them in stripes, or spill them."""
    draw = Draw(seed)
    size = {"side": 64, "budget_macs": 4_000_000} if draw.chance(large_chance) else {}
    graph = random_graph(seed, video=target.video and not onnx, **size)
    batch = draw.pick(1, 1, 1, 2, 3, 4)
    inputs = random_inputs(graph, frames=draw.pick(batch, batch, batch + 1), seed=seed)
    options = BenchOptions(seed=seed, hostility=Hostility() if draw.chance(0.5) else None)
    return Case(graph, inputs, target, batch, options if rtl else None, onnx)


def float_case(seed, target, *, rtl=False):
    """A quantized random network, its precision, and the ratio of its FP32 output to its error."""
    net, output, image = random_net(seed)
    precision = "int16" if seed % 3 == 0 else "int8"
    found = quantized(net, output, image=image, precision=precision)
    exact = not any(isinstance(node, Host) for node in found.graph.nodes)  # ARM operators have a tolerance
    case = Case(found.graph, found.inputs, target, rtl=BenchOptions(seed=seed) if rtl else None, onnx=exact)
    return case, precision, found.signal_to_noise_db
