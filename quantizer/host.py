"""The float32 operators that the ARM runs: what each computes, and how it is written in ONNX.

An operator sees its inputs as flat, row-major runs of float32, so a reshape costs nothing: all geometry is
in the attributes. Every node also has the attribute `shape`, that of its output. The output never overlaps
an input. Indices and truth values are floats too, which is exact up to `MAX_INDEX`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from qcompile.quantizer.graph import Host

MAX_RANK = 6  # of the loop nests in `Copy` and `Binary`
MAX_INDEX = 1 << 24


class Emit(Protocol):
    """Appends a node to an ONNX graph of opset 18 or later and returns the name of its last output.

    An input is the name of a value, or an array that is to become an initializer.
    """

    def __call__(self, op_type: str, *inputs: str | np.ndarray, outputs: int = 1, **attrs: Any) -> str: ...


def _erf(x: np.ndarray) -> np.ndarray:
    from scipy.special import erf  # a quarter of a second that few models need

    return erf(x)


# Each entry is (numpy function, ONNX operator).
UNARY: dict[str, tuple[Callable, str]] = {
    "abs": (np.abs, "Abs"),
    "exp": (np.exp, "Exp"),
    "log": (np.log, "Log"),
    "sqrt": (np.sqrt, "Sqrt"),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), "Sigmoid"),
    "tanh": (np.tanh, "Tanh"),
    "erf": (_erf, "Erf"),
    "floor": (np.floor, "Floor"),
    "round": (np.rint, "Round"),  # half to even
    "sin": (np.sin, "Sin"),
}
BINARY: dict[str, tuple[Callable, str]] = {
    "add": (np.add, "Add"),
    "sub": (np.subtract, "Sub"),
    "mul": (np.multiply, "Mul"),
    "div": (np.divide, "Div"),
    "max": (np.maximum, "Max"),
    "min": (np.minimum, "Min"),
    "pow": (np.power, "Pow"),
    "less": (np.less, "Less"),  # 1 or 0
    "equal": (np.equal, "Equal"),  # 1 or 0
    "mask": (lambda a, b: np.where(b != 0, a, 0), "Where"),  # a where b is not 0, otherwise 0
}
REDUCE: dict[str, tuple[Callable, str]] = {
    "sum": (np.sum, "ReduceSum"),
    "max": (np.max, "ReduceMax"),
    "argmax": (np.argmax, "ArgMax"),  # the first of equals
}


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _as_float(emit: Emit, value: str) -> str:
    return emit("Cast", value, to=1)


@dataclass(frozen=True)
class Operator:
    """`compute` and `write` get each input as `(frames, *its entry of input_shapes)`."""

    def input_shapes(self) -> list[tuple[int, ...]]:
        raise NotImplementedError

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Copy(Operator):
    """`out[i0, i1, ...] = in[offset + i0 * strides[0] + i1 * strides[1] + ...]` for `ik < counts[k]`.

    This is a transpose, slice or broadcast. A stride may be zero or negative. The input has `size` values.
    """

    size: int
    offset: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]

    def _steps(self) -> tuple[np.ndarray, ...]:
        return np.ix_(*(np.arange(n) * stride for n, stride in zip(self.counts, self.strides, strict=True)))

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.size,)]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.take(inputs[0], sum(self._steps(), start=np.array(self.offset)), axis=1)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        index: str | np.ndarray = _ints(self.offset)
        for step in self._steps():
            index = emit("Add", index, step.astype(np.int64))
        return emit("Gather", inputs[0], index, axis=1)


@dataclass(frozen=True)
class Concat(Operator):
    """Input `k` is `(outer, widths[k])`; the output is `(outer, sum(widths))`."""

    outer: int
    widths: tuple[int, ...]

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.outer, width) for width in self.widths]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(inputs, axis=2)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        frames = emit("Max", *(emit("Shape", part, end=1) for part in inputs))  # a constant has one frame
        shape = emit("Concat", frames, _ints(1, 1), axis=0)
        return emit("Concat", *(emit("Expand", part, shape) for part in inputs), axis=2)


@dataclass(frozen=True)
class Unary(Operator):
    """`out[i] = UNARY[op](in[i])` for `size` values."""

    op: str
    size: int

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.size,)]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return UNARY[self.op][0](inputs[0])

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        return emit(UNARY[self.op][1], inputs[0])


@dataclass(frozen=True)
class Binary(Operator):
    """`BINARY[op](a, b)`. The two shapes have one rank; on each axis they agree, or one is 1 and repeats."""

    op: str
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [self.a_shape, self.b_shape]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return BINARY[self.op][0](*inputs)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        if self.op == "mask":
            return emit("Where", emit("Equal", inputs[1], _floats(0)), _floats(0), inputs[0])
        return _as_float(emit, emit(BINARY[self.op][1], *inputs))


@dataclass(frozen=True)
class AlongAxis(Operator):
    """An operator on the middle axis of an input `(outer, size, inner)`."""

    outer: int
    size: int
    inner: int

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.outer, self.size, self.inner)]


@dataclass(frozen=True)
class Reduce(AlongAxis):
    """`REDUCE[op]` of the axis, giving `(outer, inner)`."""

    op: str

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return REDUCE[self.op][0](inputs[0], axis=2)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        if self.op == "argmax":
            return _as_float(emit, emit("ArgMax", inputs[0], axis=2))
        return emit(REDUCE[self.op][1], inputs[0], _ints(2))


@dataclass(frozen=True)
class Softmax(AlongAxis):
    """`e / sum(e)` with `e = exp(in - max(in))`."""

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        powers = np.exp(inputs[0] - inputs[0].max(axis=2, keepdims=True))
        return powers / powers.sum(axis=2, keepdims=True)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        return emit("Softmax", inputs[0], axis=2)


@dataclass(frozen=True)
class TopK(AlongAxis):
    """Where the `count` largest values are, as `(outer, count, inner)`. Of equals, the lowest comes first."""

    count: int

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.argsort(-inputs[0], axis=2, kind="stable")[:, :, : self.count]

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        return _as_float(emit, emit("TopK", inputs[0], _ints(self.count), outputs=2, axis=2))


@dataclass(frozen=True)
class Gather(AlongAxis):
    """`out[o, j, i] = in[o, index[j], i]`, or 0 unless `0 <= index[j] < size`.

    The second input is `index`: `count` values, which are rounded towards zero.
    """

    count: int

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.outer, self.size, self.inner), (1, self.count, 1)]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        data, index = inputs
        inside = (index >= 0) & (index < self.size)
        return np.where(inside, np.take_along_axis(data, np.where(inside, index, 0).astype(int), axis=2), 0)

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        data, index = inputs
        inside = emit(
            "And", emit("GreaterOrEqual", index, _floats(0)), emit("Less", index, _floats(self.size))
        )
        index = emit("Cast", emit("Where", inside, index, _floats(0)), to=7)
        frames = emit("Max", emit("Shape", data, end=1), emit("Shape", index, end=1))
        shape = emit("Concat", frames, _ints(self.outer, 1, self.inner), axis=0)
        taken = emit("GatherElements", emit("Expand", data, shape), emit("Expand", index, shape), axis=2)
        return emit("Where", inside, taken, _floats(0))


@dataclass(frozen=True)
class MatMul(Operator):
    """`(batch, rows, depth)` times `(batch, depth, columns)`."""

    batch: int
    rows: int
    depth: int
    columns: int

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.batch, self.rows, self.depth), (self.batch, self.depth, self.columns)]

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return inputs[0] @ inputs[1]

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        return emit("MatMul", *inputs)


@dataclass(frozen=True)
class Nms(Operator):
    """ONNX's NonMaxSuppression, with an output of the fixed size `(classes * per_class, 3)`.

    The inputs are `(boxes, 4)` corners `(y0, x0, y1, x1)` with `y0 <= y1` and `x0 <= x1`, and
    `(classes, boxes)` scores. For each class in turn, the boxes whose score is above `score_threshold` are
    visited by falling score, the lowest index first among equals. A box is kept, until `per_class` are,
    unless `overlap / (area + area' - overlap) > iou_threshold` for a box already kept in that class. Each
    kept box appends the row `(0, class, box)`. The rows that remain are `(-1, -1, -1)`.
    """

    boxes: int
    classes: int
    per_class: int
    iou_threshold: float
    score_threshold: float

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.boxes, 4), (self.classes, self.boxes)]

    def _keep(self, corners: np.ndarray, scores: np.ndarray) -> list[int]:
        areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        waiting = np.flatnonzero(scores > np.float32(self.score_threshold))
        waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
        kept: list[int] = []
        while waiting.size and len(kept) < self.per_class:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            low = np.maximum(corners[best, :2], corners[waiting, :2])
            high = np.minimum(corners[best, 2:], corners[waiting, 2:])
            overlap = np.maximum(high - low, 0).prod(axis=1)
            iou = overlap / (areas[best] + areas[waiting] - overlap)
            waiting = waiting[~(iou > np.float32(self.iou_threshold))]
        return kept

    def compute(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        result = np.full((len(inputs[0]), self.classes * self.per_class, 3), -1)
        for table, corners, scores in zip(result, *inputs, strict=True):
            rows = [(0, c, box) for c in range(self.classes) for box in self._keep(corners, scores[c])]
            table[: len(rows)] = np.reshape(rows, (-1, 3))
        return result

    def write(self, emit: Emit, inputs: Sequence[str]) -> str:
        corners = emit("Reshape", inputs[0], _ints(1, self.boxes, 4))  # this one takes a single frame
        limits = _ints(self.per_class), _floats(self.iou_threshold), _floats(self.score_threshold)
        rows = _as_float(emit, emit("NonMaxSuppression", corners, inputs[1], *limits))
        total = self.classes * self.per_class
        padded = emit("Pad", rows, _ints(0, 0, total, 0), np.array(-1, np.float32))
        return emit("Slice", padded, _ints(0), _ints(total))


KINDS: dict[str, type[Operator]] = {
    kind.__name__.lower(): kind
    for kind in (Copy, Concat, Unary, Binary, Reduce, Softmax, TopK, Gather, MatMul, Nms)
}


def make_node(name: str, inputs: Sequence[str], output: str, step: Operator, shape: Sequence[int]) -> Host:
    attributes = {**vars(step), "shape": tuple(shape)}
    kind = type(step).__name__.lower()
    return Host(name=name, inputs=tuple(inputs), output=output, kind=kind, attributes=attributes)


def operator(node: Host) -> Operator:
    """A node's kind and attributes as one of the classes above."""
    kind = KINDS[node.kind]
    return kind(**{field.name: node.attributes[field.name] for field in fields(kind)})


