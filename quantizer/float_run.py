"""Runs a float graph with torch, one node at a time. This defines what the float nodes mean.

A map is a `(frames, channels, height, width)` tensor in the channels-last memory format, in which torch's
convolutions and pools are fastest. A constant has one frame, which broadcasts.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional

from qcompile.quantizer import host
from qcompile.quantizer.float_graph import (
    Add,
    AveragePool,
    Clip,
    Conv,
    FloatGraph,
    LeakyRelu,
    Multiply,
    Pointwise,
    Resample,
)
from qcompile.quantizer.graph import Channels, DepthToSpace, Host, MaxPool, Node, ToArray, ToMap, Window


def _tensor(array: np.ndarray, device: torch.device | str) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which nothing here writes
        return torch.as_tensor(np.require(array, requirements="C")).to(device, torch.float32)


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def pad(x: torch.Tensor, window: Window, value: float | np.ndarray) -> torch.Tensor:
    """`x` with the window's padding around it. `value` is one number, or one per channel."""
    if not any(window.pads):
        return x
    top, left, bottom, right = window.pads
    frames, channels, height, width = x.shape
    padded = x.new_empty(frames, top + height + bottom, left + width + right, channels)
    padded[:] = _tensor(np.asarray(value), x.device)
    padded = padded.permute(0, 3, 1, 2)
    padded[:, :, top : top + height, left : left + width] = x
    return padded


def _convolve(node: Conv, x: torch.Tensor) -> torch.Tensor:
    window = node.window
    padding = window.pads[:2]
    if node.pad_value is not None or padding != window.pads[2:]:
        x, padding = pad(x, window, 0.0 if node.pad_value is None else node.pad_value), (0, 0)
    weight, bias = _tensor(node.weight, x.device), _tensor(node.bias, x.device)
    if node.groups == 1 and x.shape[2:] == window.kernel and padding == (0, 0):
        return functional.linear(x.flatten(1), weight.flatten(1), bias)[:, :, None, None]
    return functional.conv2d(x, weight, bias, window.stride, padding, window.dilation, node.groups)


def _max_pool(window: Window, x: torch.Tensor) -> torch.Tensor:
    padding = window.pads[:2]
    if padding != window.pads[2:] or any(2 * p > k for p, k in zip(padding, window.kernel, strict=True)):
        x, padding = pad(x, window, -np.inf), (0, 0)
    return functional.max_pool2d(x, window.kernel, window.stride, padding, window.dilation)


def _average_pool(window: Window, x: torch.Tensor) -> torch.Tensor:
    x = pad(x, window, 0.0)
    if window.dilation == (1, 1):
        return functional.avg_pool2d(x, window.kernel, window.stride)
    weight = x.new_full((x.shape[1], 1, *window.kernel), 1 / (window.kernel[0] * window.kernel[1]))
    return functional.conv2d(x, weight, None, window.stride, 0, window.dilation, x.shape[1])


def _resample(node: Resample, x: torch.Tensor) -> torch.Tensor:
    pixels = x.permute(0, 2, 3, 1)
    start = torch.tensor(node.start, device=x.device)
    weight = _tensor(node.weight, x.device).reshape(len(start), -1, *[1] * (2 - node.axis))
    total = pixels.index_select(1 + node.axis, start) * weight[:, 0]
    for tap in range(1, weight.shape[1]):
        total.addcmul_(pixels.index_select(1 + node.axis, start + tap), weight[:, tap])
    return total.permute(0, 3, 1, 2)


def _channels(node: Channels, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    frames = max(len(x) for x in inputs)
    parts = [x.expand(frames, -1, -1, -1).permute(0, 2, 3, 1) for x in inputs]
    if node.index.min() < 0:
        parts.append(torch.zeros_like(parts[0][..., :1]))
    joined = torch.cat(parts, dim=3)
    if not np.array_equal(node.index, np.arange(joined.shape[3])):
        joined = joined[..., torch.tensor(node.index.copy(), device=joined.device)]
    return joined.permute(0, 3, 1, 2)


def _depth_to_space(node: DepthToSpace, x: torch.Tensor) -> torch.Tensor:
    frames, _, height, width = x.shape
    blocks = x.permute(0, 2, 3, 1).reshape(frames, height, width, *node.block, -1).transpose(2, 3)
    return blocks.reshape(frames, height * node.block[0], width * node.block[1], -1).permute(0, 3, 1, 2)


def _compute(graph: FloatGraph, node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    x = inputs[0]
    match node:
        case Conv():
            return _convolve(node, x)
        case MaxPool():
            return _max_pool(node.window, x)
        case AveragePool():
            return _average_pool(node.window, x)
        case Resample():
            return _resample(node, x)
        case Add():
            return x + inputs[1]
        case Multiply():
            return x * inputs[1]
        case Clip():
            return x.clamp(node.low, node.high)
        case LeakyRelu():
            return functional.prelu(x, _tensor(node.slope, x.device))
        case Pointwise():
            return node.function(x)
        case Channels():
            return _channels(node, inputs)
        case DepthToSpace():
            return _depth_to_space(node, x)
        case ToArray():
            ordered = x if node.order == "chw" else x.permute(0, 2, 3, 1)
            return ordered.reshape(len(x), *graph.arrays[node.output])
        case ToMap():
            channels, height, width = graph.maps[node.output]
            if node.order == "chw":
                return x.reshape(-1, channels, height, width)
            return x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        case Host():
            arrays = {name: value.cpu().numpy() for name, value in zip(node.inputs, inputs, strict=True)}
            return _tensor(host.run(node, arrays), x.device)
    raise TypeError(f"{type(node).__name__} is not a node of the float graph")


def run_node(graph: FloatGraph, node: Node, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The node's output. An input that `tensors` lacks is one of the graph's constants."""
    device = next((tensors[name].device for name in node.inputs if name in tensors), "cpu")
    inputs = [
        tensors[name] if name in tensors else _tensor(graph.constants[name][None], device)
        for name in node.inputs
    ]
    result = _compute(graph, node, inputs)
    return _channels_last(result) if node.output in graph.maps else result


def input_tensors(graph: FloatGraph, inputs: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    """The graph's inputs as tensors, from uint8 (frames, height, width, channels) images or float arrays."""
    tensors = {entry.name: _tensor(inputs[entry.name], "cpu") for entry in graph.inputs}
    return {name: x.permute(0, 3, 1, 2) if name in graph.maps else x for name, x in tensors.items()}


def run(graph: FloatGraph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The graph's outputs, each as float32 `(frames, *shape)`."""
    tensors = input_tensors(graph, inputs)
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        tensors[node.output] = run_node(graph, node, tensors)
        for name in node.inputs:
            if last_reader[name] is node and name not in graph.outputs:
                tensors.pop(name, None)
    return {name: tensors[name].contiguous().numpy() for name in graph.outputs}
