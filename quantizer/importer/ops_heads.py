"""Converters for reductions, normalisations and the selection of results. Most of these run on the ARM."""

import functools
import math

import numpy as np

from qcompile.quantizer import host, limits
from qcompile.quantizer.float_graph import Add, AveragePool
from qcompile.quantizer.graph import MaxPool, Window
from qcompile.quantizer.importer import arm, layout
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import Expression, X, call, variable
from qcompile.quantizer.importer.operation import Operation, converts
from qcompile.quantizer.importer.ops_movement import gather_elements, take
from qcompile.quantizer.importer.ops_pooling import reduce_on_overlay
from qcompile.quantizer.importer.views import View

Y, Z = variable(1), variable(2)
_MOST_ADDED_TERMS = 4  # a longer sum of channels is a convolution

# The formula before, the ARM's reduction, and the formula after, in which Y is the number of values.
_REDUCTIONS: dict[str, tuple[Expression, str, Expression]] = {
    "ReduceSum": (X, "sum", X),
    "ReduceMean": (X, "sum", X / Y),
    "ReduceMax": (X, "max", X),
    "ReduceMin": (-X, "max", -X),
    "ReduceL1": (call("abs", X), "sum", X),
    "ReduceL2": (X * X, "sum", call("sqrt", X)),
    "ReduceSumSquare": (X * X, "sum", X),
}


