"""The instruction set: every field and what it means. `encoding.py` turns these classes into bits.

The overlay has four engines. Each runs its own instructions in program order, one at a time, and all four
run at once. An instruction starts when the load, compute and store engines have *finished* at least
`after_load`, `after_compute` and `after_store` instructions of this segment; those counts are the tokens.
Instructions reach the engines through queues (`QUEUE_BYTES`), in program order, so an instruction may wait
only for earlier ones, and a `Conv` comes after the `Weights` that it reads.

**Feature memory** holds 16-byte words: 16 channels (a *block*) of one pixel. A 16-bit map has two *planes*,
one of low bytes and one of high bytes. Instructions address it through a buffer `(base, ring)`. Word `a` of
a buffer, where `a` may be negative, is in

    bank  = a % lanes
    index = base + (a // lanes) % 2**ring

so a buffer with a small `ring` is a line buffer that rows stream through, and `NO_RING` is flat memory.
A bank gives one word a cycle. Lanes that meet in one bank take turns, which costs time and nothing else.

**The weight queue** holds 256-byte rows, first in, first out. It needs no tokens: `Weights` waits for room
and `Conv` waits for rows. It is empty when a segment starts; feature memory and tables are then undefined.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar

ISA_VERSION = 1

WORD_BYTES = 16
ROW_BYTES = 256
INDEX_BITS = 14
BANK_BITS = 5
NO_RING = INDEX_BITS
TOKEN_BITS = 18
COORDINATE_BITS = 16
TABLE_SLOTS = 2
TABLE_BYTES = 2048
MAX_VIDEO_WIDTH = 4096


class Engine(IntEnum):
    WEIGHTS = 0
    LOAD = 1
    COMPUTE = 2
    STORE = 3


QUEUE_BYTES = dict.fromkeys(Engine, 4096)


class Region(IntEnum):
    """DDR is addressed as an offset in one of these. Only SCRATCH and OUTPUT can be written."""

    PROGRAM = 0
    WEIGHTS = 1
    SCRATCH = 2
    INPUT = 3
    OUTPUT = 4


class WeightMode(IntEnum):
    DENSE = 0  # a row per step; byte `16 * i + o` takes input channel i to output channel o
    DEPTHWISE = 1  # a 16-byte word per step, 16 steps to a row; byte c scales channel c
    UNIFORM = 2  # as DEPTHWISE, but word 0 of a single row serves every step


class Element(IntEnum):
    UINT8 = 0
    INT8 = 1
    INT16 = 2


class OperandUse(IntEnum):
    NONE = 0
    ADD = 1
    MULTIPLY = 2  # goes with FinishMode.PRODUCT


class FinishMode(IntEnum):
    NONE = 0
    TABLE = 1
    SLOPE = 2
    PRODUCT = 3


def unsigned(bits: int, default: int = 0) -> Any:
    return field(default=default, metadata={"bits": bits, "kind": "unsigned"})


def signed(bits: int, default: int = 0) -> Any:
    return field(default=default, metadata={"bits": bits, "kind": "signed"})


def count(bits: int) -> Any:
    """A number from 1 to 2**bits, stored less one."""
    return field(default=1, metadata={"bits": bits, "kind": "count"})


def words() -> Any:
    """A word address or step in a feature buffer, stored as its index and bank."""
    return field(default=0, metadata={"bits": INDEX_BITS + BANK_BITS, "kind": "words"})


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """An 8-bit opcode comes before these fields. `DERIVED` fields follow an instruction's own."""

    OPCODE: ClassVar[int]
    ENGINE: ClassVar[Engine]
    BYTES: ClassVar[int]
    DERIVED: ClassVar[dict[str, Any]] = {}  # properties that the encoder stores, to spare the chip a product

    after_load: int = unsigned(TOKEN_BITS)
    after_compute: int = unsigned(TOKEN_BITS)
    after_store: int = unsigned(TOKEN_BITS)
    address: int = unsigned(32)  # its own offset in the program region, for error reports


@dataclass(frozen=True, kw_only=True)
class Weights(Instruction):
    """Appends `rows` rows from the weights region to the weight queue. `offset` is a multiple of 256."""

    OPCODE, ENGINE, BYTES = 1, Engine.WEIGHTS, 32

    offset: int = unsigned(32)
    rows: int = count(24)


@dataclass(frozen=True, kw_only=True)
class Transfer(Instruction):
    """What loads and stores share: lines of data, `blocks` to a row, and where each starts.

    for y in range(rows):
        for b in range(blocks):
            ddr = offset + y * row_bytes + b * block_bytes
            feature = start + y * row_step + b * block_step
    """

    region: int = unsigned(3)
    offset: int = unsigned(32)
    rows: int = count(16)
    row_bytes: int = unsigned(28)
    blocks: int = count(12)
    block_bytes: int = unsigned(28)
    line_words: int = count(16)
    base: int = unsigned(INDEX_BITS)
    ring: int = unsigned(4, NO_RING)
    start: int = words()
    row_step: int = words()
    block_step: int = words()


