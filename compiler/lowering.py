"""The integer graph as layers, in segments, with the ARM's steps between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcompile.compiler.first_layer import over_pixel_runs
from qcompile.compiler.isa import FinishMode, OperandUse
from qcompile.compiler.layers import BLOCK, Axis, Filters, Layer, Map, Part, ceil_div
from qcompile.compiler.packing import WeightImage, is_aligned, is_depthwise, pack_filters, pack_table
from qcompile.compiler.resampling import (
    Selection,
    by_weights,
    edge_padded_images,
    is_worth_fusing,
    progressions,
    selection_by,
)
from qcompile.compiler.rewrites import copying, pools_first, readers_of, rewrite, unused_name
from qcompile.compiler.storage import Storage, View
from qcompile.compiler.targets import Target
from qcompile.quantizer.graph import Channels, DepthToSpace, Host, MaxPool, Node, ToArray, ToMap, Window
from qcompile.quantizer.int_graph import Conv, IntGraph, Product, Resample, Slope, Table, Tensor

_FINISH_MODES = {
    type(None): FinishMode.NONE,
    Table: FinishMode.TABLE,
    Slope: FinishMode.SLOPE,
    Product: FinishMode.PRODUCT,
}
_LARGEST_FUSED_POOL = 4

ArmStep = ToMap | ToArray | Host


@dataclass(frozen=True, eq=False)
class Lowered:
    """`arm_steps[i]` run before `segments[i]`, and the last of them after every segment."""

    segments: tuple[tuple[Layer, ...], ...]
    arm_steps: tuple[tuple[ArmStep, ...], ...]
    shared: Mapping[str, tuple[Map, Tensor]]  # what the ARM reads or writes
    constants: Mapping[Map, np.ndarray]


def lower(graph: IntGraph, target: Target, image: WeightImage) -> Lowered:
    """Adds the packed filters to `image`, in the order of the layers."""
    return _Lowering(rewrite(graph, target), target, image).run()


def _in_turns(graph: IntGraph) -> list[list[Node]]:
    """The ARM takes the even turns and the overlay the odd ones. Each node runs in the first that it can."""
    turn_of: dict[str, int] = {}
    turns: list[list[Node]] = [[]]
    for node in graph.nodes:
        turn = max((turn_of.get(name, 0) for name in node.inputs), default=0)
        if isinstance(node, ToArray):
            turn |= 1  # the overlay may have to copy its input first
        if turn % 2 == isinstance(node, ArmStep):
            turn += 1
        turn_of[node.output] = turn
        while len(turns) <= turn:
            turns += [[], []]
        turns[turn].append(node)
    return turns


class _Lowering:
    def __init__(self, graph: IntGraph, target: Target, image: WeightImage) -> None:
        self.graph, self.target, self.image = graph, target, image
        self.readers = readers_of(graph)
        self.images = {item.name: item for item in graph.inputs if item.pixels is not None}
        self.storage = Storage()
        self.views: dict[str, View] = {}
        self.padded = edge_padded_images(graph, self.readers)
        # The maps whose nodes another layer has taken on.
        self.fused = {name for padded in self.padded.values() for name in padded.maps}
        self.layers: list[Layer] = []  # of the segment at hand
        self.shared: dict[str, tuple[Map, Tensor]] = {}
        self.constants: dict[Map, np.ndarray] = {}

    def run(self) -> Lowered:
        first, *turns = _in_turns(self.graph)
        arm_steps = [[self.arm_step(node) for node in first]]
        segments = []
        for overlay_turn, arm_turn in zip(turns[::2], turns[1::2], strict=True):
            self.layers = []
            for node in overlay_turn:
                self.overlay_node(node)
            steps = [self.arm_step(node) for node in arm_turn]
            if self.layers:
                segments.append(self.layers)
                arm_steps.append([])
            arm_steps[-1] += steps
        return Lowered(
            tuple(tuple(self.with_final_spans(layer) for layer in layers) for layers in segments),
            tuple(map(tuple, arm_steps)),
            self.shared,
            self.constants,
        )

    def with_final_spans(self, layer: Layer) -> Layer:
        final = self.storage.final
        operand = layer.operand and final(layer.operand)
        return replace(layer, src=final(layer.src), dst=final(layer.dst), operand=operand)

    def arm_step(self, node: Node) -> ArmStep:
        assert isinstance(node, ArmStep)
        if isinstance(node, ToMap):
            self.views[node.output] = self.new_map(node.output, self.graph.maps[node.output])
            self.share(node.output, self.views[node.output], self.graph.maps[node.output])
        elif isinstance(node, ToArray):
            source = node.inputs[0]
            name = unused_name(source, self.graph) if source in self.images else source
            if name not in self.shared:
                view = self.view(source, node)
                if not self.storage.is_whole(view) or view.map in self.constants:
                    view = self.copy(node, view)
                self.share(name, view, self.graph.maps[source])
            return replace(node, inputs=(name,))
        return node

    def share(self, name: str, view: View, tensor: Tensor) -> None:
        self.storage.pin(view.map)
        self.shared[name] = view.map, tensor

    def overlay_node(self, node: Node) -> None:
        if node.output in self.fused:
            return
        if isinstance(node, Conv):
            self.conv(node)
        elif isinstance(node, MaxPool):
            self.max_pool(node)
        elif isinstance(node, Channels):
            self.channels(node)
        elif isinstance(node, DepthToSpace):
            self.depth_to_space(node)
        else:
            assert isinstance(node, Resample)
            if not self.select(node):
                self.resample(node)

    def new_map(self, name: str, tensor: Tensor) -> View:
        channels, height, width = tensor.shape
        map = Map(name, ceil_div(channels, BLOCK), height, width, tensor.dtype)
        return self.storage.create(map, channels)

    def view(self, name: str, reader: Node) -> View:
        tensor = self.graph.maps[name]
        if name not in self.views and name in self.images:
            self.conv(copying(reader.name, name, name, tensor.shape[0], tensor.dtype), may_fuse=False)
        elif name not in self.views:
            self.views[name] = self.new_map(name, tensor)
            self.storage.pin(self.views[name].map)
            self.constants[self.views[name].map] = self.graph.constants[name].reshape(tensor.shape)
        return self.storage.current(self.views[name])

    def aligned_view(self, name: str, reader: Node) -> View:
        view = self.view(name, reader)
        return view if is_aligned(view.positions) else self.copy(reader, view)

    def pack(self, node: Conv, source: View, positions: np.ndarray | None = None) -> list[Filters]:
        positions = source.span()[1] if positions is None else positions
        return pack_filters(node, positions, source.map.dtype, self.target.weight_rows, self.image)

    def add_layer(
        self, node: Node, source: View, result: View, parts: Sequence[Part], **more: object
    ) -> None:
        layer = Layer(node.name, source.span()[0], result.span()[0], tuple(parts), **more)  # type: ignore[arg-type]
        self.layers.append(layer)

    def copy(self, reader: Node, source: View, fill: tuple[np.ndarray, np.ndarray] | None = None) -> View:
        """A map of its own with the channels of `source`, but for `fill`: a mask, and values to put there."""
        channels, like = len(source.positions), source.map
        node = copying(reader.name, like.name, reader.output, channels, like.dtype)
        if fill is not None:
            mask, values = fill
            node = replace(node, weight=node.weight * ~mask[:, None, None, None], bias=values * mask)
        map = Map(reader.output, ceil_div(channels, BLOCK), like.height, like.width, like.dtype)
        result = self.storage.create(map, channels)
        parts = [Part(Axis(like.height), Axis(like.width), filters) for filters in self.pack(node, source)]
        self.add_layer(reader, source, result, parts)
        return result

    def conv(self, node: Conv, may_fuse: bool = True) -> None:
        _, height, width = self.graph.maps[node.output].shape
        operand = self.operand(node)
        node, source = self.source(node)
        filters = self.pack(node, source)
        axes = [_sliding(node.window, axis, size) for axis, size in enumerate((height, width))]

        output = node.output
        if may_fuse and (pool := self.fusable_pool(node, filters)):
            output = pool.output
            self.fused.add(output)
            sizes = self.graph.maps[output].shape[1:]
            axes = [_pooled(axes[axis], pool.window, axis, sizes[axis]) for axis in (0, 1)]
        windows = [(axes[0], axes[1])]
        may_fuse &= operand is None
        if may_fuse and (selection := self.fusable_selection(output, source.map, axes, filters)):
            output, windows = selection.output, selection.of(axes)
            self.fused.update(selection.maps)
        self.views[output] = self.new_map(output, self.graph.maps[output])
        use = OperandUse.MULTIPLY if isinstance(node.finish, Product) else OperandUse.ADD
        self.add_layer(
            node,
            source,
            self.views[output],
            [Part(y, x, each) for each in filters for y, x in windows],
            pad=int(node.pad_value[0]),
            operand=operand and operand.span()[0],
            operand_use=use if operand else OperandUse.NONE,
            finish=_FINISH_MODES[type(node.finish)],
            table=pack_table(node.finish) if isinstance(node.finish, Table) else None,
        )

    def fusable_selection(
        self, name: str, source: Map, axes: list[Axis], filters: list[Filters]
    ) -> Selection | None:
        """The overlay cannot pad windows that stand still or go backwards."""
        readers = self.readers[name]
        unpadded = axes[0].stays_inside(source.height) and axes[1].stays_inside(source.width)
        if len(readers) != 1 or not unpadded:
            return None
        selection = selection_by(readers[0], self.graph, self.readers)
        return selection if selection and is_worth_fusing(selection, axes, filters, self.target) else None

    def operand(self, node: Conv) -> View | None:
        if len(node.inputs) == 1:
            return None
        view = self.view(node.inputs[1], node)
        in_order = np.array_equal(view.span()[1], np.arange(len(view.positions)))
        return view if in_order else self.copy(node, view)

    def source(self, node: Conv) -> tuple[Conv, View]:
        name = node.inputs[0]
        if padded := self.padded.get(name):
            name, node = padded.image, replace(node, window=replace(node.window, pads=padded.pads))
        if name in self.images:
            node, words = over_pixel_runs(node, self.images[name], self.graph.maps[name].shape, bool(padded))
            return node, View(words, np.arange(BLOCK))
        if is_depthwise(node) and node.window.kernel != (1, 1):
            return node, self.aligned_view(name, node)
        view = self.view(name, node)
        if node.weight.shape[1] > 1 and len(np.unique(view.positions)) < len(view.positions):
            view = self.copy(node, view)  # two weights cannot share a place
        return node, view

    def fusable_pool(self, node: Conv, filters: list[Filters]) -> MaxPool | None:
        """The overlay pools before the finish, so that must keep the order of values."""
        readers = self.readers[node.output]
        if len(readers) != 1 or not isinstance(pool := readers[0], MaxPool) or len(node.inputs) > 1:
            return None
        finish, window = node.finish, pool.window
        if isinstance(finish, Slope) and finish.slope.min() < 0:
            return None
        if isinstance(finish, Table) and np.diff(finish.knots.astype(np.int64)).min() < 0:
            return None
        block_rows = max(each.block_rows for each in filters)
        field_words = block_rows * window.kernel[0] * window.kernel[1]
        if block_rows > self.target.weight_rows or field_words > self.target.feature_words // 2:
            return None
        for axis in (0, 1):
            size, pooled = (self.graph.maps[name].shape[1 + axis] for name in (node.output, pool.output))
            apart = window.extent(axis) <= window.stride[axis] <= _LARGEST_FUSED_POOL
            inside = (
                window.pads[axis] == 0 and (pooled - 1) * window.stride[axis] + window.extent(axis) <= size
            )
            if not (apart and inside and node.window.stride[axis] <= _LARGEST_FUSED_POOL):
                return None
        return pool

    def max_pool(self, node: MaxPool) -> None:
        tensor = self.graph.maps[node.output]
        source = self.aligned_view(node.inputs[0], node)
        copy = copying(node.name, node.inputs[0], node.output, tensor.shape[0], tensor.dtype)
        y, x = (_pooled(Axis(1), node.window, axis, tensor.shape[1 + axis]) for axis in (0, 1))
        self.views[node.output] = self.new_map(node.output, tensor)
        parts = [Part(y, x, filters) for filters in self.pack(copy, source)]
        pad, first = int(copy.pad_value[0]), pools_first(tensor, self.target)
        self.add_layer(node, source, self.views[node.output], parts, pad=pad, pool_first=first)

    def channels(self, node: Channels) -> None:
        index = np.asarray(node.index)
        blank = index < 0
        views = [self.view(name, node) for name in node.inputs]
        owner = np.concatenate([np.full(len(view.positions), n) for n, view in enumerate(views)])
        position = np.concatenate([view.positions for view in views])
        # A blank channel gets weight zero, so it may name any channel; its neighbour's costs no extra step.
        real = np.flatnonzero(~blank)
        nearest = np.searchsorted(real, np.arange(len(index))).clip(0, len(real) - 1)
        index = index[real[nearest]] if len(real) else np.zeros_like(index)
        owner, position = owner[index], position[index]

        chosen: dict[Map, np.ndarray] = defaultdict(lambda: np.zeros(len(index), bool))
        for n in dict.fromkeys(owner.tolist()):
            chosen[views[n].map] |= owner == n
        members = [View(map, position[mask]) for map, mask in chosen.items()]
        if len(members) > 1:
            members = [
                member if self.storage.can_join(member.map, member.positions) else self.copy(node, member)
                for member in members
            ]
            self.storage.join(node.output, [member.map for member in members])
            members = [self.storage.current(member) for member in members]
        for member, mask in zip(members, chosen.values(), strict=True):
            position[mask] = member.positions
        view = View(members[0].map, position)
        if blank.any():
            view = self.copy(node, view, (blank, self.graph.maps[node.output].zero_point))
        self.views[node.output] = view

    def depth_to_space(self, node: DepthToSpace) -> None:
        tensor = self.graph.maps[node.output]
        source = self.view(node.inputs[0], node)
        copy = copying(node.name, node.inputs[0], node.output, tensor.shape[0], tensor.dtype)
        phases = source.span()[1].reshape(*node.block, -1)
        parts = [
            Part(Axis(source.map.height, i, node.block[0]), Axis(source.map.width, j, node.block[1]), filters)
            for i, j in np.ndindex(*node.block)
            for filters in self.pack(copy, source, phases[i, j])
        ]
        self.views[node.output] = self.new_map(node.output, tensor)
        self.add_layer(node, source, self.views[node.output], parts)

    def select(self, node: Resample) -> bool:
        """Runs a chain of selections as one copy. False if it cannot."""
        name, selection = node.inputs[0], selection_by(node, self.graph, self.readers)
        if selection is None or not selection.is_simple:
            return False
        self.fused.update(selection.maps)
        tensor, output = self.graph.maps[name], selection.output
        source = self.view(name, node)
        filters = self.pack(copying(node.name, name, output, tensor.shape[0], tensor.dtype), source)
        windows = selection.of([Axis(size) for size in tensor.shape[1:]])
        self.views[output] = self.new_map(output, self.graph.maps[output])
        self.add_layer(
            node, source, self.views[output], [Part(y, x, each) for each in filters for y, x in windows]
        )
        return True

    def resample(self, node: Resample) -> None:
        tensor = self.graph.maps[node.output]
        channels, height, width = tensor.shape
        source = self.aligned_view(node.inputs[0], node)
        copy = copying(node.name, node.inputs[0], node.output, channels, tensor.dtype)
        parts = []
        for taps, starts in by_weights(node).items():
            weight = np.array(taps, node.weight.dtype).reshape(
                (1, 1, -1, 1) if node.axis == 0 else (1, 1, 1, -1)
            )
            sums = replace(
                copy,
                weight=weight.repeat(channels, axis=0),
                bias=node.bias - node.zero * sum(taps),
                shift=copy.shift + node.shift,
            )
            for filters in self.pack(sums, source):
                for axis in progressions(starts, len(taps)):
                    y, x = (axis, Axis(width)) if node.axis == 0 else (Axis(height), axis)
                    parts.append(Part(y, x, filters))
        self.views[node.output] = self.new_map(node.output, tensor)
        self.add_layer(node, source, self.views[node.output], parts)


def _sliding(window: Window, axis: int, count: int) -> Axis:
    return Axis(
        count,
        src_start=-window.pads[axis],
        src_step=window.stride[axis],
        kernel=window.kernel[axis],
        dilation=window.dilation[axis] if window.kernel[axis] > 1 else 1,
    )


def _pooled(inner: Axis, window: Window, axis: int, count: int) -> Axis:
    return replace(
        inner,
        count=count,
        src_start=inner.src_start - window.pads[axis] * inner.src_step,
        src_step=inner.src_step * window.stride[axis],
        pool=window.kernel[axis],
        pool_step=inner.src_step * window.dilation[axis] if window.kernel[axis] > 1 else 1,
    )
