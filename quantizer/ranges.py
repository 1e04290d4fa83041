"""The range of values that each slot should hold: what calibration saw, and room for what it did not."""

from dataclasses import dataclass

import numpy as np

from qcompile.quantizer.calibration import Statistics
from qcompile.quantizer.float_graph import FloatGraph, Multiply, Pointwise
from qcompile.quantizer.graph import MaxPool, ToArray
from qcompile.quantizer.int_graph import TABLE_SEGMENTS
from qcompile.quantizer.layers import MOVES, Layer, layers_of
from qcompile.quantizer.shifts import weight_peaks
from qcompile.quantizer.tables import interpolation_errors, tabulate
from qcompile.quantizer.ties import Ties, readers_of

_TINY = 1e-30
# A 16-bit map has bits to spare. A logit whose class calibration never saw needs the room of those it did.
_WIDE_MARGIN = 3
_WIDE_PULL = 8
_PULL = 0.75  # a channel that matters less than its map's others moves this share of the way to them
_FEW_FRAMES, _AMPLE_FRAMES = 16, 256
_DEAD_FLOOR = 1.5  # a channel that stays at zero makes no noise, whatever its range
_BULK_SHARE, _BULK_DEVIATIONS = 0.35, 12  # a trimmed range keeps this much of its size and of its RMS


@dataclass(frozen=True)
class Headroom:
    """How far ranges reach past the calibration data."""

    margin: float  # every range is this much wider than was seen
    floor: float  # a channel is left at least this share of the range that would make it as noisy as others
    trim: bool = False  # whether noisy channels give up their far tails, and outlying filters their peaks

    @staticmethod
    def after(frames: int) -> Headroom:
        """The fewer frames calibration saw, the more often and the further new ones pass its ranges."""
        doubt = float(np.clip(_FEW_FRAMES / frames - _FEW_FRAMES / _AMPLE_FRAMES, 0, 1))
        return Headroom(margin=1 + 0.4 * doubt, floor=0.25 + 0.5 * doubt)


@dataclass(frozen=True)
class Wishes:
    """Per slot. Every range holds zero."""

    low: np.ndarray
    high: np.ndarray
    wide: np.ndarray  # how far it reaches either way if it has 16 bits
    bulk: tuple[np.ndarray, np.ndarray]  # the least that the range may shrink to
    table_scale: np.ndarray  # any coarser, and the slot's weights coarsen the table that follows them
    importance: np.ndarray  # noise at the outputs per unit of noise here
    trim: bool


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
    low: np.ndarray, high: np.ndarray, reach: np.ndarray, importance: np.ndarray, headroom: Headroom
) -> tuple[np.ndarray, np.ndarray]:
    """One map's ranges. Widening a channel that matters little costs nothing, and guards against clipping.

    It also evens out the next layer's weights, which absorb the scales: this is channel equalization. A
    channel that makes more than its share of noise is trimmed, as far as its `reach`.
    """
    span = high - low
    alive = span > 0
    if not alive.any():
        return low, high + 1
    typical = np.sqrt(np.mean((span**2 * importance)[alive]))
    fair = np.minimum(typical / np.sqrt(importance), span.max())
    share = fair / np.maximum(span, _TINY)
    limit = np.maximum(reach, np.maximum(-low, high) * share**2)
    low, high = np.maximum(low, -limit), np.minimum(high, limit)
    growth = headroom.margin * np.maximum(1, share) ** _PULL
    # A channel that has hardly moved, or only one way, may yet do as the rest of its map does.
    floor = np.where(alive, headroom.floor, _DEAD_FLOOR) * fair / span.sum()
    return np.minimum(low * growth, floor * low.sum()), np.maximum(high * growth, floor * high.sum())


def _table_scales(graph: FloatGraph, ties: Ties, statistics: Statistics) -> np.ndarray:
    """A sum cannot shift left, so a table's segment is at least any weight times its input's scale."""
    scales = np.full(ties.count, 1 / _TINY)
    for layer in layers_of(graph):
        if isinstance(layer.finish, Pointwise):
            total, result = statistics.totals[layer.output], statistics.maps[layer.output]
            low, high = total.low.min(), max(total.high.max(), total.low.min() + _TINY)
            segments = (high - low) / TABLE_SEGMENTS * np.geomspace(1, 16, 9)
            # Errors gather where the function bends, which is within a typical channel's spread.
            noise = interpolation_errors(layer, low, high, segments) / np.median(
                total.high - total.low + _TINY
            )
            harmless = noise < np.median((result.high - result.low) / 255) ** 2 / 12
            peaks = weight_peaks(layer).reshape(layer.conv.groups, -1, layer.conv.weight.shape[1]).max(axis=1)
            allowed = segments[harmless].max(initial=segments[0]) / np.maximum(peaks.ravel(), _TINY)
            np.minimum.at(scales, ties.slots[layer.inputs[0]], allowed)
    return scales


def wish(graph: FloatGraph, ties: Ties, statistics: Statistics, headroom: Headroom) -> Wishes:
    low, high, rms = np.zeros((3, ties.count))
    readers = readers_of(graph)
    for name, slots in ties.slots.items():
        if not all(isinstance(reader, MaxPool) for reader in readers[name]):  # what a pool drops may clip
            np.minimum.at(low, slots, statistics.maps[name].low)
        np.maximum.at(high, slots, statistics.maps[name].high)
        np.maximum.at(rms, slots, np.sqrt(statistics.maps[name].power))

    size = np.maximum(-low, high)
    reach = np.where(
        headroom.trim & (size > 0), np.maximum(_BULK_SHARE * size, _BULK_DEVIATIONS * rms), np.inf
    )
    importance = _importance(graph, ties, statistics)
    moved = {node.output for node in graph.nodes if isinstance(node, MOVES)}
    layers = {layer.output: layer for layer in layers_of(graph)}
    wished_low, wished_high, wide = np.zeros((3, ties.count))
    for name, slots in ties.slots.items():
        if name not in moved:
            limits = _limits(layers[name], statistics) if name in layers else (-np.inf, np.inf)
            wider = np.clip(
                _widened(low[slots], high[slots], reach[slots], importance[slots], headroom), *limits
            )
            np.minimum.at(wished_low, slots, wider[0])
            np.maximum.at(wished_high, slots, wider[1])
            size = np.abs(wider).max(axis=0)
            size = _WIDE_MARGIN * np.minimum(_WIDE_PULL * size, size.max())
            np.maximum.at(wide, slots, np.minimum(size, np.abs(limits).max()))

    bulk = (
        np.maximum(np.minimum(low, wished_low / _BULK_DEVIATIONS), -reach),
        np.minimum(np.maximum(high, wished_high / _BULK_DEVIATIONS), reach),
    )
    for layer in layers.values():
        if layer.conv.pad_value is not None:
            slots = ties.slots[layer.inputs[0]]
            for lows, highs in ((wished_low, wished_high), bulk):
                np.minimum.at(lows, slots, layer.conv.pad_value)
                np.maximum.at(highs, slots, layer.conv.pad_value)
    wide = np.maximum.reduce([wide, -wished_low, wished_high])
    return Wishes(
        wished_low, wished_high, wide, bulk, _table_scales(graph, ties, statistics), importance, headroom.trim
    )
