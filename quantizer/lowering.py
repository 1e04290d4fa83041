"""Writes the integer graph, once every scale is known."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qcompile.quantizer import float_graph, int_graph, rounding, tables
from qcompile.quantizer.calibration import Patches
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph, LeakyRelu, Multiply, Pointwise
from qcompile.quantizer.graph import Node
from qcompile.quantizer.int_graph import (
    MAX_POST_SHIFT,
    SLOPE_FRACTION_BITS,
    TABLE_FRACTION_BITS,
    Finish,
    IntGraph,
    Tensor,
)
from qcompile.quantizer.layers import Layer, layers_of
from qcompile.quantizer.reference import quantize_map
from qcompile.quantizer.scales import Scales
from qcompile.quantizer.shifts import INT16_MAX, Shifts, octaves, per_filter, product_unit, reach
from qcompile.quantizer.ties import readers_of
from qcompile.quantizer.workers import Progress, in_parallel

RoundingCache = dict[tuple[str, str, bytes, bytes], tuple[np.ndarray, np.ndarray]]

_NARROW_RESAMPLE_BITS = 6
_WIDE_RESAMPLE_BITS = 14
_BETWEEN_AXES_BITS = 7  # the fraction that an 8-bit map keeps between its two resampled axes


def _steps(value: np.ndarray | float, tensor: Tensor) -> np.ndarray:
    """The nearest integers of the tensor's type, per channel."""
    limits = np.iinfo(tensor.dtype)
    return np.clip(np.rint(value / tensor.scale) + tensor.zero_point, limits.min, limits.max).astype(np.int64)


def _table(layer: Layer, output: Tensor, shifts: Shifts) -> Finish:
    size = (reach(output) * output.scale).max()
    knots = tables.fit_knots(layer, shifts.centre, shifts.step[0], -size, size)
    least = max(np.abs(knots).max(), np.abs(np.diff(knots)).max(), size * 2.0**-8) / (INT16_MAX - 1)
    shift = np.minimum(octaves(output.scale / least) + TABLE_FRACTION_BITS, MAX_POST_SHIFT)
    unit = np.ldexp(output.scale[0], TABLE_FRACTION_BITS - shift[0])
    return int_graph.Table(
        knots=np.rint(knots / unit).astype(np.int16), shift=shift, offset=output.zero_point
    )


def _finish(layer: Layer, tensors: Mapping[str, Tensor], shifts: Shifts) -> Finish | None:
    output = tensors[layer.output]
    if layer.finish is None:
        return None
    if isinstance(layer.finish, Pointwise):
        return _table(layer, output, shifts)
    shift = octaves(output.scale / (shifts.step * product_unit(layer, tensors)))
    if isinstance(layer.finish, Multiply):
        return int_graph.Product(shift=shift, offset=output.zero_point)
    assert isinstance(layer.finish, LeakyRelu)
    slope = np.rint(np.ldexp(layer.finish.slope, SLOPE_FRACTION_BITS))
    if np.abs(slope).max() > INT16_MAX:
        raise UserError(
            f"layer {layer.finish.name!r} has a negative slope of {np.abs(layer.finish.slope).max():g}, and "
            "the overlay's slopes are below 8: write it as relu(x) - slope * relu(-x)"
        )
    return int_graph.Slope(slope=slope.astype(np.int16), shift=shift, offset=output.zero_point)


def _conv(
    layer: Layer, tensors: Mapping[str, Tensor], shifts: Shifts, patches: Patches | None, cache: RoundingCache
) -> Node:
    source, output = tensors[layer.inputs[0]], tensors[layer.output]
    key = (layer.output, shifts.weight_type, source.scale.tobytes(), shifts.accumulator.tobytes())
    if key not in cache:
        cache[key] = rounding.round_weights(layer, source, shifts, patches)
    weight, lost = cache[key]
    real_bias = layer.conv.bias.astype(np.float64) - shifts.centre
    bias = np.rint(real_bias / shifts.accumulator + lost).astype(np.int64)
    if source.zero_point.any():
        bias -= (weight.sum(axis=(2, 3), dtype=np.int64) * per_filter(layer, source.zero_point)).sum(axis=1)
    if layer.finish is None:
        bias += output.zero_point << shifts.shift
    operand_shift = None
    if layer.adds:
        operand = tensors[layer.inputs[1]]
        operand_shift = octaves(operand.scale / shifts.accumulator)
        bias -= operand.zero_point << operand_shift
    return int_graph.Conv(
        name=layer.name,
        inputs=layer.inputs,
        output=layer.output,
        weight=weight,
        bias=bias,
        window=layer.conv.window,
        groups=layer.conv.groups,
        pad_value=_steps(0.0 if layer.conv.pad_value is None else layer.conv.pad_value, source),
        shift=shifts.shift,
        low=_steps(layer.low, output),
        high=_steps(layer.high, output),
        operand_shift=operand_shift,
        finish=_finish(layer, tensors, shifts),
    )


