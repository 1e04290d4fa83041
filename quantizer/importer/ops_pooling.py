"""Converters for pooling and resizing."""

import math
from dataclasses import replace

import numpy as np
import onnx

from qcompile.quantizer import host, limits
from qcompile.quantizer.float_graph import AveragePool, Pointwise
from qcompile.quantizer.graph import MaxPool, Pair, Window
from qcompile.quantizer.importer import arm, layout
from qcompile.quantizer.importer.draft import Draft, Value, more_padding
from qcompile.quantizer.importer.expressions import X, call, variable
from qcompile.quantizer.importer.operation import Operation, converts, evaluate
from qcompile.quantizer.importer.ops_layers import either_way_up, image_layout, read_window, require_output
from qcompile.quantizer.importer.ops_movement import take
from qcompile.quantizer.importer.views import View


def _pool_windows(op: Operation) -> tuple[Window, Window]:
    """The window as stated, and with the further padding that `ceil_mode` amounts to."""
    x = op.inputs[0]
    stated = read_window(op, x.shape[2:] if op.type.startswith("Global") else op.attribute("kernel_shape"))
    pads = list(stated.pads)
    if op.attribute("ceil_mode", 0):
        for axis, size in enumerate((1, *x.shape[2:])[-2:]):
            stride = stated.stride[axis]
            room = size + pads[axis] + pads[axis + 2] - stated.extent(axis)
            last_start = math.ceil(room / stride) * stride
            if last_start >= size + pads[axis]:  # a window may not start in the padding at the end
                last_start -= stride
            pads[axis + 2] = max(pads[axis + 2] + last_start - room, 0)
    window = replace(stated, pads=(pads[0], pads[1], pads[2], pads[3]))
    require_output(window, x)
    return stated, window


def _window_taps(window: Window, axis: int, size: Pair) -> np.ndarray:
    """The position of each tap of each window along an axis. Padding lies outside the map."""
    starts = np.arange(window.output_size(*size)[axis]) * window.stride[axis] - window.pads[axis]
    return starts[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]


def add_pool(draft: Draft, kind: type[MaxPool | AveragePool], source: str, window: Window) -> str:
    return source if window == Window() else draft.add_windowed(kind, source, window)


def _maximum_positions(draft: Draft, x: View, window: Window, by_columns: bool) -> Value:
    """Where in `x` each window has its first maximum. The ARM searches a copy of every window."""
    limits.ARM_INDEX.require(x.size <= host.MAX_INDEX, f"it numbers {x.size:,} values")
    planes = layout.Layout(x.ndim).planes(x)
    channels, height, width = planes.shape
    rows, columns = (_window_taps(window, axis, (height, width)) for axis in (0, 1))
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    shape = channels, *inside.shape[:2], math.prod(window.kernel)
    pixels = np.where(inside, rows * width + columns, -1).ravel()
    flat = View.of(layout.to_array(draft, planes), (channels, height * width))
    taps = layout.reshape(draft, take(draft, flat, {1: pixels}, -math.inf), shape)
    numbers = (columns * height + rows if by_columns else rows * width + columns).ravel()
    starts = np.arange(0, numbers.size, shape[-1]).reshape(*shape[1:3], 1)
    best = arm.compute(draft, X + variable(1), arm.reduce(draft, "argmax", taps, [3]), starts)
    plane_starts = np.arange(channels).reshape(-1, 1, 1, 1) * height * width
    found = arm.compute(draft, X + variable(1), arm.gather(draft, numbers, best, 0), plane_starts)
    return found.reshape((1, channels, *shape[5 - x.ndim : 3]))


@converts("MaxPool", "GlobalMaxPool")
@either_way_up
def _max_pool(draft: Draft, op: Operation) -> list[Value]:
    x, by_columns = op.inputs[0], bool(op.attribute("storage_order", 0))
    lying = image_layout(x)
    _, window = _pool_windows(op)
    positions = [_maximum_positions(draft, x, window, by_columns)] if any(op.used_outputs[1:]) else []
    planes = lying.planes(x)
    if planes.fill <= np.finfo(np.float32).min:  # padding that never wins is the pool's own
        planes, pads = layout.strip_padding(planes)
        window = more_padding(window, pads)
    return [lying.tensor(draft, add_pool(draft, MaxPool, layout.to_map(draft, planes), window)), *positions]


