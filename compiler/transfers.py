"""The loads and stores that move a box of a map between DDR and a buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from qcompile.compiler.buffers import Buffer
from qcompile.compiler.costs import BURST_BYTES, Machine, has_shortcuts
from qcompile.compiler.isa import WORD_BYTES, Load, LoadPixels, LoadVideo, Region, Store, Transfer
from qcompile.compiler.layers import Box, Map, PixelRuns, cuts, moved
from qcompile.compiler.operations import Operation, ddr_place
from qcompile.compiler.targets import Target
from qcompile.quantizer import video as video_frames
from qcompile.quantizer.graph import Video

_LONGEST_LINE_WORDS = 1 << 16
_MOST_LINES = 1 << 12
_PIXEL = 1 << video_frames.POSITION_FRACTION_BITS  # as a position in a video frame
_LEAST_LINE_CYCLES = 5
_BANKS_FREE = 0.85  # the share of cycles in which a network's first layers write no results


@dataclass(frozen=True)
class Home:
    """Where a map or an image lies in DDR. A map has no gaps: row, block, plane, column."""

    region: Region
    offset: int
    frame_bytes: int


def frame_bytes(map: Map) -> int:
    return map.height * map.row_words * WORD_BYTES


def load(
    map: Map, box: Box, home: Home, buffer: Buffer, frame: int, lanes: int, layer: str
) -> Iterator[Operation]:
    """Fills the buffer with the batch's frames from `frame` on."""
    for place, offset in _frames(home, buffer, frame):
        if map.pixels:
            for rows, instruction in _pixel_loads(map.pixels, box, home.region, offset):
                placed = replace(instruction, **_feature_side(buffer, replace(box, rows=rows), place))
                yield Operation(placed, layer, writes=buffer.footprint(rows, lanes))
        else:
            for copy in _copies(Load, map, box, home.region, offset, buffer, place):
                yield Operation(
                    copy, layer, _ddr_rows(map, box, home, offset), buffer.footprint(box.rows, lanes)
                )


def store(
    map: Map, box: Box, home: Home, buffer: Buffer, frame: int, lanes: int, layer: str
) -> Iterator[Operation]:
    for place, offset in _frames(home, buffer, frame):
        for copy in _copies(Store, map, box, home.region, offset, buffer, place):
            yield Operation(copy, layer, buffer.footprint(box.rows, lanes), _ddr_rows(map, box, home, offset))


def _frames(home: Home, buffer: Buffer, frame: int) -> list[tuple[int, int]]:
    return [(place, home.offset + (frame + place) * home.frame_bytes) for place in range(buffer.frames)]


def _ddr_rows(map: Map, box: Box, home: Home, offset: int) -> list[range]:
    row_bytes = map.row_words * WORD_BYTES
    return [ddr_place(home.region, offset + box.rows.start * row_bytes, offset + box.rows.stop * row_bytes)]


def _feature_side(buffer: Buffer, box: Box, place: int) -> dict[str, Any]:
    return {
        "rows": len(box.rows),
        "base": buffer.base,
        "ring": buffer.ring,
        "start": buffer.address(box.rows.start, place, box.blocks.start, box.columns.start),
        "row_step": buffer.row_step,
    }


