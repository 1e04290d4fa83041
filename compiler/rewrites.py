"""Rewrites of the integer graph that leave its results the same, byte for byte, and run faster or smaller."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qcompile.compiler.layers import BLOCK, ceil_div
from qcompile.compiler.packing import is_depthwise, is_uniform
from qcompile.quantizer.graph import Channels, MapShape, MaxPool, Node, Window
from qcompile.quantizer.int_graph import Conv, DType, IntGraph, Tensor

_EXACT_SUM_TERMS = 256  # so many recentred bytes always add up to an int16
_LARGE_AVERAGE_TAPS = 144  # below this, the second instruction costs more than the idle lanes
_WIDE_PROJECTION_CHANNELS = 8 * BLOCK

Rewritten = Iterator[tuple[Node, Tensor]]


def rewrite(graph: IntGraph, feature_words: int) -> IntGraph:
    """Helper nodes keep the name of the node that they serve, so that their cycles are charged to it."""
    images = {item.name for item in graph.inputs if item.pixels is not None}
    readers = readers_of(graph)
    maps = dict(graph.maps)
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, MaxPool) and _is_worth_separating(node.window):
            pieces = _separate_pool(node, graph)
        elif not isinstance(node, Conv) or node.inputs[0] in images:
            nodes.append(node)
            continue
        elif _is_large_average(node, graph.maps[node.inputs[0]]):
            pieces = _sum_rows_first(node, graph)
        elif axes := _axes_to_unfold(node, graph.maps[node.inputs[0]], feature_words):
            pieces = _unfold_taps(node, graph, axes)
        elif _is_shared_projection(node, readers[node.inputs[0]]):
            pieces = _subsample_first(node, graph)
        else:
            nodes.append(node)
            continue
        for piece, tensor in pieces:
            nodes.append(piece)
            maps[piece.output] = tensor
    return replace(graph, nodes=tuple(nodes), maps=maps)


def readers_of(graph: IntGraph) -> dict[str, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    return readers


def copying(name: str, source: str, output: str, channels: int, dtype: DType) -> Conv:
    """The depthwise convolution that changes nothing. Its padding loses every comparison."""
    zeros = np.zeros(channels, np.int64)
    limits = np.iinfo(dtype)
    return Conv(
        name=name,
        inputs=(source,),
        output=output,
        weight=np.ones((channels, 1, 1, 1), np.int8),
        bias=zeros,
        window=Window(),
        groups=channels,
        pad_value=zeros + limits.min,
        shift=zeros,
        low=zeros + limits.min,
        high=zeros + limits.max,
    )


def sums_by_rows(window: Window, shape: MapShape, wide: bool) -> bool:
    """A global average has one output pixel: it would use one lane, and need a whole map on chip at once."""
    _, height, width = shape
    is_global = window.kernel == (height, width) and not any(window.pads)
    return is_global and not wide and height * width >= _LARGE_AVERAGE_TAPS and width >= 4


def _is_large_average(node: Conv, source: Tensor) -> bool:
    return (
        is_depthwise(node)
        and sums_by_rows(node.window, source.shape, source.dtype == "int16")
        and is_uniform(node.weight)
    )


def _sum_rows_first(node: Conv, graph: IntGraph) -> Rewritten:
    source = graph.maps[node.inputs[0]]
    channels, height, width = source.shape
    pieces = ceil_div(width, _EXACT_SUM_TERMS)
    terms = ceil_div(width, pieces)
    centre = 128 * terms if source.dtype == "uint8" else 0
    sums = replace(
        copying(node.name, node.inputs[0], _helper_name(node, graph), channels, "int16"),
        weight=np.ones((channels, 1, 1, terms), np.int8),
        bias=np.full(channels, -centre),
        window=Window(kernel=(1, terms), stride=(1, terms), pads=(0, 0, 0, pieces * terms - width)),
        pad_value=np.zeros(channels, np.int64),
    )
    yield sums, _like(source, (channels, height, pieces), "int16")
    weight = node.weight[..., :pieces]
    total = replace(
        node,
        inputs=(sums.output, *node.inputs[1:]),
        weight=weight,
        bias=node.bias + centre * weight.sum(axis=(1, 2, 3), dtype=np.int64),
        window=Window(kernel=(height, pieces)),
    )
    yield total, graph.maps[node.output]


def _axes_to_unfold(node: Conv, source: Tensor, feature_words: int) -> tuple[int, ...]:
    """Rows between dilated taps stay on chip unused. Where they would crowd out all else, copy the taps."""
    window = node.window
    if node.groups > 1 or window.dilation == (1, 1):
        return ()
    pixel_words = ceil_div(source.shape[0], BLOCK) * (2 if source.dtype == "int16" else 1)
    rows, columns = (min(window.extent(axis), source.shape[1 + axis]) for axis in (0, 1))
    if rows * columns * pixel_words <= feature_words // 2:
        return ()
    return (0,) if window.kernel[0] * columns * pixel_words <= feature_words // 4 else (0, 1)


def _unfold_taps(node: Conv, graph: IntGraph, axes: tuple[int, ...]) -> Rewritten:
    """Each tap along `axes` becomes a shifted copy of the input, and the copies become channels."""
    source, window = graph.maps[node.inputs[0]], node.window
    channels = source.shape[0]

    def each_axis(unfolded: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, int]:
        return unfolded[0], (unfolded if 1 in axes else other)[1]

    size = each_axis(graph.maps[node.output].shape[1:], source.shape[1:])
    taps = each_axis(window.kernel, (1, 1))
    name = _helper_name(node, graph)
    copies = []
    for tap in np.ndindex(*taps):
        # Negative padding crops. The maps, not the windows, give the sizes.
        pads = each_axis(tuple(window.pads[n] - tap[n] * window.dilation[n] for n in (0, 1)), (0, 0))
        shifted = Window(stride=each_axis(window.stride, (1, 1)), pads=(*pads, 0, 0))
        copy = copying(node.name, node.inputs[0], unused_name(f"{name}{tap}", graph), channels, source.dtype)
        copies.append(copy.output)
        yield replace(copy, window=shifted, pad_value=node.pad_value), _like(source, (channels, *size))

    total = len(copies) * channels
    joined = Channels(name=node.name, inputs=tuple(copies), output=name, index=np.arange(total))
    yield joined, _like(source, (total, *size))
    rest = Window(
        kernel=each_axis((1, 1), window.kernel),
        stride=each_axis((1, 1), window.stride),
        dilation=each_axis((1, 1), window.dilation),
        pads=(*each_axis((0, 0), window.pads[:2]), 0, 0),
    )
    weight = np.moveaxis(node.weight, [2 + axis for axis in axes], [1 + axis for axis in axes])
    weight = weight.reshape(len(weight), total, *rest.kernel)
    yield replace(node, inputs=(name, *node.inputs[1:]), weight=weight, window=rest), graph.maps[node.output]


def _is_shared_projection(node: Conv, readers: list[Node]) -> bool:
    """A map's row pitch can suit only one stride. A strided 1x1 beside other readers gets its own copy."""
    window = node.window
    return (
        window.kernel == (1, 1)
        and window.stride != (1, 1)
        and not any(window.pads)
        and len(node.weight) // node.groups >= _WIDE_PROJECTION_CHANNELS
        and any(isinstance(other, Conv) and other.window.stride != window.stride for other in readers)
    )