@dataclass(frozen=True, kw_only=True)
class Load(Transfer):
    """Copies `line_words` words of each line from DDR. DDR offsets and strides are multiples of 16."""

    OPCODE, ENGINE, BYTES = 2, Engine.LOAD, 64


@dataclass(frozen=True, kw_only=True)
class Store(Transfer):
    """The reverse of `Load`. It has finished when DDR has acknowledged every write."""

    OPCODE, ENGINE, BYTES = 3, Engine.STORE, 64


@dataclass(frozen=True, kw_only=True)
class LoadPixels(Transfer):
    """Turns lines of packed pixels, at any byte offset, into words that each hold a run of neighbours.

    A first layer then covers a whole kernel row in a step or two, and its padding is made here.

        stream = [pad] * lead + (the line's `pixels` pixels) + [pad] * forever     # `channels` bytes each
        for k in range(line_words):
            word[k] = the last 16 bytes of (16 zero bytes + the first `first + k * every` pixels of stream)

    The last word must take in the line's last pixel. With `pixels` 0, DDR is not read. `pad` has channel 0
    in its low byte; with `edge`, the line's first pixel leads and its last pixel follows instead.

    It takes a cycle a pixel. A target with several lanes takes two RGB pixels a cycle if `pixels`, `lead`,
    `first` and `every` are all even, without `edge` and not from video.
    """

    OPCODE, ENGINE, BYTES = 4, Engine.LOAD, 64
    DERIVED: ClassVar = {"line_bytes": unsigned(18)}

    channels: int = count(2)
    pixels: int = unsigned(16)
    lead: int = unsigned(16)
    first: int = count(8)
    every: int = count(8)
    pad: int = unsigned(32)
    edge: int = unsigned(1)

    @property
    def line_bytes(self) -> int:
        return self.pixels * self.channels


@dataclass(frozen=True, kw_only=True)
class LoadVideo(LoadPixels):
    """`LoadPixels` whose RGB pixels are resampled from a YUV420 frame. `channels` is 3 and `blocks` is 1.

    `offset` and `row_bytes` describe the luma plane, at the even row and column that positions count from.
    Pixel `x` of line `y` is taken at `(x_start + x * x_step, y_start + y * y_step)`, in 1/65536 of a source
    pixel, clamped to `0..source_width - 1` and `0..source_height - 1`. `quantizer/video.py` defines the
    interpolation and the colour arithmetic. The `inset` pixels before the picture and all pixels after its
    `picture_pixels` have the grey level `border`; with `picture_pixels` 0, DDR is not read.
    """

    OPCODE, ENGINE, BYTES = 5, Engine.LOAD, 128

    u_offset: int = unsigned(32)
    v_offset: int = unsigned(32)  # unused when `interleaved`
    chroma_row_bytes: int = unsigned(16)
    interleaved: int = unsigned(1)  # NV12
    bt709: int = unsigned(1)
    full_range: int = unsigned(1)
    source_width: int = count(12)
    source_height: int = count(12)
    x_start: int = signed(30)
    x_step: int = unsigned(28)
    y_start: int = signed(30)
    y_step: int = unsigned(28)
    inset: int = unsigned(16)
    picture_pixels: int = unsigned(16)
    border: int = unsigned(8)


@dataclass(frozen=True, kw_only=True)
class LoadTable(Instruction):
    """Fills an activation table from the weights region: 512 pairs of int16, `(knot, next knot - knot)`."""

    OPCODE, ENGINE, BYTES = 6, Engine.LOAD, 32

    offset: int = unsigned(32)
    slot: int = unsigned(1)


@dataclass(frozen=True, kw_only=True)
class ChannelParameters:
    """One output channel's 16 bytes. Sixteen of them make the row that leads each block's weights."""

    BYTES: ClassVar[int] = 16

    bias: int = signed(48)
    low: int = signed(16)
    high: int = signed(16)
    slope: int = signed(16)
    shift: int = unsigned(8)  # 0..47
    operand_shift: int = unsigned(8)  # 0..31
    finish_shift: int = unsigned(8)  # 0..31
    finish_offset: int = signed(8)


