"""Tensors of the source model as views of the graph's maps and arrays.

Operators that only move values (reshape, transpose, slice, pad, concat and so on) make no node. They change
a view, and nodes are made when something reads it. However an exporter spelled a channel shuffle, an NHWC
layout or a flatten, the reader sees only where each value comes from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

HOLE = -(1 << 48)  # a step that leads to padding; far enough out that sums of steps keep their sign


class Irregular(Exception):
    """The result cannot be written as one list of steps per axis. Store the input, then try again."""


@dataclass(frozen=True, eq=False)
class View:
    """Element `[i, j, ...]` is at `offset + steps[0][i] + steps[1][j] + ...` in `bases`, laid end to end.

    `bases` is one array, or maps of one height and width in channel, row, column order. The first step on
    each axis that is not a hole is 0. An element with a hole among its steps has the value `fill`.
    """

    bases: tuple[str, ...]
    offset: int
    steps: tuple[np.ndarray, ...]
    fill: float = 0.0

    @staticmethod
    def of(base: str, shape: Sequence[int]) -> View:
        """All of `base`, in row-major order."""
        steps = tuple(np.arange(size) * math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
        return View((base,), 0, steps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.steps)

    @property
    def ndim(self) -> int:
        return len(self.steps)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_holes(self) -> bool:
        return any((axis == HOLE).any() for axis in self.steps)

    @property
    def key(self) -> tuple:
        """Equal for views with the same shape and elements."""
        return self.bases, self.offset, self.fill, *(axis.tobytes() for axis in self.steps)

    def _with_steps(self, steps: Sequence[np.ndarray]) -> View:
        offset, rebased = self.offset, []
        for axis in steps:
            present = axis > HOLE // 2
            if not present.any():
                raise Irregular
            first = int(axis[present.argmax()])
            offset += first
            rebased.append(np.where(present, axis - first, HOLE))
        result = replace(self, offset=offset, steps=tuple(rebased))
        return result if result.has_holes else replace(result, fill=0.0)

    def positions(self) -> np.ndarray:
        """Where every element lies, in row-major order; negative for padding."""
        return self.offset + _merge(self.steps)

    def transpose(self, order: Sequence[int]) -> View:
        return replace(self, steps=tuple(self.steps[axis] for axis in order))

    def move_axis(self, source: int, destination: int) -> View:
        steps = list(self.steps)
        steps.insert(destination % self.ndim, steps.pop(source))
        return replace(self, steps=tuple(steps))

    def take(self, axis: int, indices: np.ndarray, fill: float = 0.0) -> View:
        """Picks along one axis. The index -1 gives padding of the value `fill`."""
        pads = bool((indices < 0).any())
        if pads and self.has_holes and fill != self.fill:
            raise Irregular
        steps = list(self.steps)
        steps[axis] = np.where(indices < 0, HOLE, steps[axis][indices])
        return replace(self, fill=fill if pads else self.fill)._with_steps(steps)

    def broadcast(self, shape: Sequence[int]) -> View:
        padded = self.reshape((1,) * (len(shape) - self.ndim) + self.shape)
        steps = (np.broadcast_to(axis, size) for axis, size in zip(padded.steps, shape, strict=True))
        return replace(self, steps=tuple(steps))

    def unbroadcast(self) -> View:
        """The view with a size of 1 on each axis along which it only repeats."""
        return replace(self, steps=tuple(axis if axis.any() else axis[:1] for axis in self.steps))

    def reshape(self, shape: Sequence[int]) -> View:
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot reshape {list(self.shape)} to {list(shape)}")
        waiting = [axis for axis in self.steps if len(axis) > 1]
        steps, rest = [], np.zeros(1, np.int64)
        for size in shape:
            while len(rest) % size:
                rest = _merge([rest, waiting.pop(0)])
            head, rest = _split(rest, size)
            steps.append(head)
        return self._with_steps(steps)

    def loops(self) -> list[tuple[int, int]] | None:
        """The (count, stride) of the fewest nested loops that visit the elements, if there are such."""
        loops: list[tuple[int, int]] = []
        for axis in self.steps:
            found = None if (axis == HOLE).any() else _loops(axis)
            if found is None:
                return None
            for count, stride in found:
                if loops and loops[-1][1] == count * stride:
                    count *= loops.pop()[0]
                loops.append((count, stride))
        return loops

    def is_whole(self, size: int) -> bool:
        """Whether this is the `size` values of the bases in their own order."""
        return self.offset == 0 and self.loops() == ([(size, 1)] if size > 1 else [])

    def is_permutation(self, size: int) -> bool:
        """Whether this is the `size` values of the bases, reshaped and transposed."""
        loops = self.loops()
        if loops is None or self.offset:
            return False
        covered = 1
        for count, stride in sorted(loops, key=lambda loop: loop[1]):
            if stride != covered:
                return False
            covered *= count
        return covered == size


def _merge(steps: Sequence[np.ndarray]) -> np.ndarray:
    merged = np.zeros(1, np.int64)
    for axis in steps:
        merged = np.add.outer(merged, axis).ravel()
    return np.where(merged > HOLE // 2, merged, HOLE)


def _split(steps: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The two lists that `_merge` would turn into `steps`; the first has `size` entries."""
    table = steps.reshape(size, -1)
    row, column = np.unravel_index((table != HOLE).argmax(), table.shape)
    head = table[:, column]
    rest = np.where(table[row] == HOLE, HOLE, table[row] - table[row, column])
    if 1 not in table.shape and not np.array_equal(_merge([head, rest]), steps):
        raise Irregular
    return head, rest


def _loops(steps: np.ndarray) -> list[tuple[int, int]] | None:
    loops: list[tuple[int, int]] = []
    while len(steps) > 1:
        stride = int(steps[1])
        breaks = np.flatnonzero(np.diff(steps) != stride)
        count = int(breaks[0]) + 1 if breaks.size else len(steps)
        if len(steps) % count or (np.diff(steps.reshape(-1, count), axis=1) != stride).any():
            return None
        loops.insert(0, (count, stride))
        steps = steps[::count]
    return loops


def concatenate(views: Sequence[View], axis: int, base_sizes: dict[str, int]) -> View:
    """Joins views of maps that have one height and width."""
    bases: tuple[str, ...] = ()
    pieces = []
    first = views[0]
    fill = next((view.fill for view in views if view.has_holes), 0.0)
    for view in views:
        others = (np.array_equal(view.steps[k], first.steps[k]) for k in range(first.ndim) if k != axis)
        if (view.has_holes and view.fill != fill) or not all(others):
            raise Irregular
        count = len(view.bases)
        at = next((k for k in range(len(bases)) if bases[k : k + count] == view.bases), len(bases))
        if at == len(bases):
            bases += view.bases
        pieces.append(view.steps[axis] + view.offset + sum(base_sizes[base] for base in bases[:at]))
    steps = (*first.steps[:axis], np.concatenate(pieces), *first.steps[axis + 1 :])
    return View(bases, 0, (), fill)._with_steps(steps)
