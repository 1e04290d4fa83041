"""How much of the outputs' error each 8-bit map and each layer's 8-bit weights cause, to first order."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from qcompile.quantizer import float_run, layer_run
from qcompile.quantizer.calibration import Statistics
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import ToArray, ToMap
from qcompile.quantizer.int_graph import TABLE_FRACTION_BITS, Conv, IntGraph, Table, Tensor
from qcompile.quantizer.layer_run import Step
from qcompile.quantizer.layers import MOVES, Layer
from qcompile.quantizer.reference import dequantize, quantize_map
from qcompile.quantizer.scales import Scales
from qcompile.quantizer.shifts import Shifts, per_filter
from qcompile.quantizer.workers import in_parallel

Source = tuple[str, str]  # ("map", its name) or ("weights", their layer's output)

_FRAMES = 16
_BATCH_SHARE = 4  # gradients keep every map of a batch


def _effect(gradient: torch.Tensor, error: torch.Tensor) -> float:
    """Errors add up coherently within a channel, and independently between channels and frames."""
    return float((gradient * error).sum((2, 3)).double().square().sum())


def _weight_error(
    graph: FloatGraph, layer: Layer, node: Conv, scales: Scales, statistics: Statistics
) -> Layer:
    """The layer that gives what rounding `layer`'s weights, and correcting its bias, adds to its sums."""
    unit = scales.shifts[layer.output].accumulator[:, None] / per_filter(
        layer, scales.tensors[layer.inputs[0]].scale
    )
    weight = node.weight * unit.astype(np.float32)[:, :, None, None] - layer.conv.weight
    mean = statistics.patches[layer.output].fit.mean((0, 1), dtype=torch.float32).numpy()
    bias = -(weight.sum((2, 3)) * per_filter(layer, mean)).sum(axis=1)
    return replace(layer, conv=replace(layer.conv, weight=weight, bias=bias))


def _table_values(table: Table, output: Tensor, shifts: Shifts, total: torch.Tensor) -> torch.Tensor:
    """What the table makes of `total`. Its error counts as the weights', since wider ones refine it."""
    x = shifts.centre + np.linspace(-32768, 32768, len(table.knots)) * shifts.step[0]
    y = table.knots * np.ldexp(output.scale[0], TABLE_FRACTION_BITS - table.shift[0])
    return torch.from_numpy(np.interp(total.detach().numpy(), x, y)).float()


def _gradients(
    graph: FloatGraph, statistics: Statistics, batch: Mapping[str, np.ndarray], seed: int
) -> list[Step]:
    """The steps of a run, with gradients of a random projection of every map that leaves the overlay."""
    tensors = layer_run.start(graph, batch)
    tensors = {name: x.clone().requires_grad_(name in graph.maps) for name, x in tensors.items()}
    random, projection, steps = torch.Generator().manual_seed(seed), torch.zeros(()), []
    for step in layer_run.steps(graph, tensors):
        if isinstance(step.node, ToArray):
            x, power = step.inputs[0], statistics.maps[step.node.inputs[0]].power.mean()
            weight = torch.randn(x.shape, generator=random) / np.sqrt(max(power, 1e-30) * x[0].numel())
            projection = projection + (x * weight).sum()
        elif isinstance(step.node, ToMap):
            step.output.requires_grad_()
        if step.node.output in graph.maps and not isinstance(step.node, MOVES):
            for value in (step.output, step.total):
                if value is not None and value.requires_grad:
                    value.retain_grad()
            steps.append(step)
    if projection.requires_grad:  # a comparison stops gradients
        projection.backward()
    return steps


def error_shares(
    graph: FloatGraph, integer: IntGraph, scales: Scales, statistics: Statistics
) -> Counter[Source]:
    convs = {node.output: node for node in integer.nodes if isinstance(node, Conv)}
    weight_errors = {
        layer.output: _weight_error(graph, layer, convs[layer.output], scales, statistics).conv
        for layer in graph.nodes
        if isinstance(layer, Layer) and layer.learned
    }

    def measure(job: tuple[int, Mapping[str, np.ndarray]]) -> dict[Source, float]:
        shares: dict[Source, float] = {}
        for step in _gradients(graph, statistics, job[1], seed=job[0]):
            name, output, gradient = step.node.output, step.output.detach(), step.output.grad
            if gradient is None:
                continue
            real, tensor = layer_run.channels_last(output), scales.tensors[name]
            error = torch.from_numpy(dequantize(quantize_map(real, tensor), tensor) - real)
            shares["map", name] = _effect(gradient, error.permute(0, 3, 1, 2))
            if isinstance(step.node, Layer) and step.node.learned:
                conv = weight_errors[name]
                error = float_run.run_node(graph, conv, {conv.inputs[0]: step.inputs[0].detach()})
                unclipped = (output > step.node.low) & (output < step.node.high)
                through = step.total.grad if step.total is not None else gradient * unclipped
                shares["weights", name] = 0.0 if through is None else _effect(through, error)
                if isinstance(finish := convs[name].finish, Table) and step.total is not None:
                    error = _table_values(finish, tensor, scales.shifts[name], step.total)
                    error = error.clamp(step.node.low, step.node.high) - output
                    shares["weights", name] += _effect(gradient, error)
        return shares

    data = statistics.held_out.subset(range(min(len(statistics.held_out), _FRAMES)))
    total: Counter[Source] = Counter()
    batches = data.batches(max(1, layer_run.batch_frames(graph) // _BATCH_SHARE))
    for shares in in_parallel(measure, enumerate(batches)):
        total.update(shares)
    return total