@dataclass(frozen=True, kw_only=True)
class Conv(Instruction):
    """Every computation. Output pixels are taken `lanes` at a time (a *group*), across row ends.

        for b in range(blocks):
            parameters = the next row of the weight queue          # 16 ChannelParameters
            for y, x in rows by width:                             # each reads the same weight rows
                for py, px in pool_height by pool_width:
                    total = 0
                    for p in range(passes):
                        if pass_shifts >> p & 1: total <<= 8
                        for ky, kx, i in kernel_height by kernel_width by in_blocks:       # a *step*
                            word = src[src_start + b * src_block_step + y * src_y_step + x * src_x_step
                                       + py * pool_y_step + px * pool_x_step
                                       + ky * tap_y_step + kx * tap_x_step + i * in_block_step
                                       + (src_plane_step if pass_high >> p & 1 else 0)]
                            iy = y_origin + y * y_stride + py * pool_y_dilation + ky * y_dilation   # ix alike
                            if not (0 <= iy < in_height and 0 <= ix < in_width):
                                word = 16 copies of the byte of `pad` that this pass reads; src is not read
                            value = word as int8, or as uint8 - 128 if pass_unsigned >> p & 1
                            total += value times this step's weights        # within int32 for each pass
                    total += bias + (operand << operand_shift if it is added)       # within 48 bits
                    v = saturate_int16(shift_round(total, shift))
                v = the largest v in the pool
                dst[dst_start + b * dst_block_step + y * dst_y_step + x * dst_x_step] =
                    clamp(finish(v), low, high)

    `finish` is that of the integer graph. The result's low bytes go to that word, and with `dst_wide` its
    high bytes go `dst_plane_step` further on. The operand is addressed like `dst`, and is read before the
    same pixel and block of `dst` is written, so the two may be one buffer. Otherwise an instruction must not
    read what it writes. An added operand cannot be combined with a pool.

    Each pass takes the rows after those of the pass before, or the same rows again if `pass_rewinds` has
    its bit. The first row is `weight_skip` rows into the queue. With `stream` (and no skip), rows leave the
    queue after their last use, so only rows that will be read again must fit in it; otherwise all must.
    Then `weight_drop` more rows, which must have been read by this or an earlier instruction, leave it.

    A group takes a cycle a step, but at least 4 a pass, and at least 8 when there is a finish. The operand
    takes a step per plane, and each block starts with 4 cycles for its parameters. An operand whose
    x and y steps are both 0 is read once for all lanes.

    `pool_first` promises one pass of one step, with depthwise weights that are not negative. The result is
    the same, but a target with several lanes then pools before it multiplies, at a cycle a place.
    """

    OPCODE, ENGINE, BYTES = 7, Engine.COMPUTE, 128
    DERIVED: ClassVar = {
        "x_span": unsigned(COORDINATE_BITS - 2),
        "pixels": count(26),
        "src_row_jump": words(),
        "operand_row_jump": words(),
        "dst_row_jump": words(),
    }

    profile_slot: int = unsigned(10)  # where its cycles and checksum are added
    blocks: int = count(12)
    rows: int = count(13)
    width: int = count(13)
    pool_height: int = count(8)
    pool_width: int = count(8)
    kernel_height: int = count(12)
    kernel_width: int = count(12)
    in_blocks: int = count(12)

    passes: int = count(2)
    pass_high: int = unsigned(4)
    pass_unsigned: int = unsigned(4)
    pass_shifts: int = unsigned(4)
    pass_rewinds: int = unsigned(4)

    weight_mode: int = unsigned(2)
    stream: int = unsigned(1, 1)
    weight_skip: int = unsigned(11)
    weight_drop: int = unsigned(12)

    y_origin: int = signed(14)
    x_origin: int = signed(14)
    y_stride: int = unsigned(8, 1)  # at least 1; these coordinates decide only what is padding
    x_stride: int = unsigned(8, 1)
    y_dilation: int = unsigned(10, 1)
    x_dilation: int = unsigned(10, 1)
    pool_y_dilation: int = unsigned(8, 1)
    pool_x_dilation: int = unsigned(8, 1)
    in_height: int = unsigned(14)
    in_width: int = unsigned(14)
    pad: int = unsigned(16)

    src_base: int = unsigned(INDEX_BITS)
    src_ring: int = unsigned(4, NO_RING)
    src_start: int = words()
    src_block_step: int = words()
    src_y_step: int = words()
    src_x_step: int = words()
    src_plane_step: int = words()
    pool_y_step: int = words()
    pool_x_step: int = words()
    tap_y_step: int = words()
    tap_x_step: int = words()
    in_block_step: int = words()

    operand_use: int = unsigned(2)
    operand_type: int = unsigned(2)
    operand_base: int = unsigned(INDEX_BITS)
    operand_ring: int = unsigned(4, NO_RING)
    operand_start: int = words()
    operand_block_step: int = words()
    operand_y_step: int = words()
    operand_x_step: int = words()
    operand_plane_step: int = words()

    finish: int = unsigned(2)
    table_slot: int = unsigned(1)

    dst_wide: int = unsigned(1)
    dst_base: int = unsigned(INDEX_BITS)
    dst_ring: int = unsigned(4, NO_RING)
    dst_start: int = words()
    dst_block_step: int = words()
    dst_y_step: int = words()
    dst_x_step: int = words()
    dst_plane_step: int = words()

    pool_first: int = unsigned(1)

    @property
    def x_span(self) -> int:
        return self.width * self.x_stride

    @property
    def pixels(self) -> int:
        return self.rows * self.width

    @property
    def src_row_jump(self) -> int:
        return self.src_y_step - self.width * self.src_x_step

    @property
    def operand_row_jump(self) -> int:
        return self.operand_y_step - self.width * self.operand_x_step

    @property
    def dst_row_jump(self) -> int:
        return self.dst_y_step - self.width * self.dst_x_step


INSTRUCTIONS: tuple[type[Instruction], ...] = (Weights, Load, Store, LoadPixels, LoadVideo, LoadTable, Conv)
