"""Runs a fused float graph with torch, showing each step to an observer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from qcompile.quantizer import float_run
from qcompile.quantizer.float_graph import FloatGraph, Multiply
from qcompile.quantizer.graph import Node
from qcompile.quantizer.layers import Layer

_BATCH_VALUES = 1 << 22  # frames run together until their largest map has this many values
_MAX_BATCH_FRAMES = 64


@dataclass(frozen=True)
class Step:
    node: Node
    inputs: tuple[torch.Tensor, ...]
    total: torch.Tensor | None  # what a layer's finish is applied to, if it has one
    output: torch.Tensor


def batch_frames(graph: FloatGraph) -> int:
    largest = max(int(np.prod(shape)) for shape in (*graph.maps.values(), *graph.arrays.values()))
    return min(max(1, _BATCH_VALUES // largest), _MAX_BATCH_FRAMES)


def channels_last(x: torch.Tensor) -> np.ndarray:
    """A map as the integer reference lays it out."""
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _run_layer(graph: FloatGraph, layer: Layer, inputs: tuple[torch.Tensor, ...]) -> Step:
    if layer.learned or layer.conv.window.kernel != (1, 1):
        total = float_run.run_node(graph, layer.conv, {layer.conv.inputs[0]: inputs[0]})
    else:
        total = inputs[0][:, :, :: layer.conv.window.stride[0], :: layer.conv.window.stride[1]].clone()
    if layer.adds:
        total += inputs[1]
    if layer.finish is None:
        output = total
    elif isinstance(layer.finish, Multiply):
        output = total * inputs[1]
    else:
        output = float_run.run_node(graph, replace(layer.finish, inputs=("total",)), {"total": total})
    if layer.clips:
        clamp = torch.clamp if output.requires_grad else torch.clamp_
        output = clamp(output, layer.low, layer.high)
    return Step(layer, inputs, None if layer.finish is None else total, output)


def start(graph: FloatGraph, batch: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    """The inputs and constants, each with the batch's frames."""
    tensors = float_run.input_tensors(graph, batch)
    frames = len(batch[graph.inputs[0].name])
    for name, value in graph.constants.items():
        tensors[name] = torch.tensor(value, dtype=torch.float32).expand(frames, *value.shape)
    return tensors


def steps(graph: FloatGraph, tensors: Mapping[str, torch.Tensor]) -> Iterator[Step]:
    """Runs the nodes in order from `start`'s tensors, keeping only what a later node reads."""
    live = dict(tensors)
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        inputs = tuple(live[name] for name in node.inputs)
        if isinstance(node, Layer):
            step = _run_layer(graph, node, inputs)
        else:
            step = Step(node, inputs, None, float_run.run_node(graph, node, live))
        live[node.output] = step.output if node.output in graph.maps else step.output.detach()
        for name in node.inputs:
            if last_reader[name] is node:
                live.pop(name, None)
        yield step
