"""Converters for linear layers and other products."""

import math
from collections.abc import Sequence

import numpy as np

from qcompile.quantizer import limits
from qcompile.quantizer.graph import Window
from qcompile.quantizer.importer import arm, layout
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import X, variable
from qcompile.quantizer.importer.layout import Layout
from qcompile.quantizer.importer.operation import Operation, converts
from qcompile.quantizer.importer.ops_layers import is_small_head_step
from qcompile.quantizer.importer.views import View


def _linear_on_map(draft: Draft, x: View, weight: np.ndarray, bias: np.ndarray | None) -> str:
    """A linear layer on one vector of a map's values: a convolution whose kernel covers the map."""
    channels, height, width = draft.base_shape(x)
    if not x.is_whole(draft.base_size(x)):
        positions = x.positions()
        spread = np.zeros((draft.base_size(x), len(weight)), np.float32)
        np.add.at(spread, positions[positions >= 0], weight.T[positions >= 0])
        weight = spread.T
    kernel = weight.reshape(-1, channels, height, width)
    return draft.add_conv(layout.join_bases(draft, x), kernel, bias, Window((height, width)))


def _as_planes(draft: Draft, x: View) -> View:
    """Rows of features as a (features, height, width) view, at the size that the overlay has if it can be."""
    features = x.move_axis(-1, 0)
    rows = x.size // x.shape[-1]
    sizes: list[tuple[int, ...]] = [draft.base_shape(x)[1:]] if draft.is_map(x) else []
    sizes += [x.shape[-3:-1]] if x.ndim > 3 else []
    size = next((size for size in sizes if math.prod(size) == rows), (1, rows))
    return layout.moved(draft, features, lambda view: view.reshape((x.shape[-1], *size)))


def _as_resampling(draft: Draft, x: View, weight: np.ndarray) -> View | None:
    """A product with a matrix of averages along a spatial axis, which is how adaptive pooling is exported."""
    if x.ndim < 3 or weight.min() < 0 or weight.sum(axis=1).max() > 1 + 1e-5 or x.shape[0] != 1:
        return None
    for axis in range(2, x.ndim):
        lying, upright = Layout(x.ndim), x.move_axis(-1, axis)
        if layout.is_simple(draft, lying.planes(upright)):
            positions = np.broadcast_to(np.arange(weight.shape[1]), weight.shape)
            source = layout.to_map(draft, lying.planes(upright))
            result = draft.add_resample(source, lying.spatial_axes[axis], positions, weight)
            return lying.tensor(draft, result).move_axis(axis, -1)
    return None


def _linear(
    draft: Draft, op: Operation, x: View, weight: np.ndarray, bias: np.ndarray | None = None
) -> Value:
    """`x @ weight.T + bias`."""
    shape = (*x.shape[:-1], len(weight))
    if is_small_head_step(draft, op, x, len(weight)):
        total = arm.matmul(draft, x, weight.T)
        return total if bias is None else arm.compute(draft, X + variable(1), total, bias)
    if bias is None and (resampled := _as_resampling(draft, x, weight)):
        return resampled
    planes = _as_planes(draft, x)
    is_flattened = planes.shape[1:] == (1, 1) and draft.is_map(x) and not layout.is_simple(draft, planes)
    if is_flattened and 4 * x.size >= draft.base_size(x) and not x.fill:
        return View.of(_linear_on_map(draft, x, weight, bias), shape)
    result = draft.add_conv(layout.to_map(draft, planes), weight[:, :, None, None], bias, Window())
    return View.of(result, (len(weight), *x.shape[:-1])).move_axis(0, -1)


def _product(draft: Draft, op: Operation, a: Value, b: Value) -> Value:
    """`a @ b`, as numpy defines it."""
    if a.ndim == 1:
        row = _product(draft, op, a.reshape((1, a.size)), b)
        return row.reshape(arm.resized(row.shape, row.ndim - min(b.ndim, 2)))
    if b.ndim == 1:
        column = _product(draft, op, a, b.reshape((b.size, 1)))
        return column.reshape(column.shape[:-1])
    if isinstance(a, View) and isinstance(b, np.ndarray) and b.ndim == 2:
        return _linear(draft, op, a, b.T)
    if isinstance(b, View) and isinstance(a, np.ndarray) and a.ndim == 2:
        return arm.move_axis(_linear(draft, op, b.move_axis(-1, -2), a), -1, -2)
    return arm.matmul(draft, a, b)


@converts("MatMul")
def _matmul(draft: Draft, op: Operation) -> Value:
    return _product(draft, op, *op.inputs)


def _einsum_letters(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with `...` spelled as digits."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    batch = "0123456789"[: max(counts)]
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, counts, strict=True)]
    return terms, result.replace("...", batch)


@converts("Einsum")
def _einsum(draft: Draft, op: Operation) -> Value:
    terms, result = _einsum_letters(op.attribute("equation"), [x.ndim for x in op.inputs])
    is_plain = len(terms) <= 2 and all(len(set(term)) == len(term) for term in terms)
    limits.EINSUM.require(is_plain, f"its equation is {op.attribute('equation')}")
    operands = sorted(zip(op.inputs, terms, strict=True), key=lambda pair: isinstance(pair[0], np.ndarray))
    (a, left), (b, right) = (*operands, (np.ones(()), ""))[:2]
    sizes = {x: n for value, term in operands for x, n in zip(term, value.shape, strict=True) if n > 1}
    batch = [x for x in result if x in left and x in right]
    rows, columns = ([x for x in result if x in term and x not in batch] for term in (left, right))
    summed = [x for x in dict.fromkeys(left + right) if x not in result]

    def grouped(value: Value, term: str, *groups: list[str]) -> Value:
        letters = [x for group in groups for x in group]
        value = value.transpose([term.index(x) for x in letters if x in term])
        value = value.reshape([sizes.get(x, 1) if x in term else 1 for x in letters])
        value = arm.broadcast(value, [sizes.get(x, 1) for x in letters])
        shape = [math.prod(sizes.get(x, 1) for x in group) for group in groups]
        return layout.reshape(draft, value, shape if batch else shape[1:])

    product = _product(
        draft, op, grouped(a, left, batch, rows, summed), grouped(b, right, batch, summed, columns)
    )
    order = batch + rows + columns
    product = layout.reshape(draft, product, [sizes.get(x, 1) for x in order])
    return product.transpose([order.index(x) for x in result])


@converts("Gemm")
def _gemm(draft: Draft, op: Operation) -> Value:
    a, b = (
        arm.move_axis(value, -1, -2) if op.attribute(flag, 0) and value.ndim > 1 else value
        for value, flag in zip(op.inputs, ("transA", "transB"), strict=False)
    )
    alpha, beta, c = op.attribute("alpha", 1.0), op.attribute("beta", 1.0), op.optional(2)
    is_bias = c is None or (isinstance(c, np.ndarray) and math.prod(c.shape[:-1]) == 1)
    if isinstance(a, View) and a.ndim > 1 and isinstance(b, np.ndarray) and is_bias:
        bias = None if c is None else np.broadcast_to(c.ravel() * beta, b.shape[1])
        return _linear(draft, op, a, b.T if alpha == 1 else b.T * alpha, bias)
    product = arm.compute(draft, X * alpha, _product(draft, op, a, b))
    return product if c is None else arm.compute(draft, X + variable(1) * beta, product, c)
