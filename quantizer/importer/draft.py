"""A float graph while it is being written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcompile.quantizer import host
from qcompile.quantizer.float_graph import Conv, NormStatistics, Resample
from qcompile.quantizer.graph import MapShape, Node, Window
from qcompile.quantizer.importer.views import View

Value = View | np.ndarray  # a tensor of the source model: computed from the inputs, or constant


def more_padding(window: Window, pads: Sequence[int]) -> Window:
    top, left, bottom, right = map(sum, zip(window.pads, pads, strict=True))
    return replace(window, pads=(top, left, bottom, right))


class Draft:
    """New nodes take the name in `layer`. Nodes that nothing reads are removed at the end."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self.layer = ""
        self.nodes: list[Node] = []
        self.maps: dict[str, MapShape] = {}
        self.arrays: dict[str, tuple[int, ...]] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.notes: list[str] = []
        self.stored: dict[tuple, str] = {}  # the map or array already made of a view, by purpose and key
        self._reserved = set(reserved_names)
        self._count = 0

    def _new_name(self) -> str:
        self._count += 1
        name = f"{self.layer}:{self._count}"
        return self._new_name() if name in self._reserved else name

    def add_map(self, node: type[Node], inputs: Sequence[str], shape: Sequence[int], **fields: Any) -> str:
        output = self._new_name()
        channels, height, width = map(int, shape)
        self.maps[output] = channels, height, width
        self.nodes.append(node(name=self.layer, inputs=tuple(inputs), output=output, **fields))
        return output

    def add_array(self, node: type[Node], inputs: Sequence[str], shape: Sequence[int], **fields: Any) -> str:
        output = self._new_name()
        self.arrays[output] = tuple(shape)
        self.nodes.append(node(name=self.layer, inputs=tuple(inputs), output=output, **fields))
        return output

    def add_host(self, step: host.Operator, inputs: Sequence[str], shape: Sequence[int]) -> View:
        output = self._new_name()
        self.arrays[output] = tuple(map(int, shape))
        self.nodes.append(host.make_node(self.layer, inputs, output, step, self.arrays[output]))
        return View.of(output, shape)

    def add_constant(self, values: np.ndarray, *, as_map: bool = False) -> str:
        name = self._new_name()
        self.constants[name] = np.array(values, np.float32, order="C")
        if as_map:
            channels, height, width = values.shape
            self.maps[name] = channels, height, width
        else:
            self.arrays[name] = values.shape
        return name

    def add_windowed(self, node: type[Node], source: str, window: Window) -> str:
        channels, height, width = self.maps[source]
        return self.add_map(node, [source], (channels, *window.output_size(height, width)), window=window)

    def add_conv(
        self, source: str, weight: np.ndarray, bias: np.ndarray | None, window: Window, **fields: Any
    ) -> str:
        shape = (len(weight), *window.output_size(*self.maps[source][1:]))
        weight = np.ascontiguousarray(weight, np.float32)
        bias = np.zeros(len(weight), np.float32) if bias is None else np.array(bias, np.float32)
        return self.add_map(Conv, [source], shape, weight=weight, bias=bias, window=window, **fields)

    def add_affine(
        self,
        source: str,
        scale: np.ndarray | float,
        shift: np.ndarray | float,
        norm: NormStatistics | None = None,
    ) -> str:
        """`scale[c] * x + shift[c]`."""
        if norm is None and np.all(scale == 1) and np.all(shift == 0):
            return source
        channels = self.maps[source][0]
        weight = np.full(channels, scale).reshape(-1, 1, 1, 1)
        return self.add_conv(source, weight, np.full(channels, shift), Window(), groups=channels, norm=norm)

    def add_pad(self, source: str, pads: tuple[int, int, int, int], value: float) -> str:
        if not any(pads):
            return source
        channels = self.maps[source][0]
        pad_value = np.full(channels, value, np.float32) if value else None
        weight = np.ones((channels, 1, 1, 1))
        return self.add_conv(source, weight, None, Window(pads=pads), groups=channels, pad_value=pad_value)

    def add_resample(self, source: str, axis: int, positions: np.ndarray, weights: np.ndarray) -> str:
        """`out[i] = sum(weights[i, t] * in[positions[i, t]])`. A tap with no weight may lie anywhere."""
        shape = list(self.maps[source])
        size, shape[1 + axis] = shape[1 + axis], len(positions)
        used = weights != 0
        first = np.where(used, positions, size - 1).min(axis=1)
        taps = max(1, int((np.where(used, positions, 0).max(axis=1) - first).max()) + 1)
        start = np.minimum(first, size - taps)
        weight = np.zeros((len(start), taps))
        rows = np.nonzero(used)[0]
        np.add.at(weight, (rows, positions[used] - start[rows]), weights[used])
        if taps == 1 and np.array_equal(start, np.arange(size)) and np.all(weight == 1):
            return source
        weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1)  # float32 thirds add up to more than one
        return self.add_map(Resample, [source], shape, axis=axis, start=start, weight=weight)

    def is_map(self, value: Value) -> bool:
        return isinstance(value, View) and value.bases[0] in self.maps

    def base_shape(self, view: View) -> MapShape:
        """The shape of a view's maps, laid end to end."""
        _, height, width = self.maps[view.bases[0]]
        return sum(self.maps[base][0] for base in view.bases), height, width

    def base_size(self, view: View) -> int:
        return math.prod(self.base_shape(view) if self.is_map(view) else self.arrays[view.bases[0]])
