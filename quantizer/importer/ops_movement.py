"""Converters for the operators that only move values."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qcompile.quantizer import limits
from qcompile.quantizer.importer import arm, layout, views
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import X, call, variable
from qcompile.quantizer.importer.operation import Operation, converts
from qcompile.quantizer.importer.views import Irregular, View


@converts("Identity")
def _identity(draft: Draft, op: Operation) -> Value:
    return op.inputs[0]


@converts("Dropout")
def _dropout(draft: Draft, op: Operation) -> list[Value]:
    op.without_effect("ratio", "seed")  # every model is compiled in evaluation mode
    return [op.inputs[0], np.broadcast_to(True, op.inputs[0].shape)]


@converts("Reshape")
def _reshape(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    op.without_effect("allowzero")  # an empty tensor is a constant, and does not come here
    shape = [size or x.shape[axis] for axis, size in enumerate(op.constant(1, "shape").tolist())]
    if -1 in shape:
        shape[shape.index(-1)] = x.size // -math.prod(shape)
    return layout.reshape(draft, x, shape)


@converts("Flatten")
def _flatten(draft: Draft, op: Operation) -> Value:
    x, axis = op.inputs[0], op.attribute("axis", 1)
    return layout.reshape(draft, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    axes = op.constant(1, "axes", [axis for axis, size in enumerate(x.shape) if size == 1]) % max(x.ndim, 1)
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("Unsqueeze")
def _unsqueeze(draft: Draft, op: Operation) -> Value:
    x, axes = op.inputs[0], op.constant(1, "axes").ravel()
    shape = list(x.shape)
    for axis in sorted(axes % (x.ndim + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@converts("Transpose")
def _transpose(draft: Draft, op: Operation) -> Value:
    return op.inputs[0].transpose(op.attribute("perm", range(op.inputs[0].ndim)[::-1]))


@converts("Expand")
def _expand(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    return x.broadcast(np.broadcast_shapes(x.shape, op.constant(1, "shape").tolist()))


def _shuffled(draft: Draft, view: View) -> View:
    """Carries out a pending pixel shuffle: the overlay could not do it once it had been cropped or padded."""
    found = layout.find_layout(draft, view) if draft.is_map(view) and view.ndim > 2 else None
    if found and not layout.is_simple(draft, found.planes(view)):
        return layout.placed(draft, view, found)
    return view


def take(draft: Draft, view: View, picks: dict[int, np.ndarray], fill: float = 0.0) -> Value:
    """Picks along several axes. The index -1 gives padding."""
    if any((indices < 0).all() for indices in picks.values()):
        return np.full([len(picks.get(k, steps)) for k, steps in enumerate(view.steps)], fill, np.float32)
    result = _shuffled(draft, view) if view.ndim == 3 or picks.keys() - {0, 1} else view
    for axis, indices in picks.items():
        result = layout.moved(draft, result, partial(View.take, axis=axis, indices=indices, fill=fill))
    return result


@converts("Tile")
def _tile(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    repeats = enumerate(zip(x.shape, op.constant(1, "repeats"), strict=True))
    return take(draft, x, {axis: np.tile(np.arange(size), count) for axis, (size, count) in repeats})


@converts("Slice")
def _slice(draft: Draft, op: Operation) -> Value:
    x, starts, ends = op.inputs[0], op.constant(1, "starts"), op.constant(2, "ends")
    axes, steps = op.constant(3, "axes", range(len(starts))), op.constant(4, "steps", [1] * len(starts))
    picks = {}
    for axis, start, end, step in zip(axes.tolist(), starts.tolist(), ends, steps, strict=True):
        size = x.shape[axis]
        picks[axis % x.ndim] = np.arange(size)[max(start, -size) : end : step]
    return take(draft, x, picks)


@converts("Split")
def _split(draft: Draft, op: Operation) -> list[Value]:
    x, axis = op.inputs[0], op.axis(0)
    count = op.attribute("num_outputs", len(op.node.output))
    sizes = op.constant(1, "split", [math.ceil(x.shape[axis] / count)] * count)
    parts = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
    return [take(draft, x, {axis: part}) for part in parts]


def wrapped(draft: Draft, op: Operation, indices: Value, size: int) -> Value:
    """Indices counted from the start. After NMS, -1 marks a row that is not in use, and gathers zeros."""
    if op.after_nms and isinstance(indices, View):
        return indices
    return arm.compute(draft, X + call("less", X, 0.0) * float(size), indices)


@converts("Gather")
def _gather(draft: Draft, op: Operation) -> Value:
    (data, indices), axis = op.inputs, op.axis(0)
    size = data.shape[axis]
    if isinstance(indices, View):
        return arm.gather(draft, data, wrapped(draft, op, indices, size), axis)
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise ValueError(f"an index is outside -{size}..{size - 1}")
    taken = take(draft, data, {axis: indices.ravel() % size})
    return layout.reshape(draft, taken, arm.resized(data.shape, axis, *indices.shape))


def gather_elements(draft: Draft, data: Value, indices: Value, axis: int) -> Value:
    strides = [math.prod(data.shape[k + 1 :]) for k in range(data.ndim)]
    others = np.ix_(*(np.arange(1 if k == axis else n) * strides[k] for k, n in enumerate(indices.shape)))
    position = X * float(strides[axis]) + variable(1) - call("less", X, 0.0) * float(data.size)
    return arm.gather_flat(draft, data, arm.compute(draft, position, indices, np.asarray(sum(others))))


@converts("GatherElements")
def _gather_elements(draft: Draft, op: Operation) -> Value:
    (data, indices), axis = op.inputs, op.axis(0)
    return gather_elements(draft, data, wrapped(draft, op, indices, data.shape[axis]), axis)


@converts("GatherND")
def _gather_nd(draft: Draft, op: Operation) -> Value:
    data, indices = op.inputs
    batch_rank, depth = op.attribute("batch_dims", 0), indices.shape[-1]
    batch, picked = data.shape[:batch_rank], data.shape[batch_rank : batch_rank + depth]
    if isinstance(indices, np.ndarray) and not batch_rank and indices.ndim == depth + 1:
        lines = [np.moveaxis(indices[..., k], k, 0).reshape(indices.shape[k], -1) for k in range(depth)]
        if all((line == line[:, :1]).all() for line in lines):  # as `x[:, :, rows[:, None], columns]` exports
            return take(draft, data, {k: line[:, 0] % picked[k] for k, line in enumerate(lines)})
    if not op.after_nms:
        indices = arm.compute(draft, X + call("less", X, 0.0) * variable(1), indices, np.array(picked))
    strides = np.array([[math.prod(picked[k + 1 :])] for k in range(depth)])
    starts = np.arange(math.prod(batch)).reshape(-1, 1, 1) * math.prod(picked)
    tuples = layout.reshape(draft, indices, (len(starts), indices.size // depth // len(starts), depth))
    rows = tuples @ strides if isinstance(tuples, np.ndarray) else arm.matmul(draft, tuples, strides)
    rest = data.shape[batch_rank + depth :]
    table = layout.reshape(draft, data, (data.size // math.prod(rest), *rest))
    found = arm.gather(draft, table, arm.compute(draft, X + variable(1), rows, starts), 0)
    return found.reshape((*indices.shape[:-1], *rest))


def _padded_positions(size: int, before: int, after: int, mode: Any) -> np.ndarray:
    """A negative amount crops."""
    if mode == "constant":
        positions = np.arange(-before, size + after)
        return np.where((positions >= 0) & (positions < size), positions, -1)
    return np.pad(np.arange(max(-before, 0), size + min(after, 0)), (max(before, 0), max(after, 0)), mode)


@converts("Pad")
def _pad(draft: Draft, op: Operation) -> Value:
    x, mode = op.inputs[0], op.attribute("mode", "constant")
    amounts = op.constant(1, "pads").reshape(2, -1).T.tolist()
    fill = float(op.constant(2, "value", 0.0).item())
    picks = {}
    for axis, pair in zip(op.constant(3, "axes", range(x.ndim)) % x.ndim, amounts, strict=True):
        if any(pair):
            picks[int(axis)] = _padded_positions(x.shape[axis], pair[0], pair[1], mode)
    return take(draft, x, picks, fill)


def _join_views(draft: Draft, values: Sequence[Value], axis: int) -> View:
    """A concatenation that costs nothing yet. Constants must be zeros, which become padding."""
    parts = [value for value in values if isinstance(value, View)]
    zeros = [value for value in values if isinstance(value, np.ndarray)]
    if not all(map(draft.is_map, parts)) or len({draft.base_shape(part)[1:] for part in parts}) > 1:
        raise Irregular
    if any(block.any() for block in zeros):
        raise Irregular
    sizes = {base: math.prod(draft.maps[base]) for part in parts for base in part.bases}
    present = np.concatenate([np.full(value.shape[axis], isinstance(value, View)) for value in values])
    return views.concatenate(parts, axis, sizes).take(axis, np.where(present, present.cumsum() - 1, -1))


def _as_maps(draft: Draft, op: Operation, values: Sequence[Value], axis: int) -> list[Value] | None:
    """The values as whole maps, if they are joined along channels and the overlay holds or needs them."""
    found = [layout.find_layout(draft, value) for value in values if isinstance(value, View)]
    chosen = next((choice for choice in found if choice and choice.channel_axis == axis), None)
    if chosen is None or (op.in_head and (None in found or len(found) < len(values))):
        return None
    maps: list[Value] = []
    for value in values:
        if isinstance(value, np.ndarray):
            index = chosen.planes(View.of("", value.shape))
            name = layout.to_map(draft, value.ravel()[index.positions()].reshape(index.shape))
            maps.append(chosen.tensor(draft, name))
        else:
            maps.append(layout.placed(draft, value, chosen))
    return maps


@converts("Concat")
def _concat(draft: Draft, op: Operation) -> Value:
    values, axis = [value for value in op.inputs if value.size], op.axis(0)
    if len(values) == 1:
        return values[0]
    try:
        return _join_views(draft, values, axis)
    except Irregular:
        maps = _as_maps(draft, op, values, axis)
        return _join_views(draft, maps, axis) if maps else arm.concatenate(draft, values, axis)


def _blockwise(
    draft: Draft, x: View, split: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> View:
    return layout.moved(draft, x, lambda view: view.reshape(split).transpose(order).reshape(shape))


@converts("DepthToSpace")
def _depth_to_space(draft: Draft, op: Operation) -> Value:
    x, block = op.inputs[0], op.attribute("blocksize")
    frames, channels, height, width = x.shape
    channels //= block * block
    shape = frames, channels, height * block, width * block
    if op.attribute("mode", "DCR") == "DCR":
        return _blockwise(
            draft, x, (frames, block, block, channels, height, width), (0, 3, 4, 1, 5, 2), shape
        )
    return _blockwise(draft, x, (frames, channels, block, block, height, width), (0, 1, 4, 2, 5, 3), shape)


@converts("SpaceToDepth")
def _space_to_depth(draft: Draft, op: Operation) -> Value:
    x, block = op.inputs[0], op.attribute("blocksize")
    frames, channels, height, width = x.shape
    split = frames, channels, height // block, block, width // block, block
    order = (0, 3, 5, 1, 2, 4) if op.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return _blockwise(draft, x, split, order, (frames, channels * block * block, split[2], split[4]))


@converts("ScatterND")
def _scatter_nd(draft: Draft, op: Operation) -> Value:
    """What `y[..., 0:2] = z` exports to, as in the YOLO heads that decode in place."""
    data, indices, updates = op.inputs[0], op.constant(1, "indices"), op.inputs[2]
    reduction = op.attribute("reduction", "none")
    limits.SCATTER.require(reduction == "none", f"it has reduction={reduction!r}")
    positions = np.arange(data.size).reshape(data.shape)
    positions[*np.moveaxis(indices, -1, 0)] = data.size + np.arange(updates.size).reshape(updates.shape)
    both = arm.concatenate(draft, [layout.reshape(draft, x, (x.size,)) for x in (data, updates)], 0)
    return arm.gather(draft, both, positions, 0)
