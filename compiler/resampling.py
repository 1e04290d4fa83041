"""`Resample` as evenly spaced runs of outputs, and chains of those that only pick rows and columns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qcompile.compiler.costs import PASS_CYCLES, conv_cycles
from qcompile.compiler.layers import Axis, Filters, ceil_div
from qcompile.compiler.targets import Target
from qcompile.quantizer.graph import Node
from qcompile.quantizer.int_graph import Conv, IntGraph, Resample

_LONGEST_PERIOD = 32  # of the outputs in a run
_LONGEST_TURN = 8  # of a reflection, in pixels
_MOST_WINDOWS = 25  # beyond this, one axis after the other takes fewer instructions


@dataclass(frozen=True)
class Selection:
    """Padding, a crop or nearest upsampling: `out[y, x] = in[index[0][y], index[1][x]]`."""

    maps: tuple[str, ...]  # that its nodes make, in order
    index: tuple[np.ndarray, ...]

    @property
    def output(self) -> str:
        return self.maps[-1]

    @cached_property
    def runs(self) -> list[list[Axis]]:
        return [list(progressions(dict(enumerate(index.tolist())), 1)) for index in self.index]

    @property
    def is_simple(self) -> bool:
        """Whether one layer can make it. A flip or a wrap needs a whole axis on chip, so it goes alone."""
        turns_back = max((np.maximum.accumulate(index) - index).max() for index in self.index)
        return turns_back <= _LONGEST_TURN and len(self.runs[0]) * len(self.runs[1]) <= _MOST_WINDOWS

    def of(self, inner: Sequence[Axis]) -> list[tuple[Axis, Axis]]:
        """Windows that give the selected outputs, where those of `inner` give every output once."""
        down, across = (
            [
                replace(
                    axis,
                    count=run.count,
                    dst_start=run.dst_start,
                    dst_step=run.dst_step,
                    src_start=axis.src_start + run.src_start * axis.src_step,
                    src_step=run.src_step * axis.src_step,
                )
                for run in runs
            ]
            for axis, runs in zip(inner, self.runs, strict=True)
        )
        return [(y, x) for y in down for x in across]

    def edge_pads(self, sizes: Sequence[int]) -> tuple[int, int, int, int] | None:
        """Top, left, bottom and right, if all that it does is to repeat the edges of a map of these sizes."""
        pads = []
        for index, size in zip(self.index, sizes, strict=True):
            before = np.count_nonzero(index == 0) - 1
            after = len(index) - size - before
            if min(before, after) < 0 or np.any(index != np.pad(np.arange(size), (before, after), "edge")):
                return None
            pads.append((int(before), int(after)))
        return pads[0][0], pads[1][0], pads[0][1], pads[1][1]


def is_worth_fusing(
    selection: Selection, axes: Sequence[Axis], filters: Sequence[Filters], target: Target
) -> bool:
    """Whether a convolution does better to compute the selected outputs than to have them copied."""
    weights_stay = all(each.blocks * each.block_rows <= target.weight_rows // 2 for each in filters)
    if not (selection.is_simple and weights_stay):
        return False

    def cycles(windows: list[tuple[Axis, Axis]], group_cycles: int) -> int:
        groups = sum(ceil_div(y.count * x.count, target.lanes) for y, x in windows)
        return len(windows) * conv_cycles(target) + groups * group_cycles

    y, x = axes
    taps, places = y.kernel * x.kernel, y.pool * x.pool
    work = places * sum(
        each.blocks * each.passes.count * max(PASS_CYCLES, taps * each.in_blocks) for each in filters
    )
    windows, copy = selection.of(axes), PASS_CYCLES * sum(each.blocks for each in filters)
    return cycles(windows, work) <= cycles([(y, x)], work) + cycles(windows, copy)


@dataclass(frozen=True)
class PaddedImage:
    image: str
    pads: tuple[int, int, int, int]
    maps: tuple[str, ...]  # on the way there


def selection_by(first: Node, graph: IntGraph, readers: Mapping[str, Sequence[Node]]) -> Selection | None:
    """What `first` selects, with the nodes after it for as long as nothing else reads their input."""
    if not isinstance(first, Resample):
        return None
    maps: list[str] = []
    following: Sequence[Node] = [first]
    index = [np.arange(size) for size in graph.maps[first.inputs[0]].shape[1:]]
    while len(following) == 1 and isinstance(node := following[0], Resample) and _only_selects(node, graph):
        index[node.axis] = index[node.axis][node.start]
        maps.append(node.output)
        following = readers[node.output]
    return Selection(tuple(maps), tuple(index)) if maps else None


def edge_padded_images(graph: IntGraph, readers: Mapping[str, Sequence[Node]]) -> dict[str, PaddedImage]:
    """The maps that need not be made, because their readers can pad an image as they load it."""
    found = {}
    for image in (item.name for item in graph.inputs if item.pixels is not None):
        for node in readers[image]:
            if (
                (selection := selection_by(node, graph, readers))
                and (pads := selection.edge_pads(graph.maps[image].shape[1:]))
                and all(_slides_over(reader, selection.output) for reader in readers[selection.output])
            ):
                found[selection.output] = PaddedImage(image, pads, selection.maps)
    return found


def _slides_over(node: Node, name: str) -> bool:
    return isinstance(node, Conv) and name not in node.inputs[1:] and not any(node.window.pads)


def _only_selects(node: Resample, graph: IntGraph) -> bool:
    return (
        graph.maps[node.inputs[0]].dtype == graph.maps[node.output].dtype
        and node.weight.shape[1] == 1
        and bool(np.all(node.weight == 1))
        and node.shift == 0
        and np.array_equal(node.bias, node.zero)
    )


def by_weights(node: Resample) -> dict[tuple[int, ...], dict[int, int]]:
    """For each row of weights, less its outer zeros: the outputs that use it, and their first inputs."""
    starts: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
    for output, (start, row) in enumerate(zip(node.start.tolist(), node.weight.tolist(), strict=True)):
        used = [tap for tap, weight in enumerate(row) if weight] or [0]
        starts[tuple(row[used[0] : used[-1] + 1])][output] = start + used[0]
    return starts


def progressions(starts: dict[int, int], kernel: int) -> Iterator[Axis]:
    """Covers the outputs with few runs in which both output and input advance evenly."""
    left = dict(starts)
    order = list(starts)
    for place, output in enumerate(order):
        if output not in left:
            continue
        best = Axis(1, output, 1, left[output], 1, kernel)
        for other in order[place + 1 : place + 1 + _LONGEST_PERIOD]:
            if other in left:
                dst_step, src_step, count = other - output, left[other] - left[output], 2
                while left.get(output + count * dst_step) == left[output] + count * src_step:
                    count += 1
                if count > best.count:
                    best = Axis(count, output, dst_step, left[output], src_step, kernel)
        for n in range(best.count):
            del left[output + n * best.dst_step]
        yield best