def operations(node: Host) -> int:
    """The steps of the node's innermost loop for one frame: a measure of its cost."""
    step = operator(node)
    produced = math.prod(node.attributes["shape"])
    if isinstance(step, MatMul):
        return produced * step.depth
    if isinstance(step, Copy | Gather):
        return produced
    return max(produced, *(math.prod(shape) for shape in step.input_shapes()))


def run(node: Host, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The node's output as float32 `(frames, *shape)`. A constant in `arrays` needs no frame axis."""
    step = operator(node)
    inputs = [  # numpy's order of summing, and so its rounding, follows the layout
        np.ascontiguousarray(arrays[name], np.float32).reshape(-1, *shape)
        for name, shape in zip(node.inputs, step.input_shapes(), strict=True)
    ]
    frames = max(len(array) for array in inputs)
    with np.errstate(all="ignore"):  # infinities and NaNs flow through, as they do in C
        result = step.compute([np.broadcast_to(array, (frames, *array.shape[1:])) for array in inputs])
    return np.ascontiguousarray(result, np.float32).reshape(frames, *node.attributes["shape"])


def write_onnx(node: Host, inputs: Sequence[str | np.ndarray], emit: Emit) -> str:
    """Writes the node, given its inputs in any shape, and returns the name of its output.

    Where the output's first axis is 1, that axis may carry several frames.
    """
    step = operator(node)
    shaped = [
        emit("Reshape", value, _ints(-1, *shape))
        for value, shape in zip(inputs, step.input_shapes(), strict=True)
    ]
    shape = node.attributes["shape"]
    target = _ints(-1, *shape[1:]) if shape[:1] == (1,) else _ints(*shape)
    return emit("Reshape", step.write(emit, shaped), target)
