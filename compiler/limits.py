"""The sizes that the compiler accepts. One table gives the errors, `qcompile inspect` and the manual.

The checks need only shapes, so they take a float graph as well as an integer one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from qcompile.compiler.isa import MAX_VIDEO_WIDTH, TOKEN_BITS, WORD_BYTES, Instruction
from qcompile.compiler.layers import BLOCK, ceil_div
from qcompile.compiler.packing import is_uniform
from qcompile.compiler.rewrites import sums_by_rows
from qcompile.compiler.targets import Board, Target
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input, MapShape, MaxPool, Node, Window

MAX_BATCH = 4
_MAX_SIDE = 32768
_MAX_CHANNELS = 65536
_MAX_KERNEL, _MAX_POOL_KERNEL = 4096, 256
_MAX_EXTENT = 2048
_MAX_STRIDE, _MAX_DILATION = 255, 255
_RESERVED_DDR_MEGABYTES = 64  # for the firmware, its file buffers and a second set of inputs and outputs


class Graph(Protocol):
    @property
    def inputs(self) -> Sequence[Input]: ...
    @property
    def nodes(self) -> Sequence[Node]: ...
    @property
    def maps(self) -> Mapping[str, object]: ...


@dataclass(frozen=True)
class _Layer:
    """What the checks know of a node that makes a map."""

    target: Target
    result: MapShape
    source: MapShape
    window: Window
    is_max_pool: bool
    field_words: int  # on chip at once, for one output pixel

    @property
    def is_padded(self) -> bool:
        return any(self.window.pads)


@dataclass(frozen=True)
class Limit:
    rule: str
    remedy: str
    holds: Callable[[_Layer], bool]


@dataclass(frozen=True)
class Violation:
    layer: str
    rule: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.layer}: {self.rule}; {self.remedy}"


LIMITS = (
    Limit(
        f"a map has at most {_MAX_SIDE} rows and {_MAX_SIDE} columns",
        "use a smaller input",
        lambda layer: max(*layer.result[1:], *layer.source[1:]) <= _MAX_SIDE,
    ),
    Limit(
        f"a map has at most {_MAX_CHANNELS} channels",
        "split the layer",
        lambda layer: max(layer.result[0], layer.source[0]) <= _MAX_CHANNELS,
    ),
    Limit(
        f"a kernel has at most {_MAX_KERNEL} taps a side, and a max pool {_MAX_POOL_KERNEL}",
        "use two smaller layers",
        lambda layer: max(layer.window.kernel) <= (_MAX_POOL_KERNEL if layer.is_max_pool else _MAX_KERNEL),
    ),
    Limit(
        f"a padded window has a stride of at most {_MAX_STRIDE} and a dilation of at most {_MAX_DILATION}",
        "pad in a layer of its own",
        lambda layer: (
            not layer.is_padded
            or (max(layer.window.stride) <= _MAX_STRIDE and max(layer.window.dilation) <= _MAX_DILATION)
        ),
    ),
    Limit(
        f"a padded window, and its padding, span at most {_MAX_EXTENT} pixels",
        "use a smaller kernel or less padding",
        lambda layer: (
            not layer.is_padded
            or max(layer.window.extent(0), layer.window.extent(1), *layer.window.pads) <= _MAX_EXTENT
        ),
    ),
    Limit(
        "the inputs under one window fit in the target's feature memory",
        "use a smaller kernel or input, or a larger target",
        lambda layer: layer.field_words < layer.target.feature_words,
    ),
)

PROGRAM_LIMITS = (
    f"a batch has 1 to {MAX_BATCH} frames",
    f"video input needs a target with the video unit, and a crop of at most {MAX_VIDEO_WIDTH} pixels a side",
    f"weights and buffers fit in the board's DDR, less {_RESERVED_DDR_MEGABYTES} MB",
    f"each engine runs fewer than {1 << TOKEN_BITS} instructions between two ARM steps",
)
_BATCH, _VIDEO, _DDR, _TOKENS = PROGRAM_LIMITS


def check(graph: Graph, target: Target) -> list[Violation]:
    violations = [
        Violation(item.name, _VIDEO, "give the model images, crop the frame or choose another target")
        for item in graph.inputs
        if item.video is not None and (not target.video or max(item.video.crop[2:]) > MAX_VIDEO_WIDTH)
    ]
    for name, layer in _layers(graph, target):
        violations += [
            Violation(name, limit.rule, limit.remedy) for limit in LIMITS if not limit.holds(layer)
        ]
    return list(dict.fromkeys(violations))


def require(graph: Graph, target: Target, batch: int) -> None:
    if not 1 <= batch <= MAX_BATCH:
        raise UserError(f"{_BATCH}, not {batch}")
    if violations := check(graph, target):
        lines = "".join(f"\n  {violation}" for violation in violations)
        raise UserError(f"the model is past the limits of the {target.name}:{lines}")


def require_ddr(size_bytes: int, board: Board) -> None:
    megabytes, most = ceil_div(size_bytes, 1 << 20), board.ddr_megabytes - _RESERVED_DDR_MEGABYTES
    if megabytes > most:
        raise UserError(
            f"the model needs {megabytes} MB of DDR and the {board.name} has {most} MB for it; "
            "use a smaller batch or input, or a board with more memory"
        )


def require_tokens(segments: Sequence[Sequence[Instruction]], target: Target) -> None:
    for segment in segments:
        if max(Counter(instruction.ENGINE for instruction in segment).values()) >> TOKEN_BITS:
            raise UserError(
                f"the model has to be cut too finely for the {target.name}: {_TOKENS}; "
                "use a smaller batch or input, or a larger target"
            )


def _layers(graph: Graph, target: Target) -> Iterator[tuple[str, _Layer]]:
    shapes: dict[str, Any] = {name: getattr(each, "shape", each) for name, each in graph.maps.items()}
    images = {item.name for item in graph.inputs if item.pixels is not None}
    for node in graph.nodes:
        if node.output in shapes:
            name, result = node.inputs[0], shapes[node.output]
            source, window = shapes.get(name, result), getattr(node, "window", Window())
            wide = getattr(graph.maps.get(name), "dtype", None) == "int16"
            words = _field_words(node, window, source, wide, name in images)
            yield node.name, _Layer(target, result, source, window, isinstance(node, MaxPool), words)


def _field_words(node: Node, window: Window, source: MapShape, wide: bool, is_image: bool) -> int:
    channels = source[0] // getattr(node, "groups", source[0])
    rows, columns = (min(window.extent(axis), source[1 + axis]) for axis in (0, 1))
    if is_image:
        return rows * ceil_div(columns * source[0], WORD_BYTES)
    pixels = rows * columns
    is_average = not hasattr(node, "weight") or (channels == 1 and is_uniform(node.weight))
    if is_average and sums_by_rows(window, source, wide):
        pixels = max(rows, columns)
    elif channels == source[0]:  # dilated taps can be gathered first
        pixels = min(pixels, window.kernel[0] * window.kernel[1])
    return pixels * ceil_div(channels, BLOCK) * (2 if wide else 1)
