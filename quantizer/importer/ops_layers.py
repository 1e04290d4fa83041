"""Converters for convolutions."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcompile.quantizer import limits
from qcompile.quantizer.graph import Window
from qcompile.quantizer.importer import arm, layout
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import X, variable
from qcompile.quantizer.importer.layout import Layout
from qcompile.quantizer.importer.operation import Converter, Operation, Result, converts
from qcompile.quantizer.importer.ops_movement import take
from qcompile.quantizer.importer.views import View

_TURNED = (0, 1, 3, 2)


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


def _lies_on_its_side(draft: Draft, x: Value) -> bool:
    if not (isinstance(x, View) and x.ndim == 4 and x.shape[0] == 1):
        return False
    planes = Layout(4).planes(x)
    return not layout.is_simple(draft, planes) and layout.is_simple(draft, planes.transpose((0, 2, 1)))


def either_way_up(converter: Converter) -> Converter:
    """Turns the window, not the map, where a model has swapped rows and columns, as Keras's 1-D layers do."""

    def convert(draft: Draft, op: Operation) -> Result | Sequence[Result]:
        if any(op.used_outputs[1:]) or not _lies_on_its_side(draft, op.inputs[0]):
            return converter(draft, op)
        node = copy.deepcopy(op.node)
        for attribute in node.attribute:
            attribute.ints[:] = np.reshape(attribute.ints, (-1, 2))[:, ::-1].ravel().tolist()
        inputs = [x.transpose(_TURNED) if x is not None and x.ndim == 4 else x for x in op.inputs]
        result: Any = converter(draft, replace(op, node=node, inputs=inputs))
        return (result[0] if isinstance(result, list) else result).transpose(_TURNED)

    return convert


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


def is_small_head_step(draft: Draft, op: Operation, x: View, out_channels: int) -> bool:
    """One product per value, on values that the ARM holds: less work than moving them to the overlay."""
    is_small = op.in_head and out_channels == 1 and not draft.is_map(x)
    return is_small and any(node.output == x.bases[0] for node in reversed(draft.nodes))


@converts("Conv")
@either_way_up
def _conv(draft: Draft, op: Operation) -> Value:
    x = op.inputs[0]
    lying = image_layout(x)
    weight, bias, groups = _weights(op)
    _require_channels(x, weight.shape[1] * groups)
    window = read_window(op, weight.shape[2:])
    require_output(window, x)
    if window == Window() and is_small_head_step(draft, op, x, len(weight)):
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
