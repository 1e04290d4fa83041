"""What a compiled model should cost, by the cycle model, and the roofline that bounds it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qcompile.compiler.costs import Machine
from qcompile.compiler.isa import ROW_BYTES, Region, Weights
from qcompile.compiler.layers import BLOCK
from qcompile.compiler.operations import Operation
from qcompile.compiler.packing import digit_count, is_depthwise, is_uniform
from qcompile.compiler.program import Placement
from qcompile.compiler.timeline import Timeline, ddr_bytes
from qcompile.quantizer.int_graph import Conv, IntGraph


@dataclass(frozen=True)
class LayerEstimate:
    """One layer's share of one frame. A fused pool is counted with its convolution."""

    name: str
    cycles: float
    macs: int
    ddr_bytes: float
    roofline_cycles: float
    utilization: float


@dataclass(frozen=True)
class Estimate:
    """The overlay's work, without the ARM's. All but `cycles` and `latency_ms` are for one frame.

    The roofline is the larger of two bounds: the model's products at the array's peak rate, and the bytes
    that must cross the bus (weights once a batch, inputs, outputs) at the board's DDR rate. The peak is
    `lanes * 256` a cycle, a sixteenth of that for depthwise layers, and half for each 16-bit factor.
    """

    cycles: int  # for a batch
    batch: int
    clock_mhz: int
    peak_macs_per_cycle: int
    ddr_bytes_per_cycle: float
    macs: int
    ddr_bytes_per_frame: float
    roofline_cycles: float
    layers: tuple[LayerEstimate, ...]

    @property
    def cycles_per_frame(self) -> float:
        return self.cycles / self.batch

    @property
    def fps(self) -> float:
        return self.clock_mhz * 1e6 / max(self.cycles_per_frame, 1)

    @property
    def latency_ms(self) -> float:
        return self.cycles / (self.clock_mhz * 1e3)

    @property
    def utilization(self) -> float:
        return self.macs / (self.peak_macs_per_cycle * max(self.cycles_per_frame, 1))


def estimate(
    graph: IntGraph,
    segments: Sequence[Sequence[Operation]],
    timelines: Sequence[Timeline],
    placements: Mapping[str, Placement],
    machine: Machine,
    batch: int,
) -> Estimate:
    cycles = sum((timeline.layer_cycles for timeline in timelines), Counter())
    traffic = _traffic(segments)
    macs: Counter[str] = Counter()
    compute: Counter[str] = Counter()
    weight_bytes: Counter[str] = Counter()
    for node in graph.nodes:
        if isinstance(node, Conv):
            count, array_macs, size_bytes = _least_work(node, graph)
            macs[node.name] += count
            compute[node.name] += array_macs
            weight_bytes[node.name] += size_bytes

    peak, rate = machine.target.macs_per_cycle, machine.ddr_rate
    layers = tuple(
        LayerEstimate(
            name,
            cycles[name] / batch,
            macs[name],
            traffic[name] / batch,
            max(compute[name] / peak, weight_bytes[name] / batch / rate),
            macs[name] * batch / (peak * cycles[name]),
        )
        for name in cycles
    )
    edge_bytes = sum(each.frame_bytes for each in placements.values() if each.region != Region.SCRATCH)
    return Estimate(
        cycles=sum(timeline.cycles for timeline in timelines),
        batch=batch,
        clock_mhz=machine.target.clock_mhz,
        peak_macs_per_cycle=peak,
        ddr_bytes_per_cycle=rate,
        macs=macs.total(),
        ddr_bytes_per_frame=traffic.total() / batch,
        roofline_cycles=max(compute.total() / peak, (weight_bytes.total() / batch + edge_bytes) / rate),
        layers=layers,
    )


def _least_work(node: Conv, graph: IntGraph) -> tuple[int, int, int]:
    """Its products, how many the array could do in the time that they need, and the bytes of its weights."""
    channels, height, width = graph.maps[node.output].shape
    macs, digits = node.weight.size * height * width, digit_count(node.weight)
    passes = digits * (2 if graph.maps[node.inputs[0]].dtype == "int16" else 1)
    if not is_depthwise(node) or channels == 1:
        return macs, macs * passes, node.weight.size * digits
    return macs, macs * passes * BLOCK, (channels if is_uniform(node.weight) else node.weight.size) * digits


def _traffic(segments: Sequence[Sequence[Operation]]) -> Counter[str]:
    """One `Weights` can serve many layers, so its rows are charged to the `Conv` that first reads them."""
    traffic: Counter[str] = Counter()
    for operation in (operation for segment in segments for operation in segment):
        instruction = operation.instruction
        traffic[operation.layer] += (
            instruction.BYTES if isinstance(instruction, Weights) else ddr_bytes(instruction)
        )
        if operation.weights and operation.fetches_weights:
            traffic[operation.layer] += operation.weights.rows * ROW_BYTES
    return traffic
