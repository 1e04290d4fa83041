"""Passes that fold preprocessing, BatchNorm, padding and channel moves into convolutions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qcompile.quantizer.float_graph import AveragePool, Clip, Conv, FloatGraph, NormStatistics, Resample
from qcompile.quantizer.graph import Channels, MaxPool, Node
from qcompile.quantizer.importer.draft import more_padding
from qcompile.quantizer.importer.names import made_unique


def remove_unused(graph: FloatGraph) -> FloatGraph:
    needed = {*graph.outputs, *(entry.name for entry in graph.inputs)}
    kept = []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            kept.append(node)
    return replace(
        graph,
        nodes=tuple(reversed(kept)),
        maps={name: shape for name, shape in graph.maps.items() if name in needed},
        arrays={name: shape for name, shape in graph.arrays.items() if name in needed},
        constants={name: values for name, values in graph.constants.items() if name in needed},
    )


@dataclass(frozen=True)
class _Context:
    producers: dict[str, Node]
    readers: Counter[str]


def _merge_pairs(graph: FloatGraph, merge: Callable[[Node, Node, _Context], Node | None]) -> FloatGraph:
    """Replaces each node that has one input by `merge(its producer, it)`, where that gives a node."""
    context = _Context({}, Counter(name for node in graph.nodes for name in node.inputs))
    for node in graph.nodes:
        while len(node.inputs) == 1 and node.inputs[0] in context.producers:
            merged = merge(context.producers[node.inputs[0]], node, context)
            if merged is None:
                break
            if context.readers[node.inputs[0]] > 1:  # the producer stays, so its input gains a reader
                context.readers.update(merged.inputs)
            node = merged
        context.producers[node.output] = node
    return remove_unused(replace(graph, nodes=tuple(context.producers.values())))


def _is_per_channel(node: Conv) -> bool:
    return node.weight.shape == (node.groups, 1, 1, 1) and node.window.stride == (1, 1)


def _is_affine(node: Conv) -> bool:
    return _is_per_channel(node) and not any(node.window.pads)


def _fold_padding(pad: Node, node: Node, context: _Context) -> Node | None:
    if not (isinstance(pad, Conv) and _is_per_channel(pad) and any(pad.window.pads)):
        return None
    if not isinstance(node, Conv | AveragePool | MaxPool) or (pad.weight != 1).any() or pad.bias.any():
        return None
    window = more_padding(node.window, pad.window.pads)
    if isinstance(node, Conv):
        if any(node.window.pads) and (node.pad_value is not None or pad.pad_value is not None):
            return None
        return replace(node, inputs=pad.inputs, window=window, pad_value=pad.pad_value)
    if pad.pad_value is not None:
        return None
    if isinstance(node, MaxPool):  # zeros never win over a ReLU's output, if each window has some of that
        before = context.producers.get(pad.inputs[0])
        is_overlapping = window.dilation == (1, 1) and all(np.less(window.pads, window.kernel * 2))
        if not (isinstance(before, Clip) and before.low >= 0 and is_overlapping):
            return None
    return replace(node, inputs=pad.inputs, window=window)


def _fold_into_producer(conv: Node, node: Node, context: _Context) -> Node | None:
    """A convolution takes over the per-channel step, or the choice of channels, that alone reads it."""
    if not isinstance(conv, Conv) or context.readers[conv.output] > 1:
        return None
    norm = conv.norm
    if isinstance(node, Channels) and conv.groups == 1 and len(set(node.index) - {-1}) == len(node.index):
        norm = norm and NormStatistics(norm.mean[node.index], norm.std[node.index])
        weight, bias = conv.weight[node.index], conv.bias[node.index]
        return replace(conv, output=node.output, weight=weight, bias=bias, norm=norm)
    if isinstance(node, Conv) and _is_affine(node):
        scale = node.weight.ravel()
        norm = node.norm or (norm and NormStatistics(norm.mean * scale + node.bias, norm.std * np.abs(scale)))
        weight, bias = conv.weight * node.weight, conv.bias * scale + node.bias
        return replace(conv, output=node.output, weight=weight, bias=bias, norm=norm)
    return None


def _absorb(conv: Conv, source: str, scale: np.ndarray, shift: np.ndarray) -> Conv:
    """The convolution of `scale[c] * source + shift[c]`, as one of `source`, but for its padding."""
    grouped = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:])
    sums = grouped.sum(axis=(3, 4), dtype=np.float64) * shift.reshape(conv.groups, 1, -1)
    weight = grouped * scale.astype(np.float32).reshape(conv.groups, 1, -1, 1, 1)
    bias = (conv.bias + sums.sum(axis=2).ravel()).astype(np.float32)
    return replace(conv, inputs=(source,), weight=weight.reshape(conv.weight.shape), bias=bias)


def _fold_into_reader(step: Node, conv: Node, context: _Context) -> Node | None:
    if not (isinstance(step, Conv) and _is_affine(step) and isinstance(conv, Conv)):
        return None
    if context.readers[step.output] > 1:
        return None
    if any(conv.window.pads) and (step.bias.any() or conv.pad_value is not None):
        return None  # each channel would need its own padding, which only an image can have
    return _absorb(conv, step.inputs[0], step.weight.ravel(), step.bias)


@dataclass(frozen=True)
class _FromPixels:
    """A map whose channel `c` is `scale[c] * pixels[channel[c]] + shift[c]`."""

    pixels: str
    channel: np.ndarray
    scale: np.ndarray
    shift: np.ndarray


def _read_pixels(conv: Conv, known: _FromPixels, count: int, may_pad: bool) -> Conv | None:
    """The convolution, reading the `count` channels of raw pixels. Its padding becomes the mean pixel."""
    pad_value = None
    if any(conv.window.pads):
        if not (may_pad and known.scale.all()):
            return None
        wanted = ((0 if conv.pad_value is None else conv.pad_value) - known.shift) / known.scale
        pad_value = np.zeros(count, np.float32)
        pad_value[known.channel] = np.clip(wanted, 0, 255)
        if not np.allclose(pad_value[known.channel], wanted, atol=1e-3):
            return None
    folded = replace(_absorb(conv, known.pixels, known.scale, known.shift), pad_value=pad_value)
    if np.array_equal(known.channel, np.arange(count)):
        return folded
    if conv.groups > 1:
        return None
    weight = np.zeros((len(conv.weight), count, *conv.window.kernel), np.float32)
    np.add.at(weight.swapaxes(0, 1), known.channel, folded.weight.swapaxes(0, 1))
    return replace(folded, weight=weight)


def fold_preprocessing(graph: FloatGraph) -> FloatGraph:
    """Lets the first convolutions read raw pixels, whatever scales and reorders the channels before them."""
    maps = dict(graph.maps)
    nodes: list[Node] = []
    images = {entry.name for entry in graph.inputs if entry.pixels}
    known = {
        name: _FromPixels(name, np.arange(maps[name][0]), np.ones(maps[name][0]), np.zeros(maps[name][0]))
        for name in images
    }
    for node in graph.nodes:
        sources = [known[name] for name in node.inputs if name in known]
        if len(sources) == len(node.inputs) and len({source.pixels for source in sources}) == 1:
            first = sources[0]
            if isinstance(node, Channels) and node.index.min() >= 0:
                joined = (
                    np.concatenate(x)
                    for x in zip(*((s.channel, s.scale, s.shift) for s in sources), strict=True)
                )
                known[node.output] = _FromPixels(first.pixels, *(values[node.index] for values in joined))
            elif isinstance(node, Resample) and np.allclose(node.weight.sum(axis=1), 1):
                raw = f"{node.output} pixels"  # edge padding or resizing, done on the raw pixels instead
                maps[raw] = (maps[first.pixels][0], *maps[node.output][1:])
                nodes.append(replace(node, inputs=(first.pixels,), output=raw))
                known[node.output] = replace(first, pixels=raw)
            elif isinstance(node, Conv):
                if _is_affine(node):
                    scale = node.weight.ravel()
                    known[node.output] = replace(
                        first, scale=first.scale * scale, shift=first.shift * scale + node.bias
                    )
                node = _read_pixels(node, first, maps[first.pixels][0], first.pixels in images) or node
        nodes.append(node)
    return remove_unused(replace(graph, nodes=tuple(nodes), maps=maps))


def simplify(graph: FloatGraph) -> FloatGraph:
    graph = _merge_pairs(remove_unused(graph), _fold_padding)
    graph = fold_preprocessing(graph)
    graph = _merge_pairs(graph, _fold_into_producer)
    graph = _merge_pairs(graph, _fold_into_reader)
    return replace(graph, nodes=made_unique(graph.nodes))
