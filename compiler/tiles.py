"""For when stripes do not fit, or wait for weights: one layer, from DDR to DDR, in boxes of any size."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcompile.compiler.buffers import Buffer, padded, work_of
from qcompile.compiler.costs import BLOCK_CYCLES, Machine, conv_cycles
from qcompile.compiler.isa import NO_RING, WORD_BYTES
from qcompile.compiler.layers import Box, Layer, Map, Needs, ceil_div, cuts, moved
from qcompile.quantizer.errors import UserError


@dataclass(frozen=True)
class Tiling:
    """`buffers` are for the layer's reads and then its result. Each exists `copies` times."""

    blocks: int
    rows: int
    columns: int
    copies: int
    buffers: tuple[Buffer, ...]
    cycles: float

    def tiles(self, layer: Layer) -> Iterator[tuple[Box, ...]]:
        """For each tile, the box of each buffer."""
        dst = layer.dst
        for rows in cuts(dst.map.height, self.rows):
            for columns in cuts(dst.map.width, self.columns):
                for blocks in cuts(dst.blocks, self.blocks):
                    sources = (_source_blocks(layer, blocks), blocks)
                    reads = zip(layer.reads, layer.row_needs, layer.column_needs, sources, strict=False)
                    boxes = [Box(y.of(rows), moved(b, span.start), x.of(columns)) for span, y, x, b in reads]
                    yield (*boxes, Box(rows, moved(blocks, dst.start), columns))


def choose_tiling(layer: Layer, machine: Machine) -> Tiling:
    target, dst = machine.target, layer.dst.map
    maps = [span.map for span in (*layer.reads, layer.dst)]
    blocks = {n: _widest_blocks(layer, n) for n in _halvings(layer.dst.blocks)}
    rows = {n: _widest(layer.row_needs, dst.height, n) for n in _halvings(dst.height)}
    columns = {n: _widest(layer.column_needs, dst.width, n) for n in _halvings(dst.width)}
    work = sum(
        work_of(layer, part).cycles() * part.filters.blocks * part.y.count * part.x.count
        for part in layer.parts
    )
    weight_rows = sum(part.filters.blocks * part.filters.block_rows for part in layer.parts)

    options = []
    for b, y, x in itertools.product(blocks, rows, columns):
        shapes = list(zip(maps, blocks[b], rows[y], columns[x], strict=True))
        buffers = tuple(_buffer(*shape, x, target.lanes) for shape in shapes)
        size = sum(buffer.size for buffer in buffers)
        if size > target.bank_words:
            continue
        places, slices = ceil_div(dst.height, y) * ceil_div(dst.width, x), ceil_div(layer.dst.blocks, b)
        groups = places * ceil_div(y * x, target.lanes)
        compute = work * groups / (dst.height * dst.width)
        compute += places * (slices * conv_cycles(target) + layer.dst.blocks * BLOCK_CYCLES)
        loads = [1 if blocks[b][0] == layer.src.blocks else slices] + [slices] * (len(maps) - 1)
        moving = places * sum(
            times
            * (machine.transfer_cycles + map.planes * depth * height * width * WORD_BYTES / machine.load_rate)
            for times, (map, depth, height, width) in zip(loads, shapes, strict=True)
        )
        compute = max(compute, places * weight_rows * machine.row_cycles)
        copies = 2 if 2 * size <= target.bank_words else 1
        options.append(
            Tiling(b, y, x, copies, buffers, max(compute, moving) if copies == 2 else compute + moving)
        )
    if not options:
        raise UserError(
            f"{layer.name}: the inputs of one output pixel do not fit in the {target.name}'s "
            f"{target.feature_words * WORD_BYTES // 1024} KB of feature memory; "
            "use a smaller kernel or input, or a larger target"
        )
    return min(options, key=lambda tiling: tiling.cycles)


def _buffer(map: Map, blocks: int, rows: int, columns: int, tile_width: int, lanes: int) -> Buffer:
    pitch = padded(blocks * map.planes * columns, tile_width, lanes)
    return Buffer(ceil_div(rows * pitch, lanes), NO_RING, 1, pitch, columns, map.planes)


def _halvings(size: int) -> list[int]:
    return sorted({ceil_div(size, pieces << n) for n in range(size.bit_length() + 1) for pieces in (1, 3)})


def _widest(needs: tuple[Needs, ...], size: int, step: int) -> list[int]:
    starts = np.arange(0, size, step)
    stops = np.minimum(starts + step, size)
    return [max(1, int((each.stop[stops] - each.start[starts]).max())) for each in needs] + [step]


def _widest_blocks(layer: Layer, step: int) -> list[int]:
    source = max(len(_source_blocks(layer, blocks)) for blocks in cuts(layer.dst.blocks, step))
    return [source] + [step] * len(layer.reads)


def _source_blocks(layer: Layer, blocks: range) -> range:
    reaches = [each.reach() for part in layer.parts if (each := part.filters.within(blocks))]
    return range(min(reach.start for reach in reaches), max(reach.stop for reach in reaches))