def _subsample_first(node: Conv, graph: IntGraph) -> Rewritten:
    source, result = graph.maps[node.inputs[0]], graph.maps[node.output]
    channels = source.shape[0]
    copy = copying(node.name, node.inputs[0], _helper_name(node, graph), channels, source.dtype)
    yield replace(copy, window=node.window), _like(source, (channels, *result.shape[1:]))
    yield replace(node, inputs=(copy.output, *node.inputs[1:]), window=Window()), result


def _is_worth_separating(window: Window) -> bool:
    height, width = window.kernel
    return window.stride[0] * width + height < height * width


def _separate_pool(node: MaxPool, graph: IntGraph) -> Rewritten:
    source, result = graph.maps[node.inputs[0]], graph.maps[node.output]
    (kh, kw), (sy, sx), (dy, dx) = node.window.kernel, node.window.stride, node.window.dilation
    top, left, bottom, right = node.window.pads
    across = Window((1, kw), (1, sx), (1, dx), (0, left, 0, right))
    down = Window((kh, 1), (sy, 1), (dy, 1), (top, 0, bottom, 0))
    name = _helper_name(node, graph)
    shape = (*source.shape[:2], result.shape[2])
    yield replace(node, output=name, window=across), _like(source, shape)
    yield replace(node, inputs=(name,), window=down), result


def _like(tensor: Tensor, shape: MapShape, dtype: DType | None = None) -> Tensor:
    return replace(tensor, shape=shape, dtype=dtype or tensor.dtype)


def _helper_name(node: Node, graph: IntGraph) -> str:
    return unused_name(node.output, graph)


def unused_name(name: str, graph: IntGraph) -> str:
    """A name like `name` that no value of the graph has."""
    name += "#" + str(len(name))  # so that two names never lead to one
    while name in graph.maps or name in graph.arrays:
        name += "'"
    return name
