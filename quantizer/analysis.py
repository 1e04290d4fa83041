"""Where the error comes from: each layer of the integer graph beside the same layer in float."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qcompile.quantizer import layer_run
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import MaxPool, Node
from qcompile.quantizer.int_graph import Conv, IntGraph, Tensor
from qcompile.quantizer.layers import fuse
from qcompile.quantizer.metrics import decibels
from qcompile.quantizer.reference import Reference, dequantize, quantize_map
from qcompile.quantizer.ties import readers_of
from qcompile.quantizer.workers import in_parallel


@dataclass(frozen=True)
class LayerAnalysis:
    name: str
    output: str
    input_type: str
    weight_type: str
    output_type: str
    alone_db: float  # signal to noise when the layer is given FP32's inputs, rounded to their types
    cumulative_db: float  # signal to noise after all the layers before it
    seen: tuple[float, float]  # FP32's smallest and largest value
    held: tuple[float, float]  # the smallest and largest that the integers can stand for, over all channels
    shifts: tuple[int, int]  # the smallest and largest right shift
    saturated: float  # the share of FP32's values that lie outside their channel's range


def without_video(graph: IntGraph) -> IntGraph:
    """The graph that takes pixels at the model's size, as the float graph does."""
    return replace(graph, inputs=tuple(replace(entry, video=None) for entry in graph.inputs))


def _ends(tensor: Tensor, beyond: float = 0) -> tuple[np.ndarray, np.ndarray]:
    limits = np.iinfo(tensor.dtype)
    low, high = (
        (end - tensor.zero_point) * tensor.scale for end in (limits.min - beyond, limits.max + beyond)
    )
    return low.astype(np.float32), high.astype(np.float32)


def _energy(values: np.ndarray) -> float:
    return float(np.einsum("i,i", values.ravel(), values.ravel()))


def _side_by_side(
    fused: FloatGraph, reference: Reference, batch: Mapping[str, np.ndarray]
) -> Iterator[tuple[Node, dict[str, np.ndarray], dict[str, np.ndarray]]]:
    """Each integer node, once it has run, with the float maps and the integer values that are alive."""
    graph = reference.graph
    start = layer_run.start(fused, batch)
    steps = layer_run.steps(fused, start)
    real = {name: layer_run.channels_last(x) for name, x in start.items() if name in graph.maps}
    integer = reference.start(batch)
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        integer[node.output] = reference.run_node(node, integer)
        if node.output in fused.maps:
            real[node.output] = layer_run.channels_last(next(steps).output)
        elif node.output in fused.arrays:
            next(steps)
        else:  # a copy on another scale, which the quantizer added
            real[node.output] = real[node.inputs[0]]
        yield node, real, integer
        for name in node.inputs:
            if last_reader[name] is node:
                real.pop(name, None)
                integer.pop(name, None)


def analyze(source: FloatGraph, graph: IntGraph, inputs: Mapping[str, np.ndarray]) -> list[LayerAnalysis]:
    """One row for each convolution of `graph`. Images are pixels at the model's size, even for video."""
    fused, reference = fuse(source), Reference(without_video(graph))
    readers, frames = readers_of(fused), layer_run.batch_frames(fused)

    def measure(first: int) -> dict[str, tuple[float, ...]]:
        batch = {name: value[first : first + frames] for name, value in inputs.items()}
        rows = {}
        for node, real, integer in _side_by_side(fused, reference, batch):
            if isinstance(node, Conv):
                tensor, exact = graph.maps[node.output], real[node.output]
                if all(isinstance(reader, MaxPool) for reader in readers[node.output]):
                    exact = np.maximum(exact, _ends(tensor)[0])  # what a pool drops is clipped on purpose
                alone = reference.run_node(
                    node, {x: quantize_map(real[x], graph.maps[x]) for x in node.inputs}
                )
                noise = (_energy(dequantize(x, tensor) - exact) for x in (alone, integer[node.output]))
                low, high = _ends(tensor, 0.5)
                outside = (np.count_nonzero(exact < low) + np.count_nonzero(exact > high)) / exact[0].size
                rows[node.output] = (_energy(exact), *noise, outside, exact.min(), exact.max())
        return rows

    count = len(next(iter(inputs.values())))
    measured = defaultdict(list)
    for rows in in_parallel(measure, range(0, count, frames)):
        for name, row in rows.items():
            measured[name].append(row)

    def summary(node: Conv) -> LayerAnalysis:
        signal, alone, cumulative, outside, lows, highs = np.array(measured[node.output], np.float64).T
        tensor = graph.maps[node.output]
        low, high = _ends(tensor)
        return LayerAnalysis(
            name=node.name,
            output=node.output,
            input_type=graph.maps[node.inputs[0]].dtype,
            weight_type=node.weight.dtype.name,
            output_type=tensor.dtype,
            alone_db=decibels(signal.sum(), alone.sum()),
            cumulative_db=decibels(signal.sum(), cumulative.sum()),
            seen=(float(lows.min()), float(highs.max())),
            held=(float(low.min()), float(high.max())),
            shifts=(int(node.shift.min()), int(node.shift.max())),
            saturated=float(outside.sum() / count),
        )

    return [summary(node) for node in graph.nodes if isinstance(node, Conv)]
