"""The integer graph: exactly what the chip computes, and all that the compiler sees of a model.

`shift_round(v, n)` below is `v / 2**n` rounded half to even. Scales and zero points take no part in the
arithmetic between `ToMap` and `ToArray`: they say what the integers mean. A map that a node of `graph.py`
moves keeps its type.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from qcompile.quantizer.graph import Input, MapShape, Node, Window

DType = Literal["uint8", "int8", "int16"]

SUM_BITS = 48  # bias, operand and products together; a layer with only 8-bit values stays within 32
MAX_SHIFT = 47
MAX_OPERAND_SHIFT = 31
MAX_POST_SHIFT = 31
TABLE_FRACTION_BITS = 7
TABLE_SEGMENTS = 1 << (16 - TABLE_FRACTION_BITS)
SLOPE_FRACTION_BITS = 12


@dataclass(frozen=True, eq=False)
class Tensor:
    """A map of integers `q` that stand for `(q - zero_point[c]) * scale[c]`."""

    shape: MapShape
    dtype: DType
    scale: np.ndarray  # float64 (channels,)
    zero_point: np.ndarray  # int64 (channels,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Finish:
    """A second step on a convolution's 16-bit result `v`. Each kind defines a product `p`, and gives

    `saturate_int16(shift_round(p, shift[c]) + offset[c])`.
    """

    shift: np.ndarray  # (out,), 0..MAX_POST_SHIFT
    offset: np.ndarray  # (out,), -128..127


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Finish):
    """With `i, f = divmod(v + 32768, 128)`: `p = knots[i] * 128 + (knots[i + 1] - knots[i]) * f`."""

    knots: np.ndarray  # int16 (TABLE_SEGMENTS + 1,); the difference of two neighbours also fits int16


@dataclass(frozen=True, eq=False, kw_only=True)
class Slope(Finish):
    """`p = v * slope[c]` where `v` is negative, otherwise `v << SLOPE_FRACTION_BITS`."""

    slope: np.ndarray  # int16 (out,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Finish):
    """`p = v * operand`. The operand is then not added to the sum."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Node):
    """All arithmetic but `Resample`. Averages, sums and lone activations are depthwise convolutions.

        total = convolve(inputs[0] padded with pad_value, weight) + bias[c] + (operand << operand_shift[c])
        v = saturate_int16(shift_round(total, shift[c]))
        output = clamp(finish(v), low[c], high[c])

    The operand is `inputs[1]`, if there is one. It has the output's shape, or a height or width of 1.

    An int8 weight lies in -127..127. An int16 weight is `256 * high + low` with both digits in that range,
    so it is at most 32639 in size and its low byte is never 0x80.
    """

    weight: np.ndarray  # int8 or int16 (out, in / groups, kernel height, kernel width)
    bias: np.ndarray  # int64 (out,)
    window: Window
    groups: int
    pad_value: np.ndarray  # (in,); where there is padding, all equal unless inputs[0] is an image input
    shift: np.ndarray  # (out,), 0..MAX_SHIFT
    low: np.ndarray  # (out,), within the output's type
    high: np.ndarray  # (out,), at least `low`
    operand_shift: np.ndarray | None = None  # (out,), 0..MAX_OPERAND_SHIFT; set when the operand is added
    finish: Finish | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Resample(Node):
    """Along rows (axis 0) or columns (axis 1), with every tap inside the input:

    `out[i] = saturate(shift_round(sum(weight[i, t] * (in[start[i] + t] - zero[c])) + bias[c], shift))`
    """

    axis: int
    start: np.ndarray  # (size,)
    weight: np.ndarray  # int8 or int16 (size, taps), limited as for `Conv`
    zero: np.ndarray  # int64 (channels,)
    bias: np.ndarray  # int64 (channels,)
    shift: int


@dataclass(frozen=True, eq=False)
class IntGraph:
    """Nodes in an order that can be run. An image input is a uint8 map of 1 to 4 channels."""

    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    maps: Mapping[str, Tensor]
    arrays: Mapping[str, tuple[int, ...]]
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # integer maps or float32 arrays


def weight_digits(weight: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Pairs of (place value, int8 digits) that sum to `weight`."""
    if weight.dtype == np.int8:
        return [(1, weight)]
    low = weight.astype(np.int8)
    return [(256, ((weight - low) >> 8).astype(np.int8)), (1, low)]