def _reduce_on_arm(draft: Draft, op_type: str, x: Value, axes: list[int]) -> Value:
    if op_type == "ReduceLogSumExp":
        peak = arm.reduce(draft, "max", x, axes)
        total = arm.reduce(draft, "sum", arm.compute(draft, call("exp", X - Y), x, peak), axes)
        return arm.compute(draft, call("log", X) + Y, total, peak)
    before, reduction, after = _REDUCTIONS[op_type]
    total = arm.reduce(draft, reduction, arm.compute(draft, before, x), axes)
    return arm.compute(draft, after, total, np.array(x.size // total.size, np.float32))


def _dropping(draft: Draft, op: Operation, x: Value, axes: list[int]) -> Value:
    if op.attribute("keepdims", 1):
        return x
    return layout.reshape(draft, x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _sum_channels(draft: Draft, x: View, axes: list[int], averaged: bool) -> View | None:
    """A sum over axes that only step through a map's channels. Reduced axes stay, with a size of 1."""
    if not draft.is_map(x) or x.has_holes:
        return None
    _, height, width = draft.base_shape(x)
    area = height * width
    kept = View(x.bases, 0, tuple(steps[:1] if k in axes else steps for k, steps in enumerate(x.steps)))
    terms = View(x.bases, x.offset, tuple(x.steps[axis] for axis in axes)).positions()
    across = [k for k, steps in enumerate(kept.steps) if not (steps % area).any()]
    inside = View(x.bases, 0, tuple(steps for k, steps in enumerate(kept.steps) if k not in across))
    if (terms % area).any() or not inside.is_permutation(area):
        return None
    firsts = View(x.bases, 0, tuple(kept.steps[k] for k in across))
    index = np.add.outer(firsts.positions(), terms).ravel() // area
    weight = np.full((firsts.size, len(terms), 1, 1), 1 / len(terms) if averaged else 1)
    if len(terms) <= _MOST_ADDED_TERMS:
        parts = [layout.pick_channels(draft, x.bases, part) for part in index.reshape(firsts.size, -1).T]
        total = functools.reduce(lambda a, b: draft.add_map(Add, [a, b], draft.maps[a]), parts)
        total = draft.add_affine(total, weight.flat[0], 0.0)
    else:
        picked = layout.pick_channels(draft, x.bases, index)
        total = draft.add_conv(picked, weight, None, Window(), groups=firsts.size)
    renumbered = dict(zip(across, View.of(total, firsts.shape).steps, strict=True))
    steps = (renumbered[k] * area if k in across else steps for k, steps in enumerate(kept.steps))
    return View((total,), 0, tuple(steps))


@converts(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    stated = op.constant(1, "axes", [] if op.attribute("noop_with_empty_axes", 0) else range(x.ndim))
    axes = sorted({axis % x.ndim for axis in stated.ravel().tolist()})
    result: Value | None = None
    if op.type in ("ReduceMean", "ReduceSum", "ReduceMax"):
        pooled = reduce_on_overlay(draft, MaxPool if op.type == "ReduceMax" else AveragePool, x, axes)
        if pooled and op.type == "ReduceSum":
            pooled = layout.rebased(pooled, draft.add_affine(pooled.bases[0], x.size / pooled.size, 0.0))
        result = pooled
    if not result and op.type in ("ReduceMean", "ReduceSum") and not (op.in_head or op.in_norm):
        result = _sum_channels(draft, x, axes, op.type == "ReduceMean")
    return _dropping(draft, op, result or _reduce_on_arm(draft, op.type, x, axes), axes)


@converts("ArgMax", "ArgMin")
def _arg_max(draft: Draft, op: Operation) -> Value:
    x, axis = op.inputs[0], op.axis(0)
    last = x.shape[axis] - 1
    limits.ARM_INDEX.require(last < host.MAX_INDEX, f"it searches {last + 1:,} values")
    from_end = op.attribute("select_last_index", 0)
    if from_end:
        x = take(draft, x, {axis: np.arange(last, -1, -1)})
    found = arm.reduce(draft, "argmax", arm.compute(draft, X if op.type == "ArgMax" else -X, x), [axis])
    return _dropping(draft, op, arm.compute(draft, float(last) - X if from_end else X, found), [axis])


@converts("TopK")
def _top_k(draft: Draft, op: Operation) -> list[Value]:
    op.without_effect("sorted")  # any order is allowed without it
    x, axis, count = op.inputs[0], op.axis(-1), op.constant(1, "k").item()
    keys = arm.compute(draft, X if op.attribute("largest", 1) else -X, x)
    step = host.TopK(*arm.around(x.shape, axis), count)
    positions = arm.add(draft, step, [keys], arm.resized(x.shape, axis, count))
    return [gather_elements(draft, x, positions, axis), positions]


@converts("Softmax", "LogSoftmax")
def _softmax(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    axis = op.axis(-1 if op.opset >= 13 else 1)
    axes = [axis] if op.opset >= 13 else list(range(axis, x.ndim))
    if op.type == "Softmax":
        sizes = x.shape[:axis], x.shape[axis : axes[-1] + 1], x.shape[axes[-1] + 1 :]
        return arm.add(draft, host.Softmax(*map(math.prod, sizes)), [x], x.shape)
    shifted = arm.compute(draft, X - Y, x, arm.reduce(draft, "max", x, axes))  # or large logits lose digits
    total = arm.reduce(draft, "sum", arm.compute(draft, call("exp", X), shifted), axes)
    return arm.compute(draft, X - call("log", Y), shifted, total)


def _standardised(draft: Draft, op: Operation, x: Value, first_axis: int) -> tuple[Value, Value, Value]:
    """The result, the mean, and one over the standard deviation."""
    op.without_effect("stash_type")  # the ARM works in float32
    axes = list(range(first_axis, x.ndim))
    mean = _reduce_on_arm(draft, "ReduceMean", x, axes)
    if op.type != "RMSNormalization":
        x = arm.compute(draft, X - Y, x, mean)
    variance = _reduce_on_arm(draft, "ReduceMean", arm.compute(draft, X * X, x), axes)
    gain = arm.compute(draft, 1.0 / call("sqrt", X + op.attribute("epsilon", 1e-5)), variance)
    return arm.compute(draft, X * Y, x, gain), mean, gain


@converts("LayerNormalization", "RMSNormalization")
def _layer_normalization(draft: Draft, op: Operation) -> list[Value]:
    x, mean, gain = _standardised(draft, op, op.inputs[0], op.axis(-1))
    return [arm.compute(draft, X * Y if op.optional(2) is None else X * Y + Z, x, *op.inputs[1:]), mean, gain]


@converts("InstanceNormalization", "GroupNormalization")
def _group_normalization(draft: Draft, op: Operation) -> Value:
    x, scale, bias = op.inputs
    frames, groups = x.shape[0], op.attribute("num_groups", x.shape[1])
    grouped = layout.reshape(draft, x, (frames, groups, x.size // frames // groups))
    result, _, _ = _standardised(draft, op, grouped, 2)
    result = result.reshape((frames, scale.size, x.size // frames // scale.size))
    scale, bias = (value.reshape((value.size, 1)) for value in (scale, bias))
    return arm.compute(draft, X * Y + Z, result, scale, bias).reshape(x.shape)


@converts("LpNormalization")
def _lp_normalization(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    norm = _reduce_on_arm(draft, "ReduceL1" if op.attribute("p", 2) == 1 else "ReduceL2", x, [op.axis(-1)])
    return arm.compute(draft, X / (Y + call("equal", Y, 0.0)), x, norm)


@converts("LRN")
def _local_response_normalization(draft: Draft, op: Operation) -> Value:
    x, size = op.inputs[0], op.attribute("size")
    frames, channels, area = arm.around(x.shape, 1)
    squares = arm.compute(draft, X * X, x).reshape((frames, channels, area))
    margins = np.zeros((frames, (size - 1) // 2, area)), np.zeros((frames, size // 2, area))
    padded = arm.concatenate(draft, [part for part in (margins[0], squares, margins[1]) if part.size], 1)
    total = arm.sliding_sum(draft, padded, 1, size)
    base = Y * (op.attribute("alpha", 1e-4) / size) + op.attribute("bias", 1.0)
    return arm.compute(draft, X / call("pow", base, op.attribute("beta", 0.75)), x, total.reshape(x.shape))


def _corners(draft: Draft, boxes: Value, centred: bool) -> View:
    """Boxes as (low, low, high, high), which is the one form that the ARM's NMS takes."""
    view = View.of(layout.to_array(draft, boxes), boxes.shape)
    first, second = view.take(2, np.arange(2)), view.take(2, np.arange(2, 4))
    formulas = (X - Y * 0.5, X + Y * 0.5) if centred else (call("min", X, Y), call("max", X, Y))
    return arm.concatenate(draft, [arm.compute(draft, formula, first, second) for formula in formulas], 2)


@converts("NonMaxSuppression")
def _non_max_suppression(draft: Draft, op: Operation) -> Value:
    boxes, scores = op.inputs[:2]
    frames, classes, count = scores.shape
    limits.ONE_FRAME.require(frames == 1, f"its scores have the shape {list(scores.shape)}")
    per_class = min(op.constant(2, "max_output_boxes_per_class", 0).item(), count)
    if per_class <= 0:
        return np.zeros((0, 3), np.int64)
    overlap = float(op.constant(3, "iou_threshold", 0.0).item())
    least_score = float(op.constant(4, "score_threshold", np.finfo(np.float32).min).item())
    draft.notes.append(
        f"{draft.layer} always gives {classes * per_class} rows. Those that hold no box are -1, and what is "
        "gathered with them is 0."
    )
    corners = _corners(draft, boxes, bool(op.attribute("center_point_box", 0)))
    step = host.Nms(count, classes, per_class, overlap, least_score)
    return arm.add(draft, step, [corners, scores], (classes * per_class, 3))