def _resample_weights(real: np.ndarray) -> tuple[np.ndarray, int]:
    """Integer weights and their fraction bits. Rounding is carried along each row, to keep its sum."""
    for bits in range(_NARROW_RESAMPLE_BITS + 1):
        if np.allclose(real * 2**bits, np.rint(real * 2**bits), rtol=0, atol=1e-4):
            return np.rint(real * 2**bits).astype(np.int8), bits
    wanted = np.cumsum(real.astype(np.float64), axis=1) * 2**_WIDE_RESAMPLE_BITS
    weight = np.zeros(real.shape, np.int16)
    for tap in range(real.shape[1]):
        weight[:, tap] = rounding.round_wide(np.maximum(wanted[:, tap] - weight.sum(axis=1), 0))
    return weight, _WIDE_RESAMPLE_BITS


def _resample(node: float_graph.Resample, source: Tensor, output: Tensor) -> Node:
    weight, bits = _resample_weights(node.weight)
    shift = bits + int(octaves(output.scale / source.scale)[0])
    return int_graph.Resample(
        name=node.name,
        inputs=node.inputs,
        output=node.output,
        axis=node.axis,
        start=node.start,
        weight=weight,
        zero=source.zero_point,
        bias=output.zero_point << shift,
        shift=shift,
    )


def _widen_between_axes(graph: FloatGraph, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Lets a resize round to 8 bits once, after its second axis."""
    widened, readers = dict(tensors), readers_of(graph)
    for node in graph.nodes:
        if isinstance(node, float_graph.Resample) and widened[node.inputs[0]].dtype != "int16":
            bits, tensor = min(_resample_weights(node.weight)[1], _BETWEEN_AXES_BITS), tensors[node.output]
            if bits and all(isinstance(reader, float_graph.Resample) for reader in readers[node.output]):
                scale, zero = np.ldexp(tensor.scale, -bits), np.zeros_like(tensor.zero_point)
                widened[node.output] = replace(tensor, dtype="int16", scale=scale, zero_point=zero)
    return widened


def lower(
    graph: FloatGraph,
    scales: Scales,
    patches: Mapping[str, Patches],
    cache: RoundingCache,
    progress: Progress,
) -> IntGraph:
    """`cache` spares rounding a layer again when only other layers' widths have changed."""
    tensors = _widen_between_axes(graph, scales.tensors)

    def convert(layer: Layer) -> Node:
        return _conv(layer, tensors, scales.shifts[layer.output], patches.get(layer.output), cache)

    layers = sorted(layers_of(graph), key=lambda layer: -layer.conv.weight.size)
    nodes: dict[str, Node] = {node.output: node for node in graph.nodes}
    for done, conv in enumerate(in_parallel(convert, layers)):
        nodes[conv.output] = conv
        progress("Rounding", done + 1, len(layers))
    for node in graph.nodes:
        if isinstance(node, float_graph.Resample):
            nodes[node.output] = _resample(node, tensors[node.inputs[0]], tensors[node.output])

    constants = dict(graph.constants)
    for name in graph.constants:
        if name in tensors:
            constants[name] = quantize_map(constants[name].transpose(1, 2, 0), tensors[name]).transpose(
                2, 0, 1
            )
    return IntGraph(
        graph.name, graph.inputs, graph.outputs, tuple(nodes.values()), tensors, graph.arrays, constants
    )
