"""The range of values that each slot should hold: what calibration saw, and room for what it did not."""

from dataclasses import dataclass

import numpy as np

from qcompile.quantizer.calibration import Statistics
from qcompile.quantizer.float_graph import FloatGraph, Multiply, Pointwise
from qcompile.quantizer.graph import MaxPool, ToArray
from qcompile.quantizer.layers import MOVES, Layer, layers_of
from qcompile.quantizer.tables import tabulate
from qcompile.quantizer.ties import Ties, readers_of

_TINY = 1e-30


@dataclass(frozen=True)
class Headroom:
    """How far ranges reach past the calibration data."""

    margin: float  # every range is this much wider than was seen
    pull: float  # a channel that matters less than its map's others moves this share of the way to them
    floor: float  # and is left at least this share of their range


@dataclass(frozen=True)
class Wishes:
    """Per slot. Every range holds zero."""

    low: np.ndarray
    high: np.ndarray
    importance: np.ndarray  # noise at the outputs per unit of noise here


def _importance(graph: FloatGraph, ties: Ties, statistics: Statistics) -> np.ndarray:
    """Squared gains from the outputs backwards, as if all noise were independent."""
    importance = np.zeros(ties.count)
    for node in reversed(graph.nodes):
        source = node.inputs[0]
        if isinstance(node, ToArray):
            power = statistics.maps[source].power.mean()
            np.add.at(importance, ties.slots[source], 1 / max(power, _TINY))
        elif isinstance(node, Layer):
            result = statistics.maps[node.output]
            gain = importance[ties.slots[node.output]] * np.maximum(result.active / result.count, 0.05)
            if isinstance(node.finish, Multiply):
                np.add.at(importance, ties.slots[node.inputs[1]], gain * statistics.totals[node.output].power)
                gain = gain * statistics.maps[node.inputs[1]].power
            elif node.adds:
                np.add.at(importance, ties.slots[node.inputs[1]], gain)
            weight, groups = node.conv.weight, node.conv.groups
            grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
            squares = np.einsum("goit,goit->goi", grouped, grouped)
            back = np.einsum("go,goi->gi", gain.reshape(groups, -1), squares)
            np.add.at(importance, ties.slots[source], back.ravel())
    return np.maximum(importance, _TINY)


def _limits(layer: Layer, statistics: Statistics) -> tuple[float, float]:
    low, high = layer.low, layer.high
    if isinstance(layer.finish, Pointwise):  # a plateau of the function, or its minimum, has been seen
        seen, total = statistics.maps[layer.output], statistics.totals[layer.output]
        values = tabulate(layer, np.linspace(-4, 4, 4097) * total.size.max())
        low, high = min(values.min(), seen.low.min()), max(values.max(), seen.high.max())
    return min(low, 0), max(high, 0)


def _widened(
    low: np.ndarray, high: np.ndarray, importance: np.ndarray, headroom: Headroom
) -> tuple[np.ndarray, np.ndarray]:
    """One map's ranges. Widening a channel that matters little costs nothing, and guards against clipping.

    It also evens out the next layer's weights, which absorb the scales: this is channel equalization.
    """
    span = high - low
    alive = span > 0
    if not alive.any():
        return low, high + 1
    typical = np.sqrt(np.mean((span**2 * importance)[alive]))
    fair = np.minimum(typical / np.sqrt(importance), span.max())
    wider = np.maximum.reduce(
        [span, span ** (1 - headroom.pull) * fair**headroom.pull, headroom.floor * fair]
    )
    wider = np.where(alive, wider, fair) * headroom.margin
    # A channel that has hardly moved says little about its sign, so its new room is shared like the map's.
    trust = np.minimum(1, span / (headroom.floor * fair))
    below = trust * -low / np.maximum(span, _TINY) + (1 - trust) * -low.sum() / span.sum()
    room = wider - span
    return low - room * below, high + room * (1 - below)


def wish(graph: FloatGraph, ties: Ties, statistics: Statistics, headroom: Headroom) -> Wishes:
    low, high = np.zeros(ties.count), np.zeros(ties.count)
    readers = readers_of(graph)
    for name, slots in ties.slots.items():
        if not all(isinstance(reader, MaxPool) for reader in readers[name]):  # what a pool drops may clip
            np.minimum.at(low, slots, statistics.maps[name].low)
        np.maximum.at(high, slots, statistics.maps[name].high)

    importance = _importance(graph, ties, statistics)
    moved = {node.output for node in graph.nodes if isinstance(node, MOVES)}
    layers = {layer.output: layer for layer in layers_of(graph)}
    wished_low, wished_high = np.zeros(ties.count), np.zeros(ties.count)
    for name, slots in ties.slots.items():
        if name not in moved:
            limits = _limits(layers[name], statistics) if name in layers else (-np.inf, np.inf)
            wider = np.clip(_widened(low[slots], high[slots], importance[slots], headroom), *limits)
            np.minimum.at(wished_low, slots, wider[0])
            np.maximum.at(wished_high, slots, wider[1])

    for layer in layers.values():
        if layer.conv.pad_value is not None:
            slots = ties.slots[layer.inputs[0]]
            np.minimum.at(wished_low, slots, layer.conv.pad_value)
            np.maximum.at(wished_high, slots, layer.conv.pad_value)
    return Wishes(wished_low, wished_high, importance)
