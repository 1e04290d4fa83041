"""The scales inside one layer, from those of its maps. Each step between two of them is a right shift."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qcompile.quantizer import tables
from qcompile.quantizer.calibration import Range
from qcompile.quantizer.float_graph import LeakyRelu, Multiply, Pointwise
from qcompile.quantizer.int_graph import (
    MAX_OPERAND_SHIFT,
    MAX_POST_SHIFT,
    MAX_SHIFT,
    SLOPE_FRACTION_BITS,
    SUM_BITS,
    Tensor,
)
from qcompile.quantizer.layers import Layer

WEIGHT_LIMITS = {"int8": 127, "int16": 127 * 256 + 127}
INT16_MAX = 32767

_TOTAL_MARGIN = 1.5  # room for a finish's 16-bit input to pass what calibration saw
_TABLE_STRETCHES = np.geomspace(1, 1.5, 16)  # one of them may put knots on the function's corners
_CROWD = 32  # filters, among which one can be called an outlier
_USEFUL_SHIFT = 15  # finer weights change no 8-bit result, and sums this small are exact in float32
_EXACT_STEPS = 0.02  # made-up weights count as exact if rounding them moves no result by more than this
_SLACK = 1e-6  # in octaves: scales that were made a power of two apart still are after float32 rounding


@dataclass(frozen=True)
class Shifts:
    """Per output channel. `result` is the output's scale, which is wider than asked where it had to be."""

    weight_type: str
    accumulator: np.ndarray  # the scale of the sum
    shift: np.ndarray  # from there to the output, or to the input `v` of the finish
    result: np.ndarray
    centre: float = 0.0  # what `v = 0` stands for

    @property
    def step(self) -> np.ndarray:
        return np.ldexp(self.accumulator, self.shift)


def octaves(ratio: np.ndarray) -> np.ndarray:
    """How many times `ratio` can be halved and stay at least one."""
    return np.floor(np.log2(ratio) + _SLACK).astype(np.int64)