def _copies(
    kind: type[Transfer], map: Map, box: Box, region: Region, offset: int, buffer: Buffer, place: int
) -> Iterator[Transfer]:
    if not (box.rows and box.columns):
        return
    for piece in cuts(len(box.blocks), _MOST_LINES // map.planes):
        blocks = moved(piece, box.blocks.start)
        lines, words = len(blocks) * map.planes, len(box.columns)
        if words == map.width == buffer.width and lines * words <= _LONGEST_LINE_WORDS:
            lines, words = 1, lines * words
        first = box.rows.start * map.row_words + blocks.start * map.planes * map.width + box.columns.start
        yield kind(
            region=region,
            offset=offset + first * WORD_BYTES,
            row_bytes=map.row_words * WORD_BYTES,
            blocks=lines,
            block_bytes=map.width * WORD_BYTES,
            block_step=buffer.width,
            line_words=words,
            **_feature_side(buffer, replace(box, blocks=blocks), place),
        )


def _overlap(numbers: range, start: int, size: int) -> range:
    return range(
        min(max(numbers.start, start), numbers.stop), max(min(numbers.stop, start + size), numbers.start)
    )


def _around(numbers: range, inner: range) -> list[range]:
    """What comes before `inner` and after it."""
    if not inner:
        return [numbers, range(0)]
    return [range(numbers.start, inner.start), range(inner.stop, numbers.stop)]


def _pixel_loads(
    runs: PixelRuns, box: Box, region: Region, offset: int
) -> Iterator[tuple[range, LoadPixels]]:
    if not box.columns:
        return
    start = box.columns.start * runs.every - runs.left
    stream = range(start, start + runs.first + (len(box.columns) - 1) * runs.every)
    columns = _overlap(stream, 0, runs.width)
    if runs.edge and not columns:
        nearest = 0 if stream.stop <= 0 else runs.width - 1
        stream = columns = range(nearest, nearest + 1)
    rows = _overlap(box.rows, runs.top, runs.height if columns else 0)
    padding = LoadPixels(
        region=region,
        line_words=len(box.columns),
        channels=runs.channels,
        first=runs.first,
        every=runs.every,
        pad=runs.pad,
    )
    line = replace(padding, pixels=len(columns), lead=columns.start - stream.start, edge=runs.edge)
    for margin in filter(None, _around(box.rows, rows)):
        if runs.edge:
            nearest = 0 if margin.start < runs.top else runs.height - 1
            ((_, one),) = _image_loads(runs, range(nearest, nearest + 1), columns, line, offset)
            yield margin, replace(one, y_step=0) if isinstance(one, LoadVideo) else replace(one, row_bytes=0)
        else:
            yield margin, padding
    if rows:
        for part, instruction in _image_loads(runs, moved(rows, -runs.top), columns, line, offset):
            yield moved(part, runs.top), instruction


def _image_loads(
    runs: PixelRuns, rows: range, columns: range, line: LoadPixels, offset: int
) -> Iterator[tuple[range, LoadPixels]]:
    if runs.image.video is None:
        row_bytes = runs.width * runs.channels
        offset += rows.start * row_bytes + columns.start * runs.channels
        yield rows, replace(line, offset=offset, row_bytes=row_bytes)
    else:
        yield from _video_loads(runs.image.video, rows, columns, line, offset)


def _video_loads(
    video: Video, rows: range, columns: range, line: LoadPixels, offset: int
) -> Iterator[tuple[range, LoadVideo]]:
    top, left, height, width = video.picture
    shown_columns = _overlap(columns, left, width)
    shown_rows = _overlap(rows, top, height if shown_columns else 0)
    crop_top, crop_left, crop_height, crop_width = video.crop
    x_start, x_step, y_start, y_step = video_frames.sampling(video)
    y_start += (shown_rows.start - top) * y_step
    # The engine seeks its first source row at a row a cycle, so positions count from just above that.
    skipped = min(max(0, y_start // _PIXEL), crop_height - 1) // 2 * 2
    crop_top, crop_height = crop_top + skipped, crop_height - skipped
    interleaved = video.layout == "nv12"
    chroma_row_bytes = video_frames.chroma_stride_bytes(video)
    corner = offset + crop_top // 2 * chroma_row_bytes + (crop_left if interleaved else crop_left // 2)
    u_offset, v_offset = video_frames.chroma_offsets(video)
    fields = vars(line) | {
        "offset": offset + crop_top * video.stride_bytes + crop_left,
        "row_bytes": video.stride_bytes,
    }
    border = LoadVideo(
        **fields,
        u_offset=corner + u_offset,
        v_offset=0 if interleaved else corner + v_offset,
        chroma_row_bytes=chroma_row_bytes,
        interleaved=interleaved,
        bt709=video.matrix == "bt709",
        full_range=video.full_range,
        source_width=crop_width,
        source_height=crop_height,
        x_step=x_step,
        y_step=y_step,
        border=video.border,
    )
    yield from ((each, border) for each in _around(rows, shown_rows) if each)
    if shown_rows:
        picture = replace(
            border,
            x_start=x_start + (shown_columns.start - left) * x_step,
            y_start=y_start - skipped * _PIXEL,
            inset=shown_columns.start - columns.start,
            picture_pixels=len(shown_columns),
        )
        yield shown_rows, picture


def stream_pixels(instruction: LoadPixels) -> int:
    return instruction.first + (instruction.line_words - 1) * instruction.every


def line_cycles(instruction: LoadPixels, target: Target) -> int:
    """The engine takes a pixel or a pair a cycle, whether it makes it or only passes over it."""
    cycles = stream_pixels(instruction)
    if isinstance(instruction, LoadVideo):
        if instruction.picture_pixels:
            cycles += max(0, instruction.source_width - instruction.picture_pixels)
    elif has_shortcuts(target) and instruction.channels == 3 and not instruction.edge:
        counts = instruction.pixels, instruction.lead, instruction.first, instruction.every
        cycles //= 1 if any(count % 2 for count in counts) else 2
    return cycles + 1


def data_cycles(instruction: Transfer, machine: Machine) -> float:
    """For its data, when it has DDR and the banks to itself."""
    lines = instruction.rows * instruction.blocks
    if isinstance(instruction, LoadPixels):
        return max(
            lines * line_cycles(instruction, machine.target), transfer_bytes(instruction) / machine.port_rate
        )
    size = instruction.line_words * WORD_BYTES
    bursts = (size - WORD_BYTES) / BURST_BYTES + 1  # on average: they are cut at aligned addresses
    if isinstance(instruction, Store):
        cycles = max(instruction.line_words + bursts / 2, bursts * machine.burst_cycles(size / bursts) / 2)
    else:
        cycles = max(instruction.line_words + 1, bursts * machine.burst_cycles(size / bursts))
    return lines * max(cycles, _LEAST_LINE_CYCLES)


def transfer_bytes(instruction: Transfer) -> int:
    """What it moves to or from DDR."""
    if isinstance(instruction, LoadVideo):
        # A row of luma and one of chroma. To blend it takes two of luma, and two of chroma half the time.
        blends = instruction.y_start % _PIXEL or instruction.y_step % _PIXEL
        line_bytes = (7 if blends else 4) * instruction.source_width // 2 if instruction.picture_pixels else 0
    elif isinstance(instruction, LoadPixels):
        line_bytes = instruction.line_bytes
    else:
        line_bytes = instruction.line_words * WORD_BYTES
    return instruction.rows * instruction.blocks * line_bytes


def pixel_costs(map: Map, target: Target) -> tuple[float, int]:
    """The cycles and DDR bytes that it takes to load a frame of a map of pixel runs."""
    assert map.pixels is not None
    loads = _pixel_loads(map.pixels, Box(range(map.height), range(1), range(map.width)), Region.INPUT, 0)
    whole = [replace(instruction, rows=len(rows)) for rows, instruction in loads]
    cycles = sum(each.rows * max(line_cycles(each, target), each.line_words / _BANKS_FREE) for each in whole)
    return cycles, sum(transfer_bytes(each) for each in whole)
