"""The `Conv` instructions that compute a box of a layer's result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from qcompile.compiler.buffers import Buffer, takes_frames_as_rows
from qcompile.compiler.costs import block_cost, conv_cycles
from qcompile.compiler.isa import Conv, Element
from qcompile.compiler.layers import Axis, Box, Filters, Layer, ceil_div, cuts, moved
from qcompile.compiler.operations import Operation, WeightRows, table_place
from qcompile.compiler.targets import Target

_ELEMENTS = {"uint8": Element.UINT8, "int8": Element.INT8, "int16": Element.INT16}
_LONGEST_SPAN = 8192  # of an instruction along either axis, in input pixels where it meets padding
_NO_EDGE = (1 << 14) - 1
_MOST_BLOCKS = 4096
_LARGEST_DILATION, _LARGEST_POOL_DILATION = 1023, 255


@dataclass(frozen=True)
class Site:
    """Where a layer finds its data while it runs."""

    src: Buffer
    dst: Buffer
    operand: Buffer | None
    profile_slot: int
    table_slot: int
    holds_weights: bool  # all of them are in the queue already, so there is no need to go by pieces


@dataclass(frozen=True)
class _Walk:
    """An axis of one instruction, in rows or columns of the buffers. `scale` of those make one of the map."""

    axis: Axis
    frame: int = 0
    scale: int = 1


def convolutions(layer: Layer, box: Box, site: Site, target: Target) -> Iterator[Operation]:
    reads = [] if layer.table is None else [table_place(site.table_slot)]
    for buffer, needs in zip((site.src, site.operand), layer.row_needs, strict=False):
        assert buffer is not None
        reads += buffer.footprint(needs.of(box.rows), target.lanes)
    writes = site.dst.footprint(box.rows, target.lanes)

    for part in layer.parts:
        y, x = part.y.within(box.rows), part.x.within(box.columns)
        filters = part.filters.within(moved(box.blocks, -layer.dst.start))
        if y is None or x is None or filters is None:
            continue
        # Rows that do not fit in the queue can serve only one group.
        one_group = filters.block_rows > target.weight_rows
        walks = list(_walks(layer, y, x, site.dst.frames, target.lanes if one_group else None))
        if not one_group:
            walks = [
                each for walk in walks for each in _around_conflicts(layer, *walk, filters, site, target)
            ]
        blocks = _MOST_BLOCKS
        if len(walks) > 1 and not (one_group or site.holds_weights):
            blocks = _blocks_at_once(filters, target)
        for piece in cuts(filters.blocks, blocks):
            some = filters.within(moved(piece, filters.dst_block))
            assert some is not None
            weights = WeightRows(some.offset, some.blocks * some.block_rows)
            for rows, columns in walks:
                yield Operation(_conv(layer, rows, columns, some, site), layer.name, reads, writes, weights)


def _blocks_at_once(filters: Filters, target: Target) -> int:
    """When several instructions read the same weights. The next piece of those arrives meanwhile."""
    return max(1, target.weight_rows // 2 // filters.block_rows)


def _around_conflicts(
    layer: Layer, y: _Walk, x: _Walk, filters: Filters, site: Site, target: Target
) -> list[tuple[_Walk, _Walk]]:
    """Groups that cross no row end meet no conflict at any pitch, so the last columns may go on their own."""
    lanes, count = target.lanes, x.axis.count
    row_jump = y.axis.src_step * site.src.row_step // y.scale - count * x.axis.src_step
    if count < lanes or row_jump % lanes == 0:
        return [(y, x)]
    body, *rest = _pieces(x.axis, count - count % lanes)
    pieces = 1 if site.holds_weights else ceil_div(filters.blocks, _blocks_at_once(filters, target))

    def cycles(columns: list[Axis]) -> int:
        convs = [_conv(layer, y, _Walk(axis), filters, site) for axis in columns]
        starts = len(convs) * pieces if len(convs) > 1 else 1
        block_cycles = sum(block_cost(conv, lanes).cycles for conv in convs)
        return filters.blocks * block_cycles + starts * conv_cycles(target)

    singles = [column for axis in rest for column in _pieces(axis, 1)]
    return [(y, _Walk(axis)) for axis in min([x.axis], [body, *rest], [body, *singles], key=cycles)]


def _walks(
    layer: Layer, y: Axis, x: Axis, frames: int, most_pixels: int | None
) -> Iterator[tuple[_Walk, _Walk]]:
    """Cuts the pixels into what one instruction can take."""
    in_range = y.dilation * frames <= _LARGEST_DILATION and y.pool_step * frames <= _LARGEST_POOL_DILATION
    if frames > 1 and in_range and takes_frames_as_rows(layer, y):
        start, src_start = y.dst_start * frames, y.src_start * frames
        tall = Axis(
            y.count * frames,
            start,
            1,
            src_start,
            1,
            y.kernel,
            y.dilation * frames,
            y.pool,
            y.pool_step * frames,
        )
        downs = [_Walk(tall, 0, frames)]
    else:
        downs = [_Walk(y, frame) for frame in range(frames)]
    width = min(x.count, _most(x), most_pixels or x.count)
    for down in downs:
        height = min(_most(down.axis), most_pixels // width if most_pixels else down.axis.count)
        for rows in _pieces(down.axis, height):
            for columns in _pieces(x, width):
                yield _Walk(rows, down.frame, down.scale), _Walk(columns)


def _most(axis: Axis) -> int:
    return max(1, _LONGEST_SPAN // max(1, axis.src_step))


def _pieces(axis: Axis, count: int) -> Iterator[Axis]:
    for piece in cuts(axis.count, count):
        outputs = range(piece.start * axis.dst_step, piece.stop * axis.dst_step)
        within = axis.within(moved(outputs, axis.dst_start))
        assert within is not None
        yield within


def _conv(layer: Layer, y: _Walk, x: _Walk, filters: Filters, site: Site) -> Conv:
    src, dst = site.src, site.dst
    down, across = y.axis, x.axis

    def row_step(buffer: Buffer) -> int:
        return buffer.row_step // y.scale

    def address(buffer: Buffer, row: int, block: int, column: int) -> int:
        return buffer.address(0, y.frame, block, column) + row * row_step(buffer)

    operand: dict[str, Any] = {}
    if layer.operand is not None and site.operand is not None:
        map, buffer = layer.operand.map, site.operand
        moves_down, moves_across = map.height > 1, map.width > 1
        # A single row of a batch is still one for each frame.
        row = down.dst_start if moves_down else down.dst_start % y.scale
        operand = {
            "operand_use": layer.operand_use,
            "operand_type": _ELEMENTS[map.dtype],
            "operand_base": buffer.base,
            "operand_ring": buffer.ring,
            "operand_start": address(
                buffer, row, layer.operand.start + filters.dst_block, across.dst_start * moves_across
            ),
            "operand_block_step": buffer.block_step,
            "operand_y_step": down.dst_step * row_step(buffer) * (moves_down or y.scale > 1),
            "operand_x_step": across.dst_step * moves_across,
            "operand_plane_step": buffer.width,
        }
    passes = filters.passes
    return Conv(
        profile_slot=site.profile_slot,
        blocks=filters.blocks,
        rows=down.count,
        width=across.count,
        pool_height=down.pool,
        pool_width=across.pool,
        kernel_height=down.kernel,
        kernel_width=across.kernel,
        in_blocks=filters.in_blocks,
        passes=passes.count,
        pass_high=passes.high,
        pass_unsigned=passes.unsigned,
        pass_shifts=passes.shifts,
        pass_rewinds=passes.rewinds,
        weight_mode=filters.mode,
        **_edges(down, layer.src.map.height * y.scale, "y", "in_height"),
        **_edges(across, layer.src.map.width, "x", "in_width"),
        pad=layer.pad % (1 << 8 * src.planes),
        src_base=src.base,
        src_ring=src.ring,
        src_start=address(src, down.src_start, layer.src.start + filters.src_block, across.src_start),
        src_block_step=filters.src_block_step * src.block_step,
        src_y_step=down.src_step * row_step(src),
        src_x_step=across.src_step,
        src_plane_step=src.width,
        pool_y_step=down.pool_step * row_step(src),
        pool_x_step=across.pool_step,
        tap_y_step=down.dilation * row_step(src),
        tap_x_step=across.dilation,
        in_block_step=src.block_step,
        **operand,
        finish=layer.finish,
        table_slot=site.table_slot,
        dst_wide=dst.planes - 1,
        dst_base=dst.base,
        dst_ring=dst.ring,
        dst_start=address(dst, down.dst_start, layer.dst.start + filters.dst_block, across.dst_start),
        dst_block_step=dst.block_step,
        dst_y_step=down.dst_step * row_step(dst),
        dst_x_step=across.dst_step,
        dst_plane_step=dst.width,
        pool_first=layer.pool_first,
    )


def _edges(axis: Axis, size: int, name: str, size_field: str) -> dict[str, Any]:
    """The coordinates that decide what is padding. They count from near the instruction, to stay small."""
    if axis.stays_inside(size):
        return {size_field: _NO_EDGE}
    skipped = max(0, axis.src_start)
    return {
        f"{name}_origin": axis.src_start - skipped,
        f"{name}_stride": axis.src_step if axis.count > 1 else 1,
        f"{name}_dilation": axis.dilation if axis.kernel > 1 else 1,
        f"pool_{name}_dilation": axis.pool_step if axis.pool > 1 else 1,
        size_field: min(max(0, size - skipped), _NO_EDGE),
    }
