"""Fuses a float graph's nodes into layers, each of which becomes one integer convolution."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from qcompile.quantizer.float_graph import (
    Add,
    AveragePool,
    Clip,
    Conv,
    FloatGraph,
    LeakyRelu,
    Multiply,
    Pointwise,
    Resample,
)
from qcompile.quantizer.graph import Channels, DepthToSpace, MaxPool, Node, Window

MOVES = (MaxPool, Channels, DepthToSpace, Resample)  # their output is on their input's scale

# An average with one output pixel keeps one pixel lane busy. Past this size, columns are summed first.
_ONE_STEP_AVERAGE_PIXELS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer(Node):
    """`clamp(finish(conv(inputs[0]) + operand), low, high)`. A `Multiply` takes the operand instead."""

    conv: Conv
    learned: bool  # false for the identities and averages made here, whose weights must come out exact
    finish: LeakyRelu | Pointwise | Multiply | None = None
    low: float = -np.inf
    high: float = np.inf
    partial: bool = False  # the first of an average's two steps, whose result is kept at 16 bits

    @property
    def adds(self) -> bool:
        return len(self.inputs) == 2 and not isinstance(self.finish, Multiply)

    @property
    def clips(self) -> bool:
        return (self.low, self.high) != (-np.inf, np.inf)

    @property
    def depthwise(self) -> bool:
        return self.conv.weight.shape[1] == 1 and self.conv.groups == len(self.conv.weight)

    @property
    def copies(self) -> bool:
        """Whether the sum passes its input through to the output unchanged in size."""
        return not self.learned and self.conv.window.kernel == (1, 1) and self.finish is None


def layers_of(graph: FloatGraph) -> list[Layer]:
    return [node for node in graph.nodes if isinstance(node, Layer)]


def _average(graph: FloatGraph, name: str, source: str, output: str, window: Window) -> Layer:
    """A layer that takes the mean under `window`: with one tap, the identity."""
    channels = graph.maps[source][0]
    weight = np.full((channels, 1, *window.kernel), 1 / np.prod(window.kernel), np.float32)
    bias = np.zeros(channels, np.float32)
    conv = Conv(
        name=name, inputs=(source,), output=output, weight=weight, bias=bias, window=window, groups=channels
    )
    return Layer(name=name, inputs=(source,), output=output, conv=conv, learned=False)


def _absorb(layer: Layer, node: Node) -> Layer | None:
    """`layer` followed by `node` as one layer, if the overlay's order of steps allows it."""
    if isinstance(node, Clip):
        low, high = np.clip((layer.low, layer.high), node.low, node.high)
        return replace(layer, output=node.output, low=float(low), high=float(high))
    if layer.finish is not None or layer.clips:
        return None
    if isinstance(node, LeakyRelu | Pointwise):
        return replace(layer, output=node.output, finish=node)
    if isinstance(node, Add | Multiply) and len(layer.inputs) == 1:
        operand = node.inputs[node.inputs[0] == layer.output]
        finish = node if isinstance(node, Multiply) else None
        return replace(layer, inputs=(*layer.inputs, operand), output=node.output, finish=finish)
    return None


def _commutes(move: Node | None, node: Node) -> bool:
    """Whether the activation `node` may run before `move`, where it can fuse with a convolution."""
    if isinstance(move, MaxPool):
        return isinstance(node, Clip) or (isinstance(node, LeakyRelu) and node.slope.min() >= 0)
    return isinstance(move, DepthToSpace) and isinstance(node, Clip | LeakyRelu | Pointwise)


def _hoist_activations(graph: FloatGraph) -> FloatGraph:
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    nodes: dict[str, Node] = {}
    maps = dict(graph.maps)
    for node in graph.nodes:
        move = nodes.get(node.inputs[0])
        if move is None or readers[move.output] > 1 or not _commutes(move, node):
            nodes[node.output] = node
            continue
        maps[move.output] = maps[move.inputs[0]]
        early = replace(node, inputs=move.inputs, output=move.output)
        if isinstance(early, LeakyRelu):
            early = replace(early, slope=np.resize(early.slope, maps[move.output][0]))
        nodes[move.output] = early
        nodes[node.output] = replace(move, inputs=(move.output,), output=node.output)
    return replace(graph, nodes=tuple(nodes.values()), maps=maps)


