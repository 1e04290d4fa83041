"""The integer reference's layers, on maps laid out as (frames, height, width, channels)."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qcompile.quantizer import kernels
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import (
    SLOPE_FRACTION_BITS,
    TABLE_FRACTION_BITS,
    Conv,
    IntGraph,
    Product,
    Resample,
    Slope,
    Table,
    Tensor,
    weight_digits,
)
from qcompile.quantizer.overflow import largest_sum

_INT16 = np.iinfo(np.int16)
_CENTRE = {"uint8": 128, "int8": 0, "int16": 128}
_NARROW = 1 << 30  # smaller sums can be rounded in int32
_SLAB_VALUES = 1 << 18  # a convolution makes about this many sums at a time, so that they stay in the cache
_TAPS_TOGETHER = (1, 5, 9)  # each count is a kernel to compile
_VECTOR_VALUES = 128  # rows handed to a kernel are made at least this long, where channels are few


def _pixels_together(channels: int, width: int) -> int:
    return next((n for n in range(-(-_VECTOR_VALUES // channels), width) if width % n == 0), width)


def _value_digits(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Pairs of (place value, uint8 digits). `values` is the sum of `place * (digit - 128)` and `_CENTRE`."""
    if values.dtype == np.uint8:
        return [(1, values)]
    if values.dtype == np.int8:
        return [(1, values.view(np.uint8) ^ np.uint8(128))]
    return [(256, ((values >> 8) + 128).astype(np.uint8)), (1, values.astype(np.uint8))]


def _pad(values: np.ndarray, pads: tuple[int, int, int, int], fill: np.ndarray | int) -> np.ndarray:
    if not any(pads):
        return np.ascontiguousarray(values)
    top, left, bottom, right = pads
    frames, height, width, channels = values.shape
    padded = np.empty((frames, top + height + bottom, left + width + right, channels), values.dtype)
    padded[:, :top] = padded[:, top + height :] = fill
    padded[:, :, :left] = padded[:, :, left + width :] = fill
    padded[:, top : top + height, left : left + width] = values
    return padded


def _windows(padded: np.ndarray, window: Window) -> np.ndarray:
    """A view of shape (frames, rows, columns, kernel height, kernel width, channels)."""
    view = sliding_window_view(padded, (window.extent(0), window.extent(1)), axis=(1, 2))
    view = view[:, :: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]]
    return view.transpose(0, 1, 2, 4, 5, 3)


def max_pool(window: Window, values: np.ndarray) -> np.ndarray:
    taps = _windows(_pad(values, window.pads, np.iinfo(values.dtype).min), window)
    largest = taps[:, :, :, 0, 0].copy()
    for ky, kx in np.ndindex(window.kernel):
        np.maximum(largest, taps[:, :, :, ky, kx], out=largest)
    return largest


class _Requantizer:
    """An operand's gain, then bias, shift, offset and clamp, each given per channel or once for all."""

    def __init__(self, tensor: Tensor, narrow: bool, *parameters: np.ndarray | int) -> None:
        channels, _, width = tensor.shape
        gain, bias, shift, *rest = (np.broadcast_to(value, channels).astype(np.int64) for value in parameters)
        rows = (gain, bias + np.maximum((1 << shift >> 1) - 1, 0), shift, *rest, shift > 0)
        word = np.int32 if narrow and shift.max() < 31 else np.int64
        self._parameters = np.tile(rows, _pixels_together(channels, width)).astype(word)

    def __call__(self, totals: np.ndarray, out: np.ndarray, operand: np.ndarray | None = None) -> np.ndarray:
        shape = (-1, self._parameters.shape[1])
        addend = None if operand is None else np.ascontiguousarray(operand).reshape(shape)
        kernels.requantize(
            np.ascontiguousarray(totals).reshape(shape), addend, self._parameters, out.reshape(shape)
        )
        return out


def resample(node: Resample, values: np.ndarray, tensor: Tensor) -> np.ndarray:
    weight = node.weight.astype(np.int64).reshape(len(node.start), *[1] * (2 - node.axis), -1)
    totals = sum(
        (values.take(node.start + tap, axis=1 + node.axis) - node.zero.astype(np.int64)) * weight[..., tap]
        for tap in range(weight.shape[-1])
    )
    limits = np.iinfo(tensor.dtype)
    requantize = _Requantizer(tensor, False, 0, node.bias, node.shift, 0, limits.min, limits.max)
    return requantize(np.asarray(totals), np.empty(np.shape(totals), tensor.dtype))


