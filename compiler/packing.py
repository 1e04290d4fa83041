"""Weights, channel parameters and tables, laid out as the overlay reads them."""

from dataclasses import replace

import numpy as np

from qcompile.compiler.encoding import layout
from qcompile.compiler.isa import ROW_BYTES, ChannelParameters, WeightMode
from qcompile.compiler.layers import BLOCK, Filters, Passes, ceil_div
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.int_graph import Conv, DType, Slope, Table

_LARGEST_PASS_WEIGHT = (2**31 - 1) // 128  # of a filter's magnitudes together: a pass sums in 32 bits


class WeightImage:
    """The weights region as it is filled."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, data: bytes) -> int:
        """Appends whole rows and returns their offset."""
        offset = self._size
        self._chunks += [data, bytes(-len(data) % ROW_BYTES)]
        self._size += ceil_div(len(data), ROW_BYTES) * ROW_BYTES
        return offset

    def to_bytes(self) -> bytes:
        return b"".join(self._chunks)


def is_aligned(positions: np.ndarray) -> bool:
    """Whether each run of 16 channels is stored as one block, in order."""
    channels = np.arange(len(positions))
    leaders = positions[channels // BLOCK * BLOCK]
    return bool(np.all(leaders % BLOCK == 0) and np.all(positions == leaders + channels % BLOCK))


def is_depthwise(node: Conv) -> bool:
    return node.weight.shape[:2] == (node.groups, 1)


def is_uniform(weight: np.ndarray) -> bool:
    """Whether every tap has the same weights, as in an average."""
    return bool(np.all(weight == weight[..., :1, :1]))


def digit_count(weight: np.ndarray) -> int:
    return 1 if weight.dtype == np.int8 or np.abs(weight).max() <= 127 else 2


def pack_table(table: Table) -> bytes:
    knots = table.knots.astype(np.int64)
    return np.stack([knots[:-1], np.diff(knots)], axis=1).astype("<i2").tobytes()


def pack_map(values: np.ndarray, dtype: DType) -> bytes:
    """A constant map in the order of maps in DDR: row, block, plane, column, channel."""
    channels, height, width = values.shape
    padded = np.pad(values.astype("<i2"), ((0, -channels % BLOCK), (0, 0), (0, 0)))
    digits = np.ascontiguousarray(padded).view(np.uint8).reshape(-1, BLOCK, height, width, 2)
    return digits[..., : 2 if dtype == "int16" else 1].transpose(2, 0, 4, 3, 1).tobytes()


def pack_filters(
    node: Conv, positions: np.ndarray, dtype: DType, queue_rows: int, image: WeightImage
) -> list[Filters]:
    """Packs `node` for an input of `dtype` whose channel `c` is stored as channel `positions[c]`."""
    digits = _digits(node)
    parameters = _parameter_rows(node, dtype)
    if is_depthwise(node) and is_aligned(positions):
        mode, sources, weights = _depthwise(digits, positions)
    else:
        mode = WeightMode.DENSE
        sources, weights = _dense(digits, positions, node.groups)

    packed: list[Filters] = []
    for block, (source, rows) in enumerate(zip(sources, weights, strict=True)):
        # Rows that do not fit in the queue cannot be read twice, so they are stored twice.
        rewind = rows.shape[1] <= queue_rows
        if dtype == "int16" and not rewind:
            rows = rows.repeat(2, axis=0)
        data = parameters[block].tobytes() + rows.tobytes()
        filters = Filters(
            offset=image.add(data),
            block_rows=len(data) // ROW_BYTES,
            mode=mode,
            passes=_passes(dtype, len(digits), rewind),
            dst_block=block,
            blocks=1,
            src_block=source.start,
            src_block_step=0,
            in_blocks=len(source),
        )
        if packed and (joined := _join(packed[-1], filters)):
            packed[-1] = joined
        else:
            packed.append(filters)
    return packed


def _join(run: Filters, following: Filters) -> Filters | None:
    step = following.src_block - (run.src_block + (run.blocks - 1) * run.src_block_step)
    if following.in_blocks != run.in_blocks or (run.blocks > 1 and step != run.src_block_step):
        return None
    return replace(run, blocks=run.blocks + 1, src_block_step=step)


def _passes(dtype: DType, digits: int, rewind: bool) -> Passes:
    if dtype != "int16":
        every = (1 << digits) - 1
        return Passes(digits, 0, every if dtype == "uint8" else 0, every & 0b10, 0)
    # high * high, then low * high and high * low at one weight, then low * low
    every = (1 << 2 * digits) - 1
    high, low = every & 0b0101, every & 0b1010
    return Passes(2 * digits, high, low, low, low if rewind else 0)


def _digits(node: Conv) -> list[np.ndarray]:
    """The weights as one int8 array, or as the high and the low one."""
    weight = node.weight
    if digit_count(weight) == 1:
        digits = [weight.astype(np.int8, copy=False)]
    else:
        digits = [((weight + 128) >> 8).astype(np.int8), weight.astype(np.int8)]
    if weight[0].size * 127 > _LARGEST_PASS_WEIGHT:
        largest = max(np.abs(digit).sum(axis=(1, 2, 3), dtype=np.int64).max() for digit in digits)
        if largest > _LARGEST_PASS_WEIGHT:
            raise UserError(f"{node.name}: its sums could overflow 32 bits; give it fewer inputs")
    return digits


def _parameter_rows(node: Conv, dtype: DType) -> np.ndarray:
    bias = node.bias.astype(np.int64)
    if dtype != "int8":  # unsigned bytes reach the multipliers less 128
        bias = bias + 128 * node.weight.sum(axis=(1, 2, 3), dtype=np.int64)
    finish = node.finish
    values = {
        "bias": bias,
        "low": node.low,
        "high": node.high,
        "slope": finish.slope if isinstance(finish, Slope) else 0,
        "shift": node.shift,
        "operand_shift": 0 if node.operand_shift is None else node.operand_shift,
        "finish_shift": 0 if finish is None else finish.shift,
        "finish_offset": 0 if finish is None else finish.offset,
    }
    channels = len(bias)
    records = np.zeros((ceil_div(channels, BLOCK) * BLOCK, ChannelParameters.BYTES), np.uint8)
    for field in layout(ChannelParameters):
        column = np.broadcast_to(values[field.name], channels).astype("<i8")
        field.pack(int(column.min()), 1)  # raises if out of range
        field.pack(int(column.max()), 1)
        start, size = field.lsb // 8, field.bits // 8
        records[:channels, start : start + size] = column.view(np.uint8).reshape(-1, 8)[:, :size]
    return records.reshape(-1, ROW_BYTES)


def _depthwise(
    digits: list[np.ndarray], positions: np.ndarray
) -> tuple[WeightMode, list[range], list[np.ndarray]]:
    """Each block's source, and its weights as (digit, row, byte)."""
    taps = np.stack(digits).reshape(len(digits), len(positions), -1)
    mode = WeightMode.DEPTHWISE
    if all(map(is_uniform, digits)):
        mode, taps = WeightMode.UNIFORM, taps[..., :1]
    taps = np.pad(taps, ((0, 0), (0, -taps.shape[1] % BLOCK), (0, -taps.shape[2] % BLOCK)))
    blocks = taps.reshape(len(digits), -1, BLOCK, taps.shape[2]).transpose(1, 0, 3, 2)
    sources = [range(block, block + 1) for block in (positions[::BLOCK] // BLOCK).tolist()]
    return mode, sources, list(blocks.reshape(len(sources), len(digits), -1, ROW_BYTES))


def _dense(
    digits: list[np.ndarray], positions: np.ndarray, groups: int
) -> tuple[list[range], list[np.ndarray]]:
    """As `_depthwise`. A block reads only the blocks that its groups touch; other products are zero."""
    outputs, _, height, width = digits[0].shape
    columns_of_group = positions.reshape(groups, -1)
    sources, weights = [], []
    for start in range(0, outputs, BLOCK):
        members = np.arange(start, min(outputs, start + BLOCK))
        columns = columns_of_group[members // (outputs // groups)]
        source = range(int(columns.min()) // BLOCK, int(columns.max()) // BLOCK + 1)
        matrix = np.zeros((len(digits), BLOCK, len(source) * BLOCK, height * width), np.int8)
        for plane, digit in zip(matrix, digits, strict=True):
            filters = digit[start : start + BLOCK].reshape(*columns.shape, -1)
            plane[members[:, None] - start, columns - source.start * BLOCK] = filters
        sources.append(source)
        weights.append(matrix.transpose(0, 3, 2, 1).reshape(len(digits), -1, ROW_BYTES))
    return sources, weights
