"""Runs an integer graph, exactly and fast. This is what the report scores and the chip is compared with."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qcompile.quantizer import host, kernels, video
from qcompile.quantizer.graph import Channels, DepthToSpace, Host, MaxPool, Node, ToArray, ToMap, Window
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
)

Tensors = dict[str, np.ndarray]

_INT16 = np.iinfo(np.int16)
_CHUNK_VALUES = 1 << 20  # frames run together until their largest map has this many values
_TAPS_TOGETHER = (1, 5, 9)  # each count is a kernel to compile
_VECTOR_VALUES = 256  # rows handed to a kernel are made about this long, where channels are few


class Reference:
    """Prepares a graph's weights once, to run any number of frames."""

    def __init__(self, graph: IntGraph, threads: int = kernels.CORES) -> None:
        self.graph = graph
        self._threads = threads
        self._convs = {node.output: _Conv(node, graph) for node in graph.nodes if isinstance(node, Conv)}
        self._last_reader = {name: node for node in graph.nodes for name in node.inputs}
        largest = max((int(np.prod(tensor.shape)) for tensor in graph.maps.values()), default=1)
        self._chunk_frames = max(1, _CHUNK_VALUES // largest)

    def run(self, inputs: Mapping[str, np.ndarray], keep: Collection[str] = ()) -> Tensors:
        """The outputs and the values in `keep`, a map as integers (frames, channels, height, width)."""
        frames = len(next(iter(inputs.values())))
        step = min(self._chunk_frames, -(-frames // self._threads))
        chunks = [{name: x[i : i + step] for name, x in inputs.items()} for i in range(0, frames, step)]
        with ThreadPoolExecutor(self._threads) as pool:
            parts = list(pool.map(lambda chunk: self._run_chunk(chunk, keep), chunks))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _run_chunk(self, inputs: Mapping[str, np.ndarray], keep: Collection[str]) -> Tensors:
        wanted = dict.fromkeys((*self.graph.outputs, *keep))
        tensors = self.start(inputs)
        for node in self.graph.nodes:
            tensors[node.output] = self.run_node(node, tensors)
            for name in set(node.inputs):
                if self._last_reader[name] is node and name not in wanted:
                    del tensors[name]
        maps = self.graph.maps
        return {
            name: tensors[name].transpose(0, 3, 1, 2) if name in maps else tensors[name] for name in wanted
        }

    def start(self, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """The inputs and constants as `run_node` reads them."""
        graph = self.graph
        frames = len(next(iter(inputs.values())))
        tensors = {}
        for name, value in graph.constants.items():
            if name in graph.maps:
                value = value.astype(graph.maps[name].dtype).transpose(1, 2, 0)
            tensors[name] = np.broadcast_to(value, (frames, *value.shape))
        for source in graph.inputs:
            value = inputs[source.name]
            if source.video is not None:
                size = graph.maps[source.name].shape[1:]
                value = np.stack([video.convert(frame, source.video, size) for frame in value])
            tensors[source.name] = np.asarray(value, np.float32 if source.pixels is None else np.uint8)
        return tensors

    def run_node(self, node: Node, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        """One node's output. Maps here are laid out as (frames, height, width, channels)."""
        graph = self.graph
        if isinstance(node, Host):
            return host.run(node, tensors)
        values = [tensors[name] for name in node.inputs]
        match node:
            case Conv():
                return self._convs[node.output](*values)
            case Resample():
                return _resample(node, values[0], graph.maps[node.output])
            case MaxPool():
                return _max_pool(node.window, values[0])
            case Channels():
                picked = np.concatenate(values, axis=3)[..., node.index]
                empty = node.index < 0
                picked[..., empty] = graph.maps[node.output].zero_point[empty]
                return picked
            case DepthToSpace():
                frames, height, width, _ = values[0].shape
                blocks = values[0].reshape(frames, height, width, *node.block, -1).transpose(0, 1, 3, 2, 4, 5)
                return blocks.reshape(frames, height * node.block[0], width * node.block[1], -1)
            case ToArray():
                real = dequantize(values[0], graph.maps[node.inputs[0]])
                real = real.transpose(0, 3, 1, 2) if node.order == "chw" else real
                return real.reshape(-1, *graph.arrays[node.output])
            case ToMap():
                tensor = graph.maps[node.output]
                channels, height, width = tensor.shape
                if node.order == "chw":
                    return quantize_map(values[0].reshape(-1, *tensor.shape).transpose(0, 2, 3, 1), tensor)
                return quantize_map(values[0].reshape(-1, height, width, channels), tensor)
        raise TypeError(f"{type(node).__name__} is not a node of the integer graph")


def dequantize(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """What integers with channels last stand for."""
    return (values.astype(np.float32) - tensor.zero_point.astype(np.float32)) * tensor.scale.astype(
        np.float32
    )


def quantize_map(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The nearest integers to float32 values with channels last."""
    limits = np.iinfo(tensor.dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(real / tensor.scale.astype(np.float32)) + tensor.zero_point.astype(np.float32)
    return np.clip(steps, limits.min, limits.max).astype(tensor.dtype)


def weight_digits(weight: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Pairs of (place value, int8 digits) that sum to `weight`."""
    if weight.dtype == np.int8:
        return [(1, weight)]
    low = weight.astype(np.int8)
    return [(256, ((weight - low) >> 8).astype(np.int8)), (1, low)]


def _value_digits(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Pairs of (place value, uint8 digits). `values` is the sum of `place * (digit - 128)` and `_CENTRE`."""
    if values.dtype == np.uint8:
        return [(1, values)]
    if values.dtype == np.int8:
        return [(1, values.view(np.uint8) ^ np.uint8(128))]
    return [(256, ((values >> 8) + 128).astype(np.uint8)), (1, values.astype(np.uint8))]


_CENTRE = {"uint8": 128, "int8": 0, "int16": 128}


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


def _max_pool(window: Window, values: np.ndarray) -> np.ndarray:
    taps = _windows(_pad(values, window.pads, np.iinfo(values.dtype).min), window)
    largest = taps[:, :, :, 0, 0].copy()
    for ky, kx in np.ndindex(window.kernel):
        np.maximum(largest, taps[:, :, :, ky, kx], out=largest)
    return largest


class _Requantizer:
    """An operand's gain, then bias, shift, offset and clamp, each given per channel or once for all."""

    def __init__(self, tensor: Tensor, dtype: str, narrow: bool, *parameters: np.ndarray | int) -> None:
        """`narrow` says that the sums are at most 2^30 in size."""
        channels, height, width = tensor.shape
        pixels = max(n for n in range(1, _VECTOR_VALUES // channels + 2) if height * width % n == 0)
        gain, bias, shift, *rest = (np.broadcast_to(value, channels).astype(np.int64) for value in parameters)
        rows = (gain, bias + np.maximum((1 << shift >> 1) - 1, 0), shift, *rest, shift > 0)
        self._parameters = np.tile(rows, pixels).astype(np.int32 if narrow and shift.max() < 31 else np.int64)
        self._dtype = dtype

    def __call__(self, totals: np.ndarray, operand: np.ndarray | None = None) -> np.ndarray:
        def rows(values: np.ndarray) -> np.ndarray:
            whole = values if values.shape == totals.shape else np.broadcast_to(values, totals.shape)
            return np.ascontiguousarray(whole).reshape(-1, self._parameters.shape[1])

        out = np.empty(totals.shape, self._dtype)
        kernels.requantize(
            rows(totals), None if operand is None else rows(operand), self._parameters, rows(out)
        )
        return out


def _resample(node: Resample, values: np.ndarray, tensor: Tensor) -> np.ndarray:
    weight = node.weight.astype(np.int64).reshape(len(node.start), *[1] * (2 - node.axis), -1)
    totals = sum(
        (values.take(node.start + tap, axis=1 + node.axis) - node.zero.astype(np.int64)) * weight[..., tap]
        for tap in range(weight.shape[-1])
    )
    limits = np.iinfo(tensor.dtype)
    requantize = _Requantizer(
        tensor, tensor.dtype, False, 0, node.bias, node.shift, 0, limits.min, limits.max
    )
    return requantize(np.asarray(totals))


class _DepthwiseProducts:
    """One pass of a depthwise convolution. A run is a whole row of outputs, or with a stride one pixel."""

    def __init__(self, weight: np.ndarray, node: Conv, graph: IntGraph) -> None:
        window, (channels, height, width) = node.window, graph.maps[node.inputs[0]].shape
        _, rows, columns = graph.maps[node.output].shape
        top, left, bottom, right = window.pads
        steps = np.array([(left + width + right) * channels, channels])
        self._frame_step = np.uint64((top + height + bottom) * steps[0])
        run = columns if window.stride[1] == 1 else 1
        self._starts = (steps * window.stride @ np.mgrid[:rows, :columns:run].reshape(2, -1)).astype(
            np.uint64
        )

        taps = (steps * window.dilation @ np.indices(window.kernel).reshape(2, -1)).astype(np.uint64)
        together = min(_TAPS_TOGETHER, key=lambda n: -(-len(taps) // n) * (n + 2))
        spare = -len(taps) % together
        weight = np.tile(np.pad(weight.reshape(channels, -1).T, ((0, spare), (0, 0))), run).copy("C")
        self._centre = -128 * weight.sum(axis=0, dtype=np.int32)
        self._taps = [tuple(some) for some in np.pad(taps, (0, spare)).reshape(-1, together)]
        self._weights = weight.reshape(len(self._taps), together, -1)

    def __call__(self, padded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        starts = np.add.outer(
            np.arange(len(padded), dtype=np.uint64) * self._frame_step, self._starts
        ).ravel()
        totals = np.empty((len(starts), len(self._centre)), np.int32)
        for done, (taps, weight) in enumerate(zip(self._taps, self._weights, strict=True)):
            kernels.depthwise(padded.ravel(), starts, taps, weight, None if done else self._centre, totals)
        return totals.reshape(shape)


class _Products:
    """One pass of a convolution: int8 weights times `digits - 128`."""

    def __init__(self, weight: np.ndarray, node: Conv) -> None:
        self._window, self._groups = node.window, node.groups
        matrices = weight.transpose(0, 2, 3, 1).reshape(node.groups, len(weight) // node.groups, -1)
        matrices = matrices.transpose(0, 2, 1)
        self._multiply = kernels.MatrixProduct(matrices[0] if node.groups == 1 else matrices)

    def __call__(self, padded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        pixels = shape[0] * shape[1] * shape[2]
        taps = padded[:, :, :, None, None] if self._window == Window() else _windows(padded, self._window)
        if self._groups == 1:
            return self._multiply(np.ascontiguousarray(taps).reshape(pixels, -1)).reshape(shape)
        grouped = np.moveaxis(taps.reshape(*taps.shape[:5], self._groups, -1), 5, 0)
        totals = self._multiply(np.ascontiguousarray(grouped).reshape(self._groups, pixels, -1))
        return totals.transpose(1, 0, 2).reshape(shape)


class _Conv:
    def __init__(self, node: Conv, graph: IntGraph) -> None:
        source, result = graph.maps[node.inputs[0]], graph.maps[node.output]
        self._node, self._shape = node, result.shape
        depthwise = node.weight.shape[1] == 1 and node.groups == len(node.weight)
        self._passes = [
            (
                place,
                _DepthwiseProducts(digits, node, graph) if depthwise else _Products(digits, node),
            )
            for place, digits in weight_digits(node.weight)
        ]
        self._one_pass = source.dtype != "int16" and node.weight.dtype == np.int8
        bias = node.bias + _CENTRE[source.dtype] * node.weight.sum(axis=(1, 2, 3), dtype=np.int64)
        gain = 0 if node.operand_shift is None else 1 << node.operand_shift.astype(np.int64)
        operand = gain << np.iinfo(graph.maps[node.inputs[-1]].dtype).bits
        narrow = self._one_pass and 128 * 128 * node.weight[0].size + np.max(operand + np.abs(bias)) < 1 << 30

        finish, clamp, first = node.finish, (node.low, node.high), (narrow, gain, bias, node.shift, 0)
        if finish is None:
            self._requantize = _Requantizer(result, result.dtype, *first, *clamp)
        else:
            self._requantize = _Requantizer(result, "int16", *first, _INT16.min, _INT16.max)
            self._finish = _Requantizer(result, result.dtype, True, 0, 0, finish.shift, finish.offset, *clamp)
        if isinstance(finish, Table):
            v = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32)
            segment, fraction = divmod(v + 32768, 1 << TABLE_FRACTION_BITS)
            knots = finish.knots.astype(np.int32)
            self._table = (knots[segment] << TABLE_FRACTION_BITS) + np.diff(knots)[segment] * fraction

    def __call__(self, values: np.ndarray, operand: np.ndarray | None = None) -> np.ndarray:
        node = self._node
        channels, height, width = self._shape
        shape = (len(values), height, width, channels)
        digits = _value_digits(_pad(values, node.window.pads, node.pad_value))
        if self._one_pass:
            totals = self._passes[0][1](digits[0][1], shape)
        else:
            totals = np.zeros(shape, np.int64)
            for weight_place, products in self._passes:
                for place, digit in digits:
                    totals += products(digit, shape) * np.int64(place * weight_place)
        v = self._requantize(totals, None if node.operand_shift is None else operand)

        match node.finish:
            case Table():
                product = np.empty(shape, np.int32)
                kernels.look_up(self._table, v.view(np.uint16).ravel(), product.ravel())
            case Slope(slope=slope):
                product = v * np.where(v < 0, slope.astype(np.int32), np.int32(1 << SLOPE_FRACTION_BITS))
            case Product() if operand is not None:
                product = np.multiply(v, operand, dtype=np.int32)
            case _:
                return v
        return self._finish(product)
