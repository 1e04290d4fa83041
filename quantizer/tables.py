"""Fits the overlay's interpolated table to an activation function."""

import numpy as np
import torch

from qcompile.quantizer.float_graph import Pointwise
from qcompile.quantizer.int_graph import TABLE_FRACTION_BITS, TABLE_SEGMENTS
from qcompile.quantizer.layers import Layer

SEGMENT_STEPS = 1 << TABLE_FRACTION_BITS


def tabulate(layer: Layer, x: np.ndarray) -> np.ndarray:
    """The layer's function and clamp at the rising points `x`. Outside its domain it holds its last value."""
    assert isinstance(layer.finish, Pointwise)
    y = layer.finish.function(torch.tensor(x, dtype=torch.float32)).double().numpy()
    y = np.clip(y, layer.low, layer.high)
    finite = np.isfinite(y)
    return np.interp(x, x[finite], y[finite]) if finite.any() else np.zeros_like(x)


def busy_part(layer: Layer, low: float, high: float, tolerance: float) -> tuple[float, float]:
    """`low..high` less the ends where the function is flat: saturating there gives the same result."""
    x = np.linspace(low, high, 4 * TABLE_SEGMENTS + 1)
    y = tabulate(layer, x)
    left, right = (np.flatnonzero(np.abs(y - end) > tolerance) for end in (y[0], y[-1]))
    if not len(left) or not len(right) or left[0] > right[-1] + 1:
        return low, high
    return x[left[0] - 1], x[right[-1] + 1]


def _fit(y: np.ndarray) -> np.ndarray:
    """Knots for a function's values `y`, which alternate between knots and the middles of segments."""
    knots, middles = y[::2], y[1::2]
    # Chords all lie on one side of a curve. Moving them by their mean distance from it removes that bias.
    sag = np.pad((knots[1:] + knots[:-1]) / 2 - middles, 1, mode="edge")
    return np.clip(knots - (sag[1:] + sag[:-1]) / 3, y.min(), y.max())


def interpolation_errors(layer: Layer, low: float, high: float, segments: np.ndarray) -> np.ndarray:
    """For each width of segment, with a knot at zero: the table's squared error, integrated."""
    x = np.linspace(low, high, 8 * TABLE_SEGMENTS + 1)
    y, errors = tabulate(layer, x), []
    for segment in segments:
        points = np.arange(2 * np.floor(low / segment), 2 * np.floor(high / segment) + 3) * segment / 2
        errors.append(np.square(np.interp(x, points[::2], _fit(tabulate(layer, points))) - y))
    return np.mean(errors, axis=1) * (high - low)


def fit_knots(layer: Layer, centre: float, step: float, low: float, high: float) -> np.ndarray:
    """The knots' real values, within `low..high`, where the input `v` stands for `centre + v * step`."""
    x = centre + np.arange(-TABLE_SEGMENTS, TABLE_SEGMENTS + 1) * step * SEGMENT_STEPS / 2
    return _fit(np.clip(tabulate(layer, x), low, high))
