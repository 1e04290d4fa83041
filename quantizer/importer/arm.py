"""Writes the ARM's operators with numpy-like calls on values of any shape."""

import math
from collections.abc import Sequence

import numpy as np

from qcompile.quantizer import host, limits
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import Expression
from qcompile.quantizer.importer.layout import reshape, to_array
from qcompile.quantizer.importer.views import View


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The sizes before, of and after an axis."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resized(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def add(draft: Draft, step: host.Operator, inputs: Sequence[Value], shape: Sequence[int]) -> View:
    return draft.add_host(step, [to_array(draft, value) for value in inputs], shape)


def broadcast(value: Value, shape: Sequence[int]) -> Value:
    return np.broadcast_to(value, shape) if isinstance(value, np.ndarray) else value.broadcast(shape)


def move_axis(value: Value, source: int, destination: int) -> Value:
    if isinstance(value, np.ndarray):
        return np.moveaxis(value, source, destination)
    return value.move_axis(source, destination)


def _binary(draft: Draft, op: str, a: Value, b: Value) -> View:
    shape = np.broadcast_shapes(a.shape, b.shape)
    loops: list[tuple[int, int]] = []  # neighbouring axes that repeat alike are one loop
    for m, n in zip(*((1,) * (len(shape) - x.ndim) + x.shape for x in (a, b)), strict=True):
        if loops and (loops[-1][0] == 1, loops[-1][1] == 1) == (m == 1, n == 1):
            loops[-1] = loops[-1][0] * m, loops[-1][1] * n
        elif m * n > 1:
            loops.append((m, n))
    if len(loops) > host.MAX_RANK:
        return _binary(draft, op, broadcast(a, shape), broadcast(b, shape))
    a_shape, b_shape = zip(*(loops or [(1, 1)]), strict=True)
    return add(draft, host.Binary(op, a_shape, b_shape), [a, b], shape)


def compute(draft: Draft, expression: Expression, *inputs: Value) -> Value:
    def apply(op: str, *arguments: Value | float) -> Value:
        values = [x if isinstance(x, View) else np.asarray(x, np.float32) for x in arguments]
        if all(isinstance(value, np.ndarray) for value in values):
            with np.errstate(all="ignore"):
                return np.asarray((host.UNARY | host.BINARY)[op][0](*values), np.float32)
        if op in host.UNARY:
            return add(draft, host.Unary(op, values[0].size), values, values[0].shape)
        return _binary(draft, op, *values)

    return expression.evaluate(inputs, apply)


def reduce(draft: Draft, op: str, value: Value, axes: Sequence[int]) -> Value:
    """Reduced axes stay, with a size of 1."""
    waiting = sorted(axis for axis in axes if value.shape[axis] > 1 or op == "argmax")
    while waiting:
        first = last = waiting.pop()
        while waiting and waiting[-1] == first - 1:
            first = waiting.pop()
        before, inside, after = value.shape[:first], value.shape[first : last + 1], value.shape[last + 1 :]
        step = host.Reduce(math.prod(before), math.prod(inside), math.prod(after), op)
        value = add(draft, step, [value], (*before, *[1] * len(inside), *after))
    return value


def sliding_sum(draft: Draft, value: Value, axis: int, taps: int) -> Value:
    """The sum of each run of `taps` neighbours along an axis."""
    outer, size, inner = around(value.shape, axis)
    count = size - taps + 1
    runs = host.Copy(value.size, 0, (outer, taps, count * inner), (size * inner, inner, 1))
    total = reduce(draft, "sum", add(draft, runs, [value], runs.counts), [1])
    return total.reshape(resized(value.shape, axis, count))


def concatenate(draft: Draft, values: Sequence[Value], axis: int) -> View:
    outer = math.prod(values[0].shape[:axis])
    step = host.Concat(outer, tuple(value.size // outer for value in values))
    shape = resized(values[0].shape, axis, sum(value.shape[axis] for value in values))
    return add(draft, step, values, shape)


def matmul(draft: Draft, a: Value, b: Value) -> View:
    """For values of rank 2 or more."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    shape = (*batch, rows, columns)
    if b.size == depth * columns:
        return add(draft, host.MatMul(1, a.size // depth, depth, columns), [a, b], shape)
    operands = [broadcast(value, (*batch, *value.shape[-2:])) for value in (a, b)]
    return add(draft, host.MatMul(math.prod(batch), rows, depth, columns), operands, shape)


def gather(draft: Draft, data: Value, indices: Value, axis: int) -> View:
    limits.ARM_INDEX.require(data.shape[axis] <= host.MAX_INDEX, f"it picks from {data.shape[axis]:,} values")
    step = host.Gather(*around(data.shape, axis), indices.size)
    return add(draft, step, [data, indices], resized(data.shape, axis, *indices.shape))


def gather_flat(draft: Draft, data: Value, positions: Value) -> View:
    return gather(draft, reshape(draft, data, (data.size,)), positions, 0)