def at_least(scale: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """`scale`, doubled until it reaches `least`."""
    return np.ldexp(scale, np.maximum(0, -octaves(scale / least)))


def reach(tensor: Tensor) -> np.ndarray:
    """The most steps that a value can lie from its zero point."""
    limits = np.iinfo(tensor.dtype)
    return np.maximum(limits.max - tensor.zero_point, tensor.zero_point - limits.min)


def per_filter(layer: Layer, values: np.ndarray) -> np.ndarray:
    """One value per input channel, as (output channels or 1, input channels of a group)."""
    groups = layer.conv.groups
    grouped = values.reshape(groups, -1)
    return grouped if groups == 1 else np.repeat(grouped, len(layer.conv.weight) // groups, axis=0)


def weight_peaks(layer: Layer) -> np.ndarray:
    """The largest weight from each input channel to each output channel."""
    weight = layer.conv.weight.reshape(*layer.conv.weight.shape[:2], -1)
    peaks = np.abs(weight[..., 0])
    for tap in range(1, weight.shape[2]):
        np.maximum(peaks, np.abs(weight[..., tap]), out=peaks)
    return peaks


def _finest_sum(
    layer: Layer, tensors: Mapping[str, Tensor], peak: np.ndarray, weight_type: str
) -> np.ndarray:
    """The finest scale at which the weights fit their type and no input can overflow the sum."""
    source, operand, result = tensors[layer.inputs[0]], tensors[layer.inputs[-1]], tensors[layer.output]
    narrow = weight_type == "int8" and all(tensors[name].dtype != "int16" for name in layer.inputs)
    products = peak * layer.conv.weight[0].size * reach(source).max()
    largest = 2 * products + np.abs(layer.conv.bias) + reach(result) * result.scale
    finest = peak / WEIGHT_LIMITS[weight_type]
    if layer.adds:
        largest = largest + 2 * reach(operand) * operand.scale
        finest = np.maximum(finest, np.ldexp(operand.scale, -MAX_OPERAND_SHIFT))
    return np.maximum(finest, np.ldexp(largest, 2 - (32 if narrow else SUM_BITS)))


def _table_input(
    layer: Layer, tensors: Mapping[str, Tensor], total: Range, finest: np.ndarray
) -> tuple[np.ndarray, float]:
    """The step and centre of the table's input. Zero, where functions often have a corner, is a knot."""
    low, high = min(total.low.min(), 0), max(total.high.max(), 0)
    room = (_TOTAL_MARGIN - 1) * (high - low) / 2
    low, high = tables.busy_part(layer, low - room, high + room, tensors[layer.output].scale.min() / 4)
    steps = max((high - low) / (2 * (INT16_MAX - tables.SEGMENT_STEPS)), finest.max()) * _TABLE_STRETCHES
    errors = tables.interpolation_errors(layer, low, high, steps * tables.SEGMENT_STEPS)
    step = np.full(len(finest), steps[errors.argmin()])
    if layer.adds:
        operand = tensors[layer.inputs[1]].scale[0]
        step = np.ldexp(operand, -octaves(operand / step))
    segment = step[0] * tables.SEGMENT_STEPS
    return step, float(np.rint((low + high) / 2 / segment) * segment)


def product_unit(layer: Layer, tensors: Mapping[str, Tensor]) -> np.ndarray | float:
    """What one step of a slope's or a product's multiplier stands for."""
    return tensors[layer.inputs[1]].scale if isinstance(layer.finish, Multiply) else 2.0**-SLOPE_FRACTION_BITS


def _shifts(
    layer: Layer, tensors: Mapping[str, Tensor], total: Range | None, peak: np.ndarray, weight_type: str
) -> Shifts:
    output = tensors[layer.output]
    finest = _finest_sum(layer, tensors, peak, weight_type)
    centre, most = 0.0, MAX_SHIFT
    if total is None:
        step = result = at_least(output.scale, finest)
        if weight_type == "int8" and "int16" not in (output.dtype, tensors[layer.inputs[0]].dtype):
            most = _USEFUL_SHIFT
    elif isinstance(layer.finish, Pointwise):
        step, centre = _table_input(layer, tensors, total, finest)
        coarsest_knot = 4 * (reach(output) * output.scale).max() / INT16_MAX
        result = at_least(output.scale, coarsest_knot / tables.SEGMENT_STEPS)
    else:
        assert isinstance(layer.finish, LeakyRelu | Multiply)
        size = np.maximum(total.size, total.size.max() / 16)
        least = np.maximum(_TOTAL_MARGIN * size / INT16_MAX, finest)
        if isinstance(layer.finish, LeakyRelu):
            least = np.maximum(least, reach(output) * output.scale / (INT16_MAX + 1))
        unit = product_unit(layer, tensors)
        result = at_least(output.scale, least * unit)
        step = np.ldexp(result / unit, -np.minimum(octaves(result / unit / least), MAX_POST_SHIFT))

    possible = np.minimum(octaves(step / finest), MAX_SHIFT)
    needed = octaves(step / tensors[layer.inputs[1]].scale) if layer.adds else 0
    shift = np.minimum(possible, np.maximum(most, needed))
    return Shifts(weight_type, np.ldexp(step, -shift), shift, result, centre)


def choose_shifts(
    layer: Layer,
    tensors: Mapping[str, Tensor],
    total: Range | None,
    peaks: np.ndarray,
    wide: bool,
    trim: bool,
) -> Shifts:
    """`peaks` are the layer's `weight_peaks`, and `wide` asks for 16-bit weights.

    With `trim`, one filter that would coarsen the table for all the others has its largest weights clipped.
    """
    source = tensors[layer.inputs[0]]
    peak = (peaks * per_filter(layer, source.scale)).max(axis=1)
    if trim and not wide and layer.learned and isinstance(layer.finish, Pointwise) and len(peak) >= _CROWD:
        second, first = np.sort(peak)[-2:]
        peak = np.minimum(peak, first / 2) if first > 2 * second else peak
    shifts = _shifts(layer, tensors, total, peak, "int16" if wide and layer.learned else "int8")
    if layer.learned:
        return shifts
    weight = peak / shifts.accumulator
    gain_error = np.abs(weight - np.rint(weight)) * layer.conv.weight[0].size * reach(source)
    exact = np.all(np.ldexp(gain_error, -shifts.shift) <= _EXACT_STEPS)
    return shifts if exact else _shifts(layer, tensors, total, peak, "int16")
