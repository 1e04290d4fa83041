"""Gives every map a type, scales and zero points that cover its wished range and keep every tie."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from qcompile.quantizer import rounding
from qcompile.quantizer.calibration import Statistics
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.int_graph import DType, Tensor
from qcompile.quantizer.layers import MOVES, Layer, layers_of
from qcompile.quantizer.ranges import Wishes
from qcompile.quantizer.shifts import INT16_MAX, Shifts, at_least, choose_shifts, octaves, weight_peaks
from qcompile.quantizer.ties import Ties, readers_of

_LEVELS = 255
_MANTISSAS = 32  # tried for each group of scales that are a power of two apart
_MOST_WIDENING = 4  # what a shared map may lose so that it can be added to a far larger sum
_MOST_HALVING = 16
_SMALLEST_SCALE = 2.0**-100


@dataclass(frozen=True)
class Widths:
    """What is 16 bits wide: families of maps, and layers' weights (by the layer's output)."""

    families: frozenset[int] = frozenset()
    weights: frozenset[str] = frozenset()

    def __or__(self, other: Widths) -> Widths:
        return Widths(self.families | other.families, self.weights | other.weights)


@dataclass(frozen=True)
class Scales:
    tensors: Mapping[str, Tensor]
    shifts: Mapping[str, Shifts]


class OperandTooFine(Exception):
    """A layer's operand is finer than its sum, and other readers need it to stay so."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer


def _dtypes(ties: Ties, wishes: Wishes, widths: Widths) -> dict[str, DType]:
    signed = {ties.family[name] for name, slots in ties.slots.items() if wishes.low[slots].min() < 0}
    dtypes: dict[str, DType] = {}
    for name, family in ties.family.items():
        if ties.pixels[ties.slots[name]].any():
            dtypes[name] = "uint8"
        else:
            dtypes[name] = "int16" if family in widths.families else "int8" if family in signed else "uint8"
    return dtypes


