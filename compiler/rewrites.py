"""Rewrites of the integer graph that leave its results the same, byte for byte, and run faster or smaller."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import gcd

import numpy as np

from qcompile.compiler.costs import PASS_CYCLES, Work, has_shortcuts
from qcompile.compiler.layers import BLOCK, ceil_div
from qcompile.compiler.long_sums import choose_split, in_pieces
from qcompile.compiler.packing import digit_count, is_depthwise, is_uniform
from qcompile.compiler.resampling import edge_padded_images
from qcompile.compiler.targets import Target
from qcompile.quantizer.graph import Channels, MapShape, MaxPool, Node, Window
from qcompile.quantizer.int_graph import Conv, DType, IntGraph, Tensor

_EXACT_SUM_TERMS = 256  # so many recentred bytes always add up to an int16
_LARGE_AVERAGE_TAPS = 144  # below this, the second instruction costs more than the idle lanes
_WIDE_PROJECTION_CHANNELS = 8 * BLOCK
_LEAST_GAIN = 0.8  # a second layer also needs a map, instructions and weights of its own

Rewritten = Iterator[tuple[Node, Tensor]]


def rewrite(graph: IntGraph, target: Target) -> IntGraph:
    """Helper nodes keep the name of the node that they serve, so that their cycles are charged to it."""
    for rule in (_reshaped, _split):
        readers = readers_of(graph)
        images = {item.name for item in graph.inputs if item.pixels is not None}
        images |= edge_padded_images(graph, readers).keys()
        maps = dict(graph.maps)
        nodes: list[Node] = []
        for node in graph.nodes:
            reads_image = isinstance(node, Conv) and node.inputs[0] in images
            pieces = [] if reads_image else list(rule(node, graph, readers, target))
            nodes += [piece for piece, _ in pieces] or [node]
            maps |= {piece.output: tensor for piece, tensor in pieces}
        graph = replace(graph, nodes=tuple(nodes), maps=maps)
    return graph


def _reshaped(node: Node, graph: IntGraph, readers: dict[str, list[Node]], target: Target) -> Rewritten:
    if isinstance(node, MaxPool) and _is_worth_separating(node, graph.maps[node.output], target):
        yield from _separate_pool(node, graph)
    if not isinstance(node, Conv):
        return
    source = graph.maps[node.inputs[0]]
    if _is_large_average(node, source):
        yield from _sum_rows_first(node, graph)
    elif axes := _axes_to_unfold(node, source, target.feature_words):
        yield from _unfold_taps(node, graph, axes)
    elif _is_worth_gathering(node, source):
        yield from _gather_columns(node, graph)
    elif _is_shared_projection(node, readers[node.inputs[0]]):
        yield from _subsample_first(node, graph)


def _split(node: Node, graph: IntGraph, _: dict[str, list[Node]], target: Target) -> Rewritten:
    if isinstance(node, Conv) and (split := choose_split(node, graph, target)):
        copy = copying(node.name, "", _helper_name(node, graph), len(node.weight), "int16")
        yield from in_pieces(node, graph, split, copy)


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
    inputs, pad_value = (name, *node.inputs[1:]), np.tile(node.pad_value, len(copies))
    yield (
        replace(node, inputs=inputs, weight=weight, window=rest, pad_value=pad_value),
        graph.maps[node.output],
    )


def _gathering(window: Window, channels: int) -> tuple[int, int, int]:
    """The taps that share a word, the words that cover a kernel row, and the pixels between words."""
    columns = min(BLOCK // channels, window.kernel[1])
    taps = ceil_div(window.kernel[1], columns)
    return columns, taps, gcd(window.stride[1], columns * window.dilation[1] * (taps > 1))


def _is_worth_gathering(node: Conv, source: Tensor) -> bool:
    """A map of a few channels leaves most of each step idle, unless neighbouring pixels share its words."""
    window, planes = node.window, 2 if source.dtype == "int16" else 1
    if node.groups > 1 or 2 * source.shape[0] > BLOCK or window.dilation[1] > BLOCK:
        return False
    columns, taps, every = _gathering(window, source.shape[0])
    passes = ceil_div(len(node.weight), BLOCK) * planes * digit_count(node.weight)
    gathering = planes * max(PASS_CYCLES, columns) * window.stride[0] * window.stride[1] // every
    after = gathering + passes * max(PASS_CYCLES, window.kernel[0] * taps)
    return after < _LEAST_GAIN * passes * window.kernel[0] * window.kernel[1]


def _gather_columns(node: Conv, graph: IntGraph) -> Rewritten:
    """Channel `t * channels + c` of the gathered map is channel `c`, `t` taps to the right."""
    source, result, window = graph.maps[node.inputs[0]], graph.maps[node.output], node.window
    (channels, height, _), (outputs, _, width) = source.shape, result.shape
    columns, taps, every = _gathering(window, channels)
    top, left, bottom, right = window.pads
    wide, stride = columns * channels, window.stride[1] // every
    dilation = ceil_div(columns * window.dilation[1], every)
    gather = replace(
        copying(node.name, node.inputs[0], _helper_name(node, graph), wide, source.dtype),
        weight=np.eye(wide, dtype=np.int8).reshape(wide, columns, channels, 1).transpose(0, 2, 3, 1),
        window=Window((1, columns), (1, every), (1, window.dilation[1]), (0, left, 0, right)),
        groups=1,
        pad_value=node.pad_value,
    )
    yield gather, _like(source, (wide, height, (width - 1) * stride + (taps - 1) * dilation + 1))
    weight = np.pad(node.weight, ((0, 0), (0, 0), (0, 0), (0, taps * columns - window.kernel[1])))
    weight = weight.reshape(outputs, channels, -1, taps, columns).transpose(0, 4, 1, 2, 3)
    rest = replace(
        node,
        inputs=(gather.output, *node.inputs[1:]),
        weight=weight.reshape(outputs, wide, -1, taps),
        window=Window(
            (window.kernel[0], taps),
            (window.stride[0], stride),
            (window.dilation[0], dilation),
            (top, 0, bottom, 0),
        ),
        pad_value=np.tile(node.pad_value, columns),
    )
    yield rest, result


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


def pools_first(result: Tensor, target: Target) -> bool:
    return has_shortcuts(target) and result.dtype != "int16"


def _is_worth_separating(node: MaxPool, result: Tensor, target: Target) -> bool:
    def cycles(places: int) -> int:
        return Work(1, places, 0, 1, False, pools_first(result, target)).cycles()

    height, width = node.window.kernel
    return node.window.stride[0] * cycles(width) + cycles(height) < _LEAST_GAIN * cycles(height * width)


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