def _unused_name(graph: FloatGraph, name: str) -> str:
    while name in graph.maps or name in graph.arrays:
        name += "_"
    return name


def _split_averages(graph: FloatGraph) -> FloatGraph:
    nodes: list[Node] = []
    maps = dict(graph.maps)
    for node in graph.nodes:
        if isinstance(node, AveragePool):
            channels, height, width = maps[node.inputs[0]]
            whole = node.window.kernel == (height, width) and not any(node.window.pads)
            if whole and min(height, width) > 1 and height * width > _ONE_STEP_AVERAGE_PIXELS:
                columns = _unused_name(graph, f"{node.output}.columns")
                maps[columns] = (channels, 1, width)
                nodes.append(
                    replace(node, name=f"{node.name}.columns", output=columns, window=Window((height, 1)))
                )
                node = replace(node, inputs=(columns,), window=Window((1, width)))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), maps=maps)


def pixel_maps(graph: FloatGraph) -> set[str]:
    """The maps that hold raw pixels: images, and what is only moved from them."""
    names = {entry.name for entry in graph.inputs if entry.pixels is not None}
    for node in graph.nodes:
        if isinstance(node, MOVES) and len(node.inputs) == 1 and node.inputs[0] in names:
            names.add(node.output)
    return names


def detach(
    graph: FloatGraph, reads: Collection[tuple[str, int]], low: float = -np.inf, high: float = np.inf
) -> FloatGraph:
    """Gives each read (a node's output, an input's position) a copy of the map, whose type is then free."""
    nodes: list[Node] = []
    maps = dict(graph.maps)
    for node in graph.nodes:
        inputs = list(node.inputs)
        for position, source in enumerate(node.inputs):
            if (node.output, position) in reads:
                inputs[position] = _unused_name(graph, f"{node.output}.input{position}")
                maps[inputs[position]] = maps[source]
                copy = _average(graph, f"{node.name}.rescale", source, inputs[position], Window())
                nodes.append(replace(copy, low=low, high=high))
        nodes.append(replace(node, inputs=tuple(inputs)))
    return replace(graph, nodes=tuple(nodes), maps=maps)


def _detach_pixels(graph: FloatGraph) -> FloatGraph:
    """Pixels have a fixed type, so they cannot be an operand or a part of a concatenation."""
    pixels = pixel_maps(graph)
    reads = {
        (node.output, position)
        for node in graph.nodes
        for position, name in enumerate(node.inputs)
        if name in pixels and len(node.inputs) > 1 and (position or isinstance(node, Channels))
    }
    return detach(graph, reads, 0, 255)


def fuse(graph: FloatGraph) -> FloatGraph:
    """The same function, with all its arithmetic in `Layer` nodes."""
    unsplit = graph.maps
    graph = _split_averages(_hoist_activations(graph))
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    nodes: dict[str, Node] = {}

    def fused_with_producer(node: Node) -> Layer | None:
        for name in node.inputs:
            layer = nodes.get(name)
            alone = readers[name] == 1 and graph.maps[name] == graph.maps[node.output]
            if isinstance(layer, Layer) and alone and (longer := _absorb(layer, node)):
                del nodes[name]  # it now runs where `node` did, after its operand is made
                return longer
        return None

    for node in graph.nodes:
        source, fused = node.inputs[0], None
        if isinstance(node, Conv):
            fused = Layer(name=node.name, inputs=node.inputs, output=node.output, conv=node, learned=True)
        elif isinstance(node, AveragePool):
            fused = _average(graph, node.name, source, node.output, node.window)
            fused = replace(fused, partial=node.output not in unsplit)
        elif isinstance(node, Add | Multiply | Clip | LeakyRelu | Pointwise):
            identity = _average(graph, node.name, source, source, Window())
            fused = fused_with_producer(node) or _absorb(identity, node)
        nodes[node.output] = fused or node

    used = {name for node in nodes.values() for name in (*node.inputs, node.output)}
    used |= {entry.name for entry in graph.inputs}
    maps = {name: shape for name, shape in graph.maps.items() if name in used}
    return _detach_pixels(replace(graph, nodes=tuple(nodes.values()), maps=maps))