def _is_across_channels(op: Operation) -> bool:
    """Whether this is the 3-D pool that PyTorch's LocalResponseNorm exports to."""
    if op.inputs[0].ndim != 5 or op.attribute("kernel_shape", [])[1:] != [1, 1]:
        return False
    op.without_effect("ceil_mode", "count_include_pad")
    is_dense = {*op.attribute("strides", []), *op.attribute("dilations", [])} <= {1}
    return is_dense and not any(op.attribute("pads", [])) and "SAME" not in op.attribute("auto_pad", "")


@converts("AveragePool", "GlobalAveragePool")
@either_way_up
def _average_pool(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    if _is_across_channels(op):
        depth = op.attribute("kernel_shape")[0]
        return arm.compute(draft, X / float(depth), arm.sliding_sum(draft, x, 2, depth))
    lying = image_layout(x)
    stated, window = _pool_windows(op)
    source = layout.to_map(draft, lying.planes(x))
    size = draft.maps[source][1:]
    counted_pads = stated.pads if op.attribute("count_include_pad", 0) else (0, 0, 0, 0)
    taps, is_uniform = [], True
    for axis in (0, 1):
        positions = _window_taps(window, axis, size)
        counted = (positions >= -counted_pads[axis]) & (positions < size[axis] + counted_pads[axis + 2])
        inside = (positions >= 0) & (positions < size[axis])
        taps.append((positions, inside / np.maximum(counted.sum(axis=1, keepdims=True), 1)))
        is_uniform &= bool(counted.all())
    if is_uniform:
        return lying.tensor(draft, add_pool(draft, AveragePool, source, window))
    for axis, (positions, weights) in enumerate(taps):
        source = draft.add_resample(source, axis, positions, weights)
    return lying.tensor(draft, source)


@converts("LpPool", "GlobalLpPool")
def _lp_pool(draft: Draft, op: Operation) -> Value:
    x, power = op.inputs[0], float(op.attribute("p", 2))
    lying = image_layout(x)
    _, window = _pool_windows(op)
    source = layout.to_map(draft, lying.planes(x))
    raised = call("pow", call("abs", X), power)
    source = draft.add_map(Pointwise, [source], draft.maps[source], kind="composite", function=raised)
    mean = add_pool(draft, AveragePool, source, window)
    root = call("pow", call("max", X, 0.0) * float(math.prod(window.kernel)), 1 / power)
    return lying.tensor(
        draft, draft.add_map(Pointwise, [mean], draft.maps[mean], kind="composite", function=root)
    )


def _resize_amounts(op: Operation) -> tuple[bool, dict[int, float]]:
    """Whether the amounts are sizes or else scales, and the amount for each axis that changes."""
    x = op.inputs[0]
    axes = [axis % x.ndim for axis in op.attribute("axes", range(x.ndim))]
    sizes = op.constant(3, "sizes", [])
    if sizes.size:
        return True, {
            axis: size for axis, size in zip(axes, sizes.tolist(), strict=True) if size != x.shape[axis]
        }
    scales = op.constant(2 if op.opset >= 11 else 1, "scales")
    return False, {axis: scale for axis, scale in zip(axes, scales.tolist(), strict=True) if scale != 1}


def _resize_taps(op: Operation, size: int, is_size: bool, amount: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights that one axis is resized with.

    ONNX has dozens of rounding and alignment rules for this, so they are measured, not restated: onnxruntime
    resizes a ramp, which shows where each output lies, and combs, which each show one tap per output.
    """
    period = min(size, 8 + 4 * math.ceil(size / amount if is_size else 1 / amount))
    positions = np.arange(size)
    lines = np.vstack([positions, positions % period == np.arange(period)[:, None]]).astype(np.float32)
    probe = np.repeat(lines[None, :, :, None], 2, axis=3)
    scales = np.array([1, 1, amount, 2], np.float32)
    kept = [a for a in op.node.attribute if a.name not in ("axes", "scales")]
    op.without_effect(*(attribute.name for attribute in kept))
    inputs: dict[str, np.ndarray | None] = {"x": probe, "scales": scales}
    if op.opset >= 11:
        empty = np.zeros(0, np.float32)
        inputs = {"x": probe, "roi": empty, "scales": empty if is_size else scales}
        inputs |= {"sizes": np.array([1, len(lines), amount, 4], np.int64)} if is_size else {}
    node = onnx.NodeProto(op_type=op.type, input=inputs, output=["y"], attribute=kept)
    result = evaluate(node, max(op.opset, 9), list(inputs.values()))[0][0, :, :, 0].astype(float)
    centres, weights = result[0][:, None], result[1:].T
    combs = np.arange(period)
    nearest = combs + period * np.clip(np.rint((centres - combs) / period), 0, (size - 1 - combs) // period)
    return nearest.astype(int), np.where(np.abs(weights) < 1e-6, 0, weights)


def _resize_on_arm(draft: Draft, x: Value, axis: int, positions: np.ndarray, weights: np.ndarray) -> Value:
    matrix = np.zeros((x.shape[axis], len(positions)))
    np.add.at(matrix, (positions, np.arange(len(positions))[:, None]), weights)
    return arm.matmul(draft, arm.move_axis(x, axis, -1), matrix).move_axis(-1, axis)


@converts("Resize", "Upsample")
def _resize(draft: Draft, op: Operation) -> Value:
    mode = op.attribute("coordinate_transformation_mode")
    policy = op.attribute("keep_aspect_ratio_policy", "stretch")
    limits.RESIZE.require(mode != "tf_crop_and_resize", "it crops a region")
    limits.RESIZE.require(policy == "stretch", f"it has keep_aspect_ratio_policy={policy!r}")
    x = op.inputs[0]
    is_size, amounts = _resize_amounts(op)
    if not amounts:
        op.without_effect(*(attribute.name for attribute in op.node.attribute))
        return x
    taps = {axis: _resize_taps(op, x.shape[axis], is_size, amount) for axis, amount in amounts.items()}
    is_nearest = all(np.isin(weights, (0, 1)).all() for _, weights in taps.values())
    if is_nearest and (op.in_head or op.is_integer) and not draft.is_map(x):  # such as class numbers
        return take(draft, x, {axis: positions[weights == 1] for axis, (positions, weights) in taps.items()})
    order = sorted(taps, key=lambda axis: len(taps[axis][0]) / x.shape[axis])  # the smallest map in between
    choices = [layout.find_layout(draft, x), *layout.layouts(x.shape)]
    lying = next((choice for choice in choices if choice and taps.keys() <= choice.spatial_axes.keys()), None)
    if lying is None or any(weights.min() < 0 for _, weights in taps.values()):
        for axis in order:
            x = _resize_on_arm(draft, x, axis, *taps[axis])
        return x
    result = layout.to_map(draft, lying.planes(x))
    for axis in order:
        result = draft.add_resample(result, lying.spatial_axes[axis], *taps[axis])
    return lying.tensor(draft, result)


def reduce_on_overlay(
    draft: Draft, kind: type[MaxPool | AveragePool], x: View, axes: list[int]
) -> View | None:
    """A mean or maximum over spatial axes of a map, as a pool. Reduced axes stay, with a size of 1."""
    if not draft.is_map(x):
        return None
    _, height, width = draft.base_shape(x)
    inside = View(x.bases, 0, tuple(x.steps[axis] for axis in axes))
    outside = [np.zeros(1, int) if axis in axes else steps for axis, steps in enumerate(x.steps)]
    area = height * width
    whole_planes = not (x.has_holes or x.offset % area or any((steps % area).any() for steps in outside))
    if whole_planes and inside.is_permutation(area):
        pooled = add_pool(draft, kind, layout.join_bases(draft, x), Window((height, width)))
        return View((pooled,), x.offset // area, tuple(steps // area for steps in outside))
    lying = layout.find_layout(draft, x)
    if lying is None or not set(axes) <= lying.spatial_axes.keys():
        return None
    kernel = [1, 1]
    for axis in axes:
        kernel[lying.spatial_axes[axis]] = x.shape[axis]
    source = layout.to_map(draft, lying.planes(x))
    return lying.tensor(draft, add_pool(draft, kind, source, Window((kernel[0], kernel[1]))))
