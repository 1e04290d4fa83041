"""`Conv`: the loop nest of `isa.py`, turned into gathers and matrix products.

Arrays here are shaped (blocks, positions, 16 channels). A position is one pool element of one output pixel.
"""

from dataclasses import dataclass

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.encoding import layout
from qcompile.compiler.isa import WORD_BYTES, Element, FinishMode, OperandUse, WeightMode
from qcompile.sim.device import SimulationError
from qcompile.sim.emulator.state import State, Turn

# 64 steps of 16 products, each at most 2**14, sum exactly in a float32.
MOST_STEPS_AT_ONCE = 64
MOST_WORDS_AT_ONCE = 1 << 17
SHIFT_LIMITS = {"shift": 47, "operand_shift": 31, "finish_shift": 31}

Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class Walk:
    """One or more nested loops, flattened: what each turn adds to the source address, row and column."""

    address: np.ndarray
    y: np.ndarray
    x: np.ndarray


def convolve(state: State, turn: Turn, op: isa.Conv) -> tuple[int, int]:
    """Returns what the instruction adds to the STEPS and CHECKSUM counters."""
    groups = -(-op.rows * op.width // state.target.lanes)
    pool = op.pool_height * op.pool_width
    steps = op.kernel_height * op.kernel_width * op.in_blocks
    _check_modes(state, op, steps)
    parameters, weights = _take_weights(state, op, steps, read_once=groups * pool == 1)

    source_read = np.zeros(len(state.features.words), bool)
    total = _sum_passes(state, op, weights, source_read)
    state.features.ledger.read(turn, np.flatnonzero(source_read[:-1]))
    total += parameters["bias"]
    operand_cells = operand = np.empty(0, np.int64)
    if op.operand_use != OperandUse.NONE:
        operand_cells = _pixel_cells(state, op, "operand", wide=op.operand_type == Element.INT16)
        state.features.ledger.read(turn, operand_cells.ravel())
        operand = _operand_values(state.features.words.take(operand_cells, axis=0), op.operand_type)
    if op.operand_use == OperandUse.ADD:
        total += operand << parameters["operand_shift"]
    _require_within(total, 48, "total")

    # Rounding and saturating never reverse an order, so the pool can come first.
    if pool > 1:
        total = total.reshape(op.blocks, -1, pool, WORD_BYTES).max(axis=2)
    value = _shift_round(total, parameters["shift"]).clip(-32768, 32767)
    if op.finish != FinishMode.NONE:
        product = _finish_product(state, turn, op, value, operand, parameters["slope"])
        value = _shift_round(product, parameters["finish_shift"]) + parameters["finish_offset"]
    value = value.clip(parameters["low"], parameters["high"])  # int16 bounds, so this saturates too

    cells = _pixel_cells(state, op, "dst", wide=bool(op.dst_wide))
    _check_overlap(state, cells, source_read, operand_cells)
    state.features.ledger.write(turn, cells.ravel())
    words = (np.stack([value, value >> 8]) if op.dst_wide else value[None]).astype(np.uint8)
    state.features.words[cells] = words
    checksum = int(np.bitwise_xor.reduce(words.view("<u4"), axis=-1).sum(dtype=np.uint64))
    return op.blocks * groups * pool * op.passes * steps, checksum


def _check_modes(state: State, op: isa.Conv, steps: int) -> None:
    pooled = op.pool_height * op.pool_width > 1
    rules = {
        "an unknown weight mode": op.weight_mode > max(WeightMode),
        "an unknown use of the operand": op.operand_use > max(OperandUse),
        "an unknown operand type": op.operand_type > max(Element),
        "an added operand and a pool": op.operand_use == OperandUse.ADD and pooled,
        "one of MULTIPLY and PRODUCT without the other": (op.operand_use == OperandUse.MULTIPLY)
        != (op.finish == FinishMode.PRODUCT),
        "pool_first without one depthwise pass of one step": op.pool_first
        and (op.weight_mode == WeightMode.DENSE or op.passes * steps > 1),
        "a stride of 0": not (op.x_stride and op.y_stride),
        "a weight skip in a stream": op.stream and op.weight_skip,
        "a first pass that rewinds": op.pass_rewinds & 1,
        "a profile slot that this target lacks": op.profile_slot >= state.target.profile_slots,
    }
    for rule, broken in rules.items():
        if broken:
            raise SimulationError(f"has {rule}")


def _take_weights(
    state: State, op: isa.Conv, steps: int, read_once: bool
) -> tuple[Parameters, list[np.ndarray]]:
    """Each block's parameters, and for each pass the weights as (blocks, steps, 256 or 16 bytes)."""
    pass_rows = {WeightMode.DENSE: steps, WeightMode.DEPTHWISE: -(-steps // 16), WeightMode.UNIFORM: 1}[
        WeightMode(op.weight_mode)
    ]
    rewinds = [op.pass_rewinds >> index & 1 for index in range(op.passes)]
    block_rows = 1 + pass_rows * rewinds.count(0)
    if not op.stream:
        state.weights.require_room(op.weight_skip + op.blocks * block_rows)
    elif not read_once:
        state.weights.require_room(block_rows - 1)
    elif any(rewinds):
        state.weights.require_room(pass_rows)
    rows = state.weights.peek(op.weight_skip, op.blocks * block_rows).reshape(op.blocks, block_rows, -1)
    if op.stream:
        state.weights.drop(op.blocks * block_rows)
    state.weights.drop(op.weight_drop)

    weights, first = [], 1 - pass_rows
    for rewind in rewinds:
        first += 0 if rewind else pass_rows
        taken = rows[:, first : first + pass_rows].view(np.int8)
        if op.weight_mode != WeightMode.DENSE:
            taken = taken.reshape(op.blocks, -1, WORD_BYTES)[:, :steps]
        if op.weight_mode == WeightMode.UNIFORM:
            taken = np.broadcast_to(taken[:, :1], (op.blocks, steps, WORD_BYTES))
        if taken.min() == -128:
            raise SimulationError("has a weight of -128; the packed multipliers take -127..127")
        if op.pool_first and taken.min() < 0:
            raise SimulationError("has pool_first and a negative weight")
        weights.append(taken)
    return _unpack_parameters(rows[:, 0]), weights


def _unpack_parameters(rows: np.ndarray) -> Parameters:
    records = rows.reshape(len(rows), 1, WORD_BYTES, isa.ChannelParameters.BYTES).astype(np.int64)
    parameters = {}
    for field in layout(isa.ChannelParameters):
        value = records[..., field.lsb // 8 : (field.lsb + field.bits) // 8] @ (
            1 << np.arange(0, field.bits, 8)
        )
        if field.kind == "signed":
            value -= value >> (field.bits - 1) << field.bits
        parameters[field.name] = value
    for name, limit in SHIFT_LIMITS.items():
        if parameters[name].max() > limit:
            raise SimulationError(f"has a channel whose {name} is {parameters[name].max()}, above {limit}")
    if (parameters["low"] > parameters["high"]).any():
        raise SimulationError("has a channel whose low bound is above its high bound")
    return parameters


def _walk(*loops: tuple[int, int, int, int]) -> Walk:
    """Each loop is its count, and its steps in address, row and column. The last is innermost."""
    table = np.array(loops)
    turns = np.indices(tuple(table[:, 0])).reshape(len(loops), -1)
    return Walk(*(table[:, 1:].T @ turns))


def _sum_passes(state: State, op: isa.Conv, weights: list[np.ndarray], source_read: np.ndarray) -> np.ndarray:
    positions = _walk(
        (op.rows, op.src_y_step, op.y_stride, 0),
        (op.width, op.src_x_step, 0, op.x_stride),
        (op.pool_height, op.pool_y_step, op.pool_y_dilation, 0),
        (op.pool_width, op.pool_x_step, 0, op.pool_x_dilation),
    )
    taps = _walk(
        (op.kernel_height, op.tap_y_step, op.y_dilation, 0),
        (op.kernel_width, op.tap_x_step, 0, op.x_dilation),
        (op.in_blocks, op.in_block_step, 0, 0),
    )
    # Blocks that read the same words, as those of a dense layer do, share one gather.
    blocks = np.arange(op.blocks if op.src_block_step else 1)
    starts = (op.src_start + blocks[:, None] * op.src_block_step + positions.address)[..., None]
    chunk = max(1, min(MOST_STEPS_AT_ONCE, MOST_WORDS_AT_ONCE // starts.size))
    features = state.features

    total = np.zeros((op.blocks, len(positions.address), WORD_BYTES), np.int64)
    for index, pass_weights in enumerate(weights):
        high = op.pass_high >> index & 1
        features.words[features.padding_cell] = op.pad >> (8 * high) & 0xFF
        partial = np.zeros(total.shape, np.int64)
        for first in range(0, len(taps.address), chunk):
            steps = slice(first, first + chunk)
            y = (op.y_origin + positions.y)[:, None] + taps.y[steps]
            x = (op.x_origin + positions.x)[:, None] + taps.x[steps]
            inside = (y >= 0) & (y < op.in_height) & (x >= 0) & (x < op.in_width)
            addresses = starts + (taps.address[steps] + high * op.src_plane_step)
            cells = features.cells(op.src_base, op.src_ring, addresses, inside)
            source_read[cells] = True
            words = features.words.take(cells, axis=0)
            if op.pass_unsigned >> index & 1:
                words ^= 0x80  # as int8, this is the byte less 128
            partial += _multiply(words.view(np.int8), pass_weights[:, steps]).astype(np.int32)
        _require_within(partial, 32, "sum in one pass")
        if op.pass_shifts >> index & 1:
            total <<= 8
        total += partial
    return total


def _multiply(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums over the steps of `values`, shaped (blocks or 1, positions, steps, 16)."""
    if weights.shape[-1] == WORD_BYTES:
        return np.einsum("bpsc,bsc->bpc", values.astype(np.float32), weights.astype(np.float32))
    rows = values.astype(np.float32).reshape(*values.shape[:2], -1)
    matrices = weights.reshape(len(weights), -1, WORD_BYTES)
    if len(rows) > 1:
        return rows @ matrices.astype(np.float32)
    matrix = matrices.transpose(1, 0, 2).astype(np.float32, order="C").reshape(rows.shape[-1], -1)
    return (rows[0] @ matrix).reshape(-1, len(weights), WORD_BYTES).transpose(1, 0, 2)


def _require_within(values: np.ndarray, bits: int, what: str) -> None:
    if max(int(values.max()), -1 - int(values.min())) >> (bits - 1):
        raise SimulationError(f"has a {what} that overflows {bits} bits")


def _shift_round(value: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Adds just under a half, and one more if the quotient is odd, so that a tie goes to the even side."""
    nudge = value >> shift
    nudge &= np.minimum(shift, 1)
    nudge += np.maximum((1 << shift >> 1) - 1, 0)
    nudge += value
    nudge >>= shift
    return nudge


def _pixel_cells(state: State, op: isa.Conv, buffer: str, wide: bool) -> np.ndarray:
    """The cells of `dst` or `operand`, shaped (planes, blocks, pixels)."""
    base, ring, start, plane_step, block_step, y_step, x_step = (
        getattr(op, f"{buffer}_{name}")
        for name in ("base", "ring", "start", "plane_step", "block_step", "y_step", "x_step")
    )
    plane, block, y, x = np.ix_(range(1 + wide), range(op.blocks), range(op.rows), range(op.width))
    addresses = start + plane * plane_step + block * block_step + y * y_step + x * x_step
    return state.features.cells(base, ring, addresses.reshape(1 + wide, op.blocks, -1))


def _operand_values(planes: np.ndarray, element: int) -> np.ndarray:
    if element == Element.UINT8:
        return planes[0].astype(np.int64)
    top = planes[-1].view(np.int8).astype(np.int64)
    return top * 256 + planes[0] if element == Element.INT16 else top


def _finish_product(
    state: State, turn: Turn, op: isa.Conv, value: np.ndarray, operand: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    if op.finish == FinishMode.PRODUCT:
        return value * operand
    if op.finish == FinishMode.SLOPE:
        return value * np.where(value < 0, slope, 4096)
    state.table_ledger.read(turn, np.array([op.table_slot]))
    pairs = state.tables[op.table_slot].take((value >> 7) + 256, axis=0)
    return pairs[..., 0] * 128 + pairs[..., 1] * (value & 127)


def _check_overlap(state: State, dst: np.ndarray, source_read: np.ndarray, operand: np.ndarray) -> None:
    """Groups overlap in the pipeline, so the order of two accesses within one instruction is not defined."""

    def refuse(cells: np.ndarray, clashes: np.ndarray, reason: str) -> None:
        if clashes.any():
            raise SimulationError(f"writes {state.features.describe(int(cells[clashes][0]))}{reason}")

    refuse(dst, source_read[dst], ", which it also reads")
    serial = np.arange(1, dst.size + 1, dtype=np.int32).reshape(dst.shape)
    writer = np.zeros(len(source_read), np.int32)
    writer[dst] = serial
    refuse(dst, writer[dst] != serial, " twice")
    if operand.size:
        owner = writer[operand]
        refuse(operand, (owner != 0) & ((owner - serial[0]) % dst[0].size != 0), ", another pixel's operand")
