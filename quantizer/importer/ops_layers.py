"""Converters for convolutions and linear layers."""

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
from qcompile.quantizer.importer.ops_movement import take
from qcompile.quantizer.importer.views import View


def image_layout(x: Value) -> Layout:
    limits.SPATIAL_RANK.require(x.ndim in (3, 4), f"it has {x.ndim - 2} spatial axes")
    limits.ONE_FRAME.require(x.shape[0] == 1, f"its input has the shape {list(x.shape)}")
    limits.CONSTANT_SETTINGS.require(isinstance(x, View), "its weights depend on the input")
    return Layout(x.ndim)


def _pair(values: Sequence[int], default: int) -> tuple[int, int]:
    rows, columns = (default, default, *values)[-2:]
    return rows, columns


def _split_padding(totals: Sequence[int], extra_at_end: bool) -> tuple[int, int, int, int]:
    top, left = (total // 2 if extra_at_end else total - total // 2 for total in totals)
    return top, left, totals[0] - top, totals[1] - left


def _stated_window(op: Operation, kernel: Sequence[int]) -> Window:
    pads = op.attribute("pads", [])
    before, after = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    stride, dilation = (_pair(op.attribute(name, []), 1) for name in ("strides", "dilations"))
    if min(*kernel, *stride, *dilation) < 1 or min(*before, *after) < 0:
        raise ValueError("a kernel size, stride, dilation or padding is out of range")
    return Window(_pair(kernel, 1), stride, dilation, (*before, *after))


def read_window(op: Operation, kernel: Sequence[int]) -> Window:
    """The window of a convolution or pool, with `auto_pad` worked out."""
    window, size = _stated_window(op, kernel), _pair(op.inputs[0].shape[2:], 1)
    auto_pad = op.attribute("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME"):
        reach = [(math.ceil(size[k] / window.stride[k]) - 1) * window.stride[k] for k in (0, 1)]
        totals = [max(reach[k] + window.extent(k) - size[k], 0) for k in (0, 1)]
        pads = _split_padding(totals, auto_pad == "SAME_UPPER")
        return Window(window.kernel, window.stride, window.dilation, pads)
    return window


def require_output(window: Window, x: Value) -> None:
    fits = min(window.output_size(*_pair(x.shape[2:], 1))) > 0
    limits.WINDOW_FITS.require(fits, f"its input has shrunk to {list(x.shape)}")


def _weights(op: Operation) -> tuple[np.ndarray, np.ndarray | None, int]:
    weight = op.constant(1, "weights")
    op.without_effect("kernel_shape")  # the weights have it
    return (
        weight.reshape(*weight.shape[:2], *_pair(weight.shape[2:], 1)),
        op.constant(2, "bias"),
        op.attribute("group", 1),
    )


def _require_channels(x: View, expected: int) -> None:
    limits.INPUT_CHANNELS.require(x.shape[1] == expected, f"it takes {expected} and is given {x.shape[1]}")


def _is_small_head_step(draft: Draft, op: Operation, x: View, out_channels: int) -> bool:
    """One product per value, on values that the ARM holds: less work than moving them to the overlay."""
    made_here = any(node.output == x.bases[0] for node in reversed(draft.nodes))
    return op.in_head and out_channels == 1 and not draft.is_map(x) and made_here


@converts("Conv")
def _conv(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    lying = image_layout(x)
    weight, bias, groups = _weights(op)
    _require_channels(x, weight.shape[1] * groups)
    window = read_window(op, weight.shape[2:])
    require_output(window, x)
    if window == Window() and _is_small_head_step(draft, op, x, len(weight)):
        draft.notes.append(
            f"The 1x1 convolution {draft.layer} runs on the ARM: it takes one weighted sum of values "
            "that are there already."
        )
        total = arm.matmul(
            draft, weight.reshape(1, -1), layout.reshape(draft, x, (x.shape[1], x.size // x.shape[1]))
        )
        result = total if bias is None else arm.compute(draft, X + variable(1), total, bias)
        return result.reshape(arm.resized(x.shape, 1, 1))
    source = layout.to_map(draft, lying.planes(x))
    return lying.tensor(draft, draft.add_conv(source, weight, bias, window, groups=groups))


def _transposed_geometry(op: Operation, kernel: Sequence[int]) -> tuple[Window, list[int]]:
    """The window, whose pads are cut from the full result, and the output's size."""
    window, size = _stated_window(op, kernel), _pair(op.inputs[0].shape[2:], 1)
    extra = _pair(op.attribute("output_padding", []), 0)
    full = [(size[k] - 1) * window.stride[k] + window.extent(k) + extra[k] for k in (0, 1)]
    auto_pad, wanted = op.attribute("auto_pad", "NOTSET"), op.attribute("output_shape")
    if wanted is not None:
        wanted = list(_pair(wanted[2 - op.inputs[0].ndim :], 1))
    elif auto_pad.startswith("SAME"):
        wanted = [min(size[k] * window.stride[k], full[k]) for k in (0, 1)]
    else:
        return window, [full[k] - window.pads[k] - window.pads[k + 2] for k in (0, 1)]
    pads = _split_padding([max(full[k] - wanted[k], 0) for k in (0, 1)], auto_pad == "SAME_UPPER")
    return Window(window.kernel, window.stride, window.dilation, pads), wanted


def _phases(window: Window, axis: int, size: int, output_size: int) -> tuple[np.ndarray, int, int]:
    """Output `q * stride + r` of a transposed convolution is an ordinary one of the inputs around `q`.

    Returns the kernel tap for each phase `r` and neighbour (-1 for none), and the padding on both sides.
    """
    stride, dilation, cut = window.stride[axis], window.dilation[axis], window.pads[axis]
    before = max((window.extent(axis) - 1 - cut) // stride, 0)
    last = (stride - 1 + cut) // stride
    reach = np.arange(stride)[:, None] + cut - stride * np.arange(-before, last + 1)
    exists = (reach >= 0) & (reach < window.extent(axis)) & (reach % dilation == 0)
    after = max(math.ceil(output_size / stride) + last - size, 0)
    return np.where(exists, reach // dilation, -1), before, after


@converts("ConvTranspose")
def _conv_transpose(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    planes = image_layout(x).planes(x)
    weight, bias, groups = _weights(op)
    _require_channels(x, len(weight))
    window, size = _transposed_geometry(op, weight.shape[2:])
    (rows, top, bottom), (columns, left, right) = (
        _phases(window, k, planes.shape[1 + k], size[k]) for k in (0, 1)
    )

    padded = np.pad(weight, [(0, 0), (0, 0), (0, 1), (0, 1)])  # the tap -1 is zero
    taps = padded[:, :, rows][..., columns]  # in, out, row phase, row, column phase, column
    taps = taps.reshape(groups, -1, *taps.shape[1:]).transpose(0, 3, 5, 2, 1, 4, 6)
    if bias is not None:
        bias = np.broadcast_to(bias.reshape(groups, 1, 1, -1), taps.shape[:4]).ravel()
    phase_window = Window(taps.shape[-2:], pads=(top, left, bottom, right))
    source = layout.to_map(draft, planes)
    result = draft.add_conv(source, taps.reshape(-1, *taps.shape[4:]), bias, phase_window, groups=groups)

    _, height, width = draft.maps[result]
    spread = View.of(result, (*taps.shape[:4], height, width)).transpose((0, 3, 4, 1, 5, 2))
    full = (height * window.stride[0], width * window.stride[1])[4 - x.ndim :]
    view = spread.reshape((1, groups * weight.shape[1], *full))
    wanted = zip(range(2, x.ndim), size[4 - x.ndim :], full, strict=True)
    return take(draft, view, {axis: np.arange(count) for axis, count, whole in wanted if count < whole})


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
    if _is_small_head_step(draft, op, x, len(weight)):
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
