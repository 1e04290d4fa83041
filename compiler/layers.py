"""The compiler's own view of a network: layers that read and write runs of blocks in stored maps.

Nothing here says where a map lies or when a layer runs. Planning decides that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qcompile.compiler.isa import ROW_BYTES, FinishMode, OperandUse, WeightMode
from qcompile.quantizer.graph import Input
from qcompile.quantizer.int_graph import DType

BLOCK = 16  # channels in a word


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def runs(mask: int) -> Iterator[range]:
    """The runs of set bits, lowest first. Sets of blocks are kept as bit masks."""
    while mask:
        start = (mask & -mask).bit_length() - 1
        stop = ((mask + (1 << start)) & ~mask).bit_length() - 1
        yield range(start, stop)
        mask = mask >> stop << stop


def cuts(size: int, step: int) -> list[range]:
    return [range(start, min(size, start + step)) for start in range(0, size, step)]


def moved(numbers: range, distance: int) -> range:
    return range(numbers.start + distance, numbers.stop + distance)


@dataclass(frozen=True)
class PixelRuns:
    """A padded image as words: word `k` of a row ends with `first` pixels from column `k * every`."""

    image: Input
    channels: int
    height: int
    width: int
    top: int
    left: int
    first: int
    every: int
    pad: int  # channel 0 in the low byte
    edge: bool  # the nearest pixel takes the place of `pad`


@dataclass(frozen=True, eq=False)
class Map:
    """One unit of storage. Concatenated tensors share one, each starting at a block of its own."""

    name: str
    blocks: int
    height: int
    width: int
    dtype: DType
    pixels: PixelRuns | None = None

    @property
    def planes(self) -> int:
        return 2 if self.dtype == "int16" else 1

    @property
    def row_words(self) -> int:
        return self.blocks * self.planes * self.width


@dataclass(frozen=True)
class Span:
    """Consecutive blocks of a map."""

    map: Map
    start: int
    blocks: int

    @property
    def mask(self) -> int:
        return ((1 << self.blocks) - 1) << self.start


@dataclass(frozen=True)
class Box:
    rows: range
    blocks: range
    columns: range


@dataclass(frozen=True)
class Axis:
    """Evenly spaced outputs along rows or columns, and the inputs that each of them reads.

    Output `dst_start + n * dst_step` reads `src_start + n * src_step + p * pool_step + k * dilation`,
    for `n` below `count`, `p` below `pool` and `k` below `kernel`. Inputs outside the map are padding.
    """

    count: int
    dst_start: int = 0
    dst_step: int = 1
    src_start: int = 0
    src_step: int = 1
    kernel: int = 1
    dilation: int = 1
    pool: int = 1
    pool_step: int = 1

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + (self.pool - 1) * self.pool_step + 1

    def reach(self) -> range:
        """The inputs from the first that is read to the last, padding included."""
        ends = self.src_start, self.src_start + (self.count - 1) * self.src_step
        return range(min(ends), max(ends) + self.extent)

    def stays_inside(self, size: int) -> bool:
        reach = self.reach()
        return reach.start >= 0 and reach.stop <= size

    def within(self, outputs: range) -> Axis | None:
        first = max(0, ceil_div(outputs.start - self.dst_start, self.dst_step))
        stop = min(self.count, ceil_div(outputs.stop - self.dst_start, self.dst_step))
        if first >= stop:
            return None
        if stop - first == self.count:
            return self
        return replace(
            self,
            count=stop - first,
            dst_start=self.dst_start + first * self.dst_step,
            src_start=self.src_start + first * self.src_step,
        )


@dataclass(frozen=True)
class Passes:
    """The `Conv` fields that build 16-bit products from 8-bit ones."""

    count: int
    high: int
    unsigned: int
    shifts: int
    rewinds: int


@dataclass(frozen=True)
class Filters:
    """Packed weights for consecutive output blocks. Blocks count from the start of the layer's spans."""

    offset: int  # in the weights region
    block_rows: int  # for each output block, its parameter row included
    mode: WeightMode
    passes: Passes
    dst_block: int
    blocks: int
    src_block: int
    src_block_step: int
    in_blocks: int

    def reach(self) -> range:
        """The source blocks from the first that is read to the last."""
        ends = self.src_block, self.src_block + (self.blocks - 1) * self.src_block_step
        return range(min(ends), max(ends) + self.in_blocks)

    def within(self, blocks: range) -> Filters | None:
        first, stop = max(0, blocks.start - self.dst_block), min(self.blocks, blocks.stop - self.dst_block)
        if first >= stop:
            return None
        if stop - first == self.blocks:
            return self
        return replace(
            self,
            offset=self.offset + first * self.block_rows * ROW_BYTES,
            dst_block=self.dst_block + first,
            blocks=stop - first,
            src_block=self.src_block + first * self.src_block_step,
        )


@dataclass(frozen=True)
class Part:
    """As much of a layer as one `Conv` can describe."""

    y: Axis
    x: Axis
    filters: Filters


@dataclass(frozen=True)
class Needs:
    """What a run of outputs reads along one axis. Both tables are indexed from 0 to the output's size."""

    start: np.ndarray  # the first input that any output from this one on reads
    stop: np.ndarray  # one past the last input that any output before this one reads

    def of(self, outputs: range) -> range:
        start = int(self.start[outputs.start])
        return range(start, max(start, int(self.stop[outputs.stop])))


@dataclass(frozen=True, eq=False)
class Layer:
    """Its parts together write every word of `dst` once."""

    name: str
    src: Span
    dst: Span
    parts: tuple[Part, ...]
    pad: int = 0
    operand: Span | None = None
    operand_use: OperandUse = OperandUse.NONE
    finish: FinishMode = FinishMode.NONE
    table: bytes | None = field(default=None, repr=False)
    pool_first: bool = False

    @property
    def reads(self) -> tuple[Span, ...]:
        return (self.src,) if self.operand is None else (self.src, self.operand)

    @cached_property
    def row_needs(self) -> tuple[Needs, ...]:
        """One for each of `reads`."""
        return self._needs({part.y for part in self.parts}, "height")

    @cached_property
    def column_needs(self) -> tuple[Needs, ...]:
        return self._needs({part.x for part in self.parts}, "width")

    def _needs(self, axes: set[Axis], dimension: str) -> tuple[Needs, ...]:
        outputs = getattr(self.dst.map, dimension)
        needs = [_tabulate(axes, outputs, getattr(self.src.map, dimension))]
        if self.operand is not None:
            inputs = getattr(self.operand.map, dimension)
            needs.append(_tabulate({Axis(outputs, src_step=int(inputs > 1))}, outputs, inputs))
        return tuple(needs)


def _tabulate(axes: set[Axis], outputs: int, inputs: int) -> Needs:
    start, stop = np.full(outputs + 1, inputs), np.zeros(outputs + 1, np.int64)
    for axis in axes:
        numbers = np.arange(axis.count)
        output, first = axis.dst_start + numbers * axis.dst_step, axis.src_start + numbers * axis.src_step
        start[output] = np.minimum(start[output], first)
        stop[output + 1] = np.maximum(stop[output + 1], first + axis.extent)
    return Needs(
        np.minimum.accumulate(start[::-1])[::-1].clip(0, inputs), np.maximum.accumulate(stop).clip(0, inputs)
    )