class _DepthwiseSums:
    """A depthwise convolution's sums. A run is some pixels of a row, or with a stride one pixel."""

    missing = 0

    def __init__(self, node: Conv, graph: IntGraph, word: type) -> None:
        window, (channels, _, width) = node.window, graph.maps[node.inputs[0]].shape
        _, rows, columns = graph.maps[node.output].shape
        steps = np.array([(window.pads[1] + width + window.pads[3]) * channels, channels])
        run = _pixels_together(channels, columns) if window.stride[1] == 1 else 1
        starts = steps * window.stride @ np.mgrid[:rows, :columns:run].reshape(2, -1)
        self._starts, self._word = starts.astype(np.uint64).reshape(rows, -1), word

        taps = (steps * window.dilation @ np.indices(window.kernel).reshape(2, -1)).astype(np.uint64)
        together = min(_TAPS_TOGETHER, key=lambda n: -(-len(taps) // n) * (n + 2))
        spare = -len(taps) % together
        weight = np.tile(np.pad(node.weight.reshape(channels, -1).T, ((0, spare), (0, 0))), run)
        self._weights = weight.astype(np.int16, order="C").reshape(-1, together, run * channels)
        self._taps = [tuple(some) for some in np.pad(taps, (0, spare)).reshape(-1, together)]

    def __call__(self, padded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        frames, starts = padded.reshape(len(padded), -1), self._starts[: shape[1]].ravel()
        totals: np.ndarray = np.empty((len(frames), len(starts), self._weights.shape[2]), self._word)
        for done, (taps, weight) in enumerate(zip(self._taps, self._weights, strict=True)):
            kernels.depthwise(frames, starts, taps, weight, totals if done else None, totals)
        return totals.reshape(shape)


class _MatrixSums:
    """Any other convolution's sums, less `missing`, from products of 8-bit digits."""

    def __init__(self, node: Conv, graph: IntGraph, word: type) -> None:
        self._window, self._groups, self._word = node.window, node.groups, word
        self.missing = _CENTRE[graph.maps[node.inputs[0]].dtype] * node.weight.sum((1, 2, 3), np.int64)
        self._products = []
        for place, weight in weight_digits(node.weight):
            matrices = weight.transpose(0, 2, 3, 1).reshape(node.groups, len(weight) // node.groups, -1).mT
            self._products.append(
                (place, kernels.MatrixProduct(matrices[0] if node.groups == 1 else matrices))
            )

    def _patches(self, padded: np.ndarray, pixels: int) -> np.ndarray:
        window = self._window
        if window.kernel == window.stride == (1, 1) and self._groups == 1:
            return padded.reshape(pixels, -1)
        taps = _windows(padded, window)
        if self._groups > 1:
            grouped = np.moveaxis(taps.reshape(*taps.shape[:5], self._groups, -1), 5, 0)
            return np.ascontiguousarray(grouped).reshape(self._groups, pixels, -1)
        if window.dilation[1] == 1:  # numpy copies a few bytes much faster as one item
            taps = taps.reshape(*taps.shape[:4], -1).view(f"V{window.kernel[1] * padded.shape[3]}")
        return np.ascontiguousarray(taps).view(np.uint8).reshape(pixels, -1)

    def __call__(self, padded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        totals = None
        for place, digits in _value_digits(padded):
            patches = self._patches(digits, math.prod(shape[:3]))
            for weight_place, multiply in self._products:
                part: np.ndarray = multiply(patches).astype(self._word, copy=False)
                if place * weight_place > 1:
                    part *= place * weight_place
                totals = part if totals is None else np.add(totals, part, out=totals)
        assert totals is not None
        return (totals if self._groups == 1 else totals.transpose(1, 0, 2)).reshape(shape)


class Convolution:
    """A `Conv` node, prepared to run."""

    def __init__(self, node: Conv, graph: IntGraph) -> None:
        source, result = graph.maps[node.inputs[0]], graph.maps[node.output]
        self._node, self._result = node, result
        gain = 0 if node.operand_shift is None else 1 << node.operand_shift.astype(np.int64)
        limits = np.iinfo(source.dtype)
        narrow = largest_sum(node, graph, node.bias, limits.min, limits.max) < _NARROW
        depthwise = node.weight.shape[1] == 1 and node.groups == len(node.weight)
        self._sums = (_DepthwiseSums if depthwise else _MatrixSums)(
            node, graph, np.int32 if narrow else np.int64
        )

        finish, clamp = node.finish, (node.low, node.high)
        first = (narrow, gain, node.bias + self._sums.missing, node.shift, 0)
        self._requantize = _Requantizer(
            result, *first, *(clamp if finish is None else (_INT16.min, _INT16.max))
        )
        if finish is not None:
            self._finish = _Requantizer(result, True, 0, 0, finish.shift, finish.offset, *clamp)
        if isinstance(finish, Table):
            v = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32)
            segment, fraction = divmod(v + 32768, 1 << TABLE_FRACTION_BITS)
            knots = finish.knots.astype(np.int32)
            self._table = (knots[segment] << TABLE_FRACTION_BITS) + np.diff(knots)[segment] * fraction

    def _slabs(self, frames: int) -> Iterator[tuple[slice, slice]]:
        """Some whole frames, or some rows of one."""
        channels, height, width = self._result.shape
        rows = max(1, _SLAB_VALUES // (channels * width))
        together, step = max(1, rows // height), -(-height // -(-height // rows))
        for frame in range(0, frames, together):
            for row in range(0, height, step):
                yield slice(frame, frame + together), slice(row, min(row + step, height))

    def __call__(self, values: np.ndarray, operand: np.ndarray | None = None) -> np.ndarray:
        window, (channels, height, width) = self._node.window, self._result.shape
        out = np.empty((len(values), height, width, channels), self._result.dtype)
        operand = None if operand is None else np.broadcast_to(operand, out.shape)
        padded = _pad(values, window.pads, self._node.pad_value)
        for frames, rows in self._slabs(len(values)):
            read = slice(rows.start * window.stride[0], (rows.stop - 1) * window.stride[0] + window.extent(0))
            totals = self._sums(np.ascontiguousarray(padded[frames, read]), out[frames, rows].shape)
            self._round(totals, None if operand is None else operand[frames, rows], out[frames, rows])
        return out

    def _round(self, totals: np.ndarray, operand: np.ndarray | None, out: np.ndarray) -> None:
        node = self._node
        v = out if node.finish is None else np.empty(out.shape, np.int16)
        self._requantize(totals, v, None if node.operand_shift is None else operand)
        match node.finish:
            case Table():
                product: np.ndarray = np.empty(out.shape, np.int32)
                kernels.look_up(self._table, v.view(np.uint16).ravel(), product.ravel())
            case Slope(slope=slope):
                product = v * np.where(v < 0, slope.astype(np.int32), np.int32(1 << SLOPE_FRACTION_BITS))
            case Product() if operand is not None:
                product = v.astype(np.int32)
                product *= operand
            case _:
                return
        self._finish(product, out)