def _covering(low: np.ndarray, high: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The finest 8-bit scale that covers a range with `below` levels under zero."""
    none = 1e-9  # no levels on a side are enough only if the range has no such side
    return np.maximum(-low / np.maximum(below, none), high / np.maximum(_LEVELS - below, none))


def _levels_below_zero(ties: Ties, wishes: Wishes) -> np.ndarray:
    low, high = wishes.low, wishes.high
    below = np.rint(_LEVELS * -low / np.maximum(high - low, _SMALLEST_SCALE))
    below = np.clip(below, low < 0, _LEVELS - (high > 0))
    for group in np.flatnonzero(np.bincount(ties.zero) > 1):
        slots = np.flatnonzero(ties.zero == group)
        choices = np.arange(below[slots].min(), below[slots].max() + 1)
        noise = _covering(low[slots], high[slots], choices[:, None]) ** 2 @ wishes.importance[slots]
        bulk = _covering(wishes.bulk[0][slots], wishes.bulk[1][slots], choices[:, None])
        coarsening = np.maximum(1, (bulk / wishes.table_scale[slots]).max(axis=1))
        below[slots] = choices[(noise * coarsening**2).argmin()]
    return below.astype(np.int64)


def _on_octaves(least: np.ndarray, group: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Scales of at least `least`, a power of two apart within each group, with the least noise."""
    logs = np.log2(least)
    offsets = np.arange(_MANTISSAS) / _MANTISSAS
    noise = [np.bincount(group, importance * 4.0 ** (np.ceil(logs - x) + x)) for x in offsets]
    exponent = np.ceil(logs - offsets[np.argmin(noise, axis=0)][group]).astype(np.int64)
    mantissa = np.zeros(group.max(initial=0) + 1)
    np.maximum.at(mantissa, group, np.ldexp(least, -exponent))
    return np.ldexp(mantissa[group], exponent)


def _first_types(ties: Ties, wishes: Wishes, dtypes: Mapping[str, DType]) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's scale and zero point, before the layers have had their say."""
    lowest = np.zeros(ties.count, np.int64)
    for name, slots in ties.slots.items():
        lowest[slots] = np.iinfo(dtypes[name]).min
    wide = lowest < -INT16_MAX
    below = np.where(ties.centred | wide | ties.pixels, -lowest, _levels_below_zero(ties, wishes))
    least = np.where(wide, wishes.wide / INT16_MAX, _covering(wishes.low, wishes.high, below))
    for slots in ties.slots.values():  # only a channel of zeros from `Channels`, or a constant one, has none
        empty = least[slots] == 0
        least[slots[empty]] = least[slots[~empty]].min() if not empty.all() else 1 / _LEVELS
    scale = _on_octaves(np.maximum(least, _SMALLEST_SCALE), ties.octave, wishes.importance)
    # Halving keeps every tie. It spares a table that reads the slot, and may clip the range's far tail.
    bulk = np.where(wide, scale, _covering(*wishes.bulk, below))
    room = octaves(scale / np.maximum(bulk, scale / _MOST_HALVING))
    scale = np.ldexp(scale, -np.clip(-octaves(wishes.table_scale / scale), 0, np.maximum(room, 0)))
    return np.where(ties.pixels, 1.0, scale), below + lowest


class _Solver:
    """Walks the layers in order. A layer may widen its output, and its operand, which needs another walk."""

    def __init__(
        self, graph: FloatGraph, ties: Ties, statistics: Statistics, wishes: Wishes, widths: Widths
    ) -> None:
        self._graph, self._ties, self._statistics, self._widths = graph, ties, statistics, widths
        self._dtypes = _dtypes(ties, wishes, widths)
        self._scale, self._zero = _first_types(ties, wishes, self._dtypes)
        self._trim = wishes.trim
        self._widening = np.ones(ties.count)
        self._peaks = {layer.output: weight_peaks(layer) for layer in layers_of(graph)}
        moved = {node.output for node in graph.nodes if isinstance(node, MOVES)}
        made = [slot for name, slots in ties.slots.items() if name not in moved for slot in slots]
        self._untied = np.bincount(ties.octave[made], minlength=ties.count)[ties.octave] == 1
        self._readers = readers_of(graph)

    def _tensor(self, name: str) -> Tensor:
        slots = self._ties.slots[name]
        return Tensor(self._graph.maps[name], self._dtypes[name], self._scale[slots], self._zero[slots])

    def _choose(self, layer: Layer) -> Shifts:
        tensors = {name: self._tensor(name) for name in (*layer.inputs, layer.output)}
        total, wide = self._statistics.totals.get(layer.output), layer.output in self._widths.weights
        return choose_shifts(layer, tensors, total, self._peaks[layer.output], wide, self._trim)

    def _tune(self, layer: Layer) -> None:
        """Stretches a layer's free output scales, to where its weights round best."""
        slots = self._ties.slots[layer.output]
        free = self._untied[slots].all()
        if (
            free
            and (layer.depthwise or layer.learned)
            and layer.finish is None
            and layer.output not in self._widths.weights
        ):
            shifts = self._choose(replace(layer, learned=True))
            patches = self._statistics.patches.get(layer.output)
            stretch = rounding.best_stretch(layer, self._tensor(layer.inputs[0]), shifts, patches)
            self._scale[slots] = shifts.result * stretch

    def _widen_operand(self, layer: Layer, accumulator: np.ndarray) -> bool:
        slots = self._ties.slots[layer.inputs[1]]
        factor = at_least(self._scale[slots], accumulator) / self._scale[slots]
        if np.all(factor == 1):
            return False
        private = layer.inputs[1] in self._peaks and len(self._readers[layer.inputs[1]]) == 1
        if not private and (self._widening[slots] * factor).max() > _MOST_WIDENING:
            raise OperandTooFine(layer)
        self._widening[slots] *= factor
        np.maximum.at(self._scale, slots, self._scale[slots] * factor)
        return True

    def solve(self) -> Scales:
        shifts: dict[str, Shifts] = {}
        changed = True
        while changed:
            changed = False
            for layer in layers_of(self._graph):
                if layer.output not in shifts or not layer.learned:
                    self._tune(layer)
                slots = self._ties.slots[layer.output]
                chosen = self._choose(layer)
                while np.any(chosen.result > self._scale[slots]):
                    np.maximum.at(self._scale, slots, chosen.result)
                    chosen = self._choose(layer)
                    changed = True  # an earlier layer may share these slots
                shifts[layer.output] = chosen
                changed |= layer.adds and self._widen_operand(layer, chosen.accumulator)
        return Scales({name: self._tensor(name) for name in self._graph.maps}, shifts)


def choose_scales(
    graph: FloatGraph, ties: Ties, statistics: Statistics, wishes: Wishes, widths: Widths
) -> Scales:
    return _Solver(graph, ties, statistics, wishes, widths).solve()
