"""Which channels must share a type, a scale or a zero point, because of what the overlay can compute.

A *slot* is one scale and zero point. Each channel of each map has one; a channel that is only moved keeps
its slot.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from qcompile.quantizer.float_graph import FloatGraph, Multiply, Pointwise
from qcompile.quantizer.graph import Channels, DepthToSpace, Node
from qcompile.quantizer.layers import MOVES, layers_of, pixel_maps

Link = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Ties:
    slots: Mapping[str, np.ndarray]  # for each map, its channels' slots
    family: Mapping[str, int]  # maps joined by moves, which have one dtype
    octave: np.ndarray  # per slot, a group whose scales are a power of two apart
    zero: np.ndarray  # per slot, a group with one zero point
    centred: np.ndarray  # per slot, whether its zero point must be 0
    pixels: np.ndarray  # per slot, whether it holds raw pixels: scale 1, zero point 0

    @property
    def count(self) -> int:
        return len(self.octave)


def _groups(count: int, links: Sequence[Link]) -> np.ndarray:
    """Numbers the sets of items that `links` join."""
    first, second = (np.concatenate([np.zeros(0, int), *(link[end] for link in links)]) for end in (0, 1))
    edges = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(edges, directed=False)[1]


def _all_of(items: np.ndarray) -> Link:
    return items[1:], items[:-1]


def _moved(node: Node, channels: Mapping[str, np.ndarray]) -> Link:
    source = np.concatenate([channels[name] for name in node.inputs])
    result = channels[node.output]
    if isinstance(node, Channels):
        return source[node.index[node.index >= 0]], result[node.index >= 0]
    return source, np.resize(result, len(source)) if isinstance(node, DepthToSpace) else result


def _slots(graph: FloatGraph) -> dict[str, np.ndarray]:
    starts = np.cumsum([0, *(shape[0] for shape in graph.maps.values())])
    channels = {name: np.arange(starts[i], starts[i + 1]) for i, name in enumerate(graph.maps)}
    links = [_moved(node, channels) for node in graph.nodes if isinstance(node, MOVES)]
    for layer in layers_of(graph):
        if any(layer.conv.window.pads) and np.any(layer.conv.pad_value):
            links.append(_all_of(channels[layer.inputs[0]]))  # one integer must mean one value
    slot = _groups(starts[-1], links)
    return {name: slot[numbers] for name, numbers in channels.items()}


def find_ties(graph: FloatGraph) -> Ties:
    slots = _slots(graph)
    count = max((int(numbers.max()) + 1 for numbers in slots.values()), default=0)
    octaves, zeros = [], []
    centred, pixels = np.zeros(count, bool), np.zeros(count, bool)
    for name in pixel_maps(graph):
        pixels[slots[name]] = True

    for layer in layers_of(graph):
        source, operand, result = slots[layer.inputs[0]], slots[layer.inputs[-1]], slots[layer.output]
        if any(layer.conv.window.pads):
            zeros.append(_all_of(source))
        if isinstance(layer.finish, Pointwise):  # one table serves every channel
            octaves += [_all_of(result), _all_of(operand)] if layer.adds else [_all_of(result)]
        elif isinstance(layer.finish, Multiply):
            centred[operand] = True
        elif layer.adds:
            octaves.append((operand, result))
        if layer.copies and not pixels[source].any():
            octaves.append((source, result))

    numbers = {name: np.array([i]) for i, name in enumerate(graph.maps)}
    moves = [
        (numbers[name], numbers[node.output])
        for node in graph.nodes
        if isinstance(node, MOVES)
        for name in node.inputs
    ]
    family = dict(zip(graph.maps, _groups(len(numbers), moves).tolist(), strict=True))
    zero = _groups(count, zeros)
    return Ties(slots, family, _groups(count, octaves), zero, np.isin(zero, zero[centred]), pixels)


def readers_of(graph: FloatGraph) -> Mapping[str, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    return readers
