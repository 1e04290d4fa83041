"""The `Conv` instructions of `streams.py`: their weights and parameters, and their windows on the source."""

from dataclasses import dataclass, replace

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.encoding import layout
from qcompile.compiler.isa import ROW_BYTES, Element, FinishMode, OperandUse, WeightMode

BYTE_SPREAD = 74  # the standard deviation of a random byte


@dataclass(frozen=True, eq=False)
class Kernel:
    """The fields that go with some rows of the weight queue. Several instructions may share them."""

    op: isa.Conv
    rows: list[bytes]
    slow: bool  # so many steps that one group is enough


def draw_kernel(b):
    mode = b.pick(WeightMode.DEPTHWISE, WeightMode.UNIFORM) if b.uses("depthwise") else WeightMode.DENSE
    op = isa.Conv(
        weight_mode=mode,
        blocks=b.pick(1, 1, 2, 3) if b.level != "long" else b.pick(1, 1, 2, b.between(1, 40)),
        in_blocks=b.pick(1, 1, 2, 3, 5) if mode == WeightMode.DENSE else b.pick(1, 1, 1, 2),
        pass_unsigned=b.between(0, 1),
    )
    if b.uses("windows", 0.6) and not (b.level == "pools" and b.chance(0.5)):
        sizes = (
            (3, 3),
            (3, 3),
            (2, 2),
            (1, 3),
            (3, 1),
            (4, 4),
            (1, 7),
            (5, 5),
            (b.between(1, 6), b.between(1, 6)),
        )
        height, width = b.pick(*sizes)
        op = replace(op, kernel_height=height, kernel_width=width)
    if b.level == "long" and op.blocks < 3:
        steps = b.factors(b.pick(20, 500, 4096), (4096, 4096, 4096))
        op = replace(op, kernel_height=steps[0], kernel_width=steps[1], in_blocks=steps[2])
    elif b.level == "queue" and mode == WeightMode.DENSE and b.chance(0.4):  # about fills the queue
        rows = b.target.weight_rows + b.pick(-2, -1, 0, 0, 1, 30)
        op = replace(op, kernel_height=1, kernel_width=1, in_blocks=rows, blocks=b.pick(1, 2))
    steps = op.kernel_height * op.kernel_width * op.in_blocks
    pass_rows = {WeightMode.DENSE: steps, WeightMode.DEPTHWISE: -(-steps // 16), WeightMode.UNIFORM: 1}[mode]
    if b.uses("passes"):
        op = _draw_passes(b, op, may_rewind=pass_rows <= b.target.weight_rows, most_shifts=2 - (steps > 2000))
    if mode != WeightMode.DENSE and steps == op.passes == 1 and b.chance(0.7):
        op = replace(op, pool_first=1)
    if b.uses("operands"):
        op = replace(op, operand_use=OperandUse.ADD, operand_type=b.pick(*Element))
    if b.uses("finishes"):
        op = replace(op, finish=b.pick(FinishMode.TABLE, FinishMode.SLOPE, FinishMode.PRODUCT))
    if op.finish == FinishMode.PRODUCT:
        op = replace(op, operand_use=OperandUse.MULTIPLY, operand_type=b.pick(*Element))

    rows, extreme = [], b.uses("extremes", 0.25)
    for _ in range(op.blocks):
        weights = _draw_weights(b, pass_rows * (op.passes - op.pass_rewinds.bit_count()), extreme)
        if op.pool_first:
            weights = np.abs(weights)
        terms = steps * (16 if mode == WeightMode.DENSE else 1)
        sizes = np.sqrt((weights.astype(float) ** 2).mean(axis=(0, 1)) * terms + 0.01)
        spreads = sizes * BYTE_SPREAD * 256 ** (op.pass_shifts >> 1).bit_count()
        largest = (
            terms * 128 * 127 * sum(256 ** (op.pass_shifts >> 1 + p).bit_count() for p in range(op.passes))
        )
        rows.append(b"".join(_draw_parameters(b, op, spread, largest, extreme) for spread in spreads))
        rows += [row.tobytes() for row in weights]
    return Kernel(op, rows, slow=steps * op.passes > 200)


def _draw_passes(b, op, may_rewind, most_shifts):
    passes = b.between(2, 4)
    masks = {name: b.between(0, (1 << passes) - 1) for name in ("high", "unsigned", "shifts", "rewinds")}
    masks["rewinds"] &= 0b1110 if may_rewind else 0
    while (masks["shifts"] >> 1).bit_count() > most_shifts:  # 48 bits have room for no more
        masks["shifts"] &= masks["shifts"] - 1
    fields = {f"pass_{name}": mask for name, mask in masks.items()}
    return replace(op, passes=passes, dst_wide=b.between(0, 1), **fields)


def _draw_weights(b, rows, extreme):
    """Shaped (rows, 16, 16): in every mode the last axis is the output channel."""
    weights = b.rng.integers(-127, 128, (rows, 16, ROW_BYTES // 16))
    for channel in range(16 if extreme else 0):
        drawn = weights[..., channel]
        ends = np.where(drawn < 0, -127, 127)
        weights[..., channel] = b.pick(drawn, 127, -127, ends, 0, 0, drawn % 3 - 1, drawn // 120)
    return weights.astype(np.int8)


def _log2(ratio, most):
    return int(np.clip(np.rint(np.log2(ratio)), 0, most))


def _draw_parameters(b, op, spread, largest_sum, extreme):
    """Scales that keep the signal alive or, if `extreme`, any shift with a bias at or beside a tie."""
    wanted = 12_000 if op.dst_wide else 50
    operand_spread = BYTE_SPREAD * (256 if op.operand_type == Element.INT16 else 1)
    gain = {FinishMode.TABLE: 128, FinishMode.PRODUCT: operand_spread}.get(op.finish, 4096)
    fields = {
        "shift": _log2(spread / (12_000 if op.finish else wanted), 47),
        "operand_shift": _log2(spread / operand_spread, 29),
        "finish_shift": _log2(gain * 12_000 / wanted, 31),
        "bias": int(b.rng.normal() * spread / 2),
        "slope": b.between(-32768, 32767) >> b.pick(0, 3),
        "finish_offset": b.between(-128, 127) >> b.pick(0, 3),
    }
    bounds = [(-32768, 32767)] if op.dst_wide else [(-128, 127), (0, 255), (-32768, 32767)]
    fields["low"], fields["high"] = b.pick(
        *bounds * 3, sorted(b.between(-2 * wanted, 2 * wanted) for _ in "lh")
    )
    if extreme and b.chance(0.7):
        shift = fields["shift"] = b.pick(0, 1, 47, *[b.between(0, 47)] * 5)
        whole = b.pick(-2, -1, 0, 1, 127, -129, 32767, -32768, -32769, b.between(-40_000, 40_000))
        fields["bias"] = (
            (whole << shift) + (1 << shift >> 1) + b.pick(0, 0, 0, 1, -1, 1 << b.between(0, shift) >> 2)
        )
        fields["operand_shift"] = b.pick(b.between(0, 31), min(max(shift - b.between(1, 8), 0), 31))
        fields["finish_shift"] = b.pick(0, 1, b.between(0, 31), fields["finish_shift"])
        fields["slope"] = b.pick(fields["slope"], -32768, 32767, 0, 1 << b.between(0, 14))
    largest_operand = 1 << (15 if op.operand_type == Element.INT16 else 8)
    room = (1 << 47) - 1 - largest_sum
    while op.operand_use == OperandUse.ADD and largest_operand << fields["operand_shift"] > room:
        fields["operand_shift"] -= 1
    room -= largest_operand << fields["operand_shift"] if op.operand_use == OperandUse.ADD else 0
    fields["bias"] = min(max(fields["bias"], -room), room)
    return pack_parameters(fields)


def pack_parameters(values):
    fields = layout(isa.ChannelParameters)
    bits = sum(field.pack(values.get(field.name, 0), lanes=1) << field.lsb for field in fields)
    return bits.to_bytes(isa.ChannelParameters.BYTES, "little")


def draw_table(b):
    """Any pairs are legal; a real curve has neighbours that agree."""
    if b.chance(0.5):
        return b.noise(isa.TABLE_BYTES)
    knots = (32767 * np.sin(np.linspace(0, b.between(2, 60), isa.TABLE_BYTES // 4 + 1))).astype(int)
    return np.stack([knots[:-1], np.diff(knots)], axis=1).astype("<i2").tobytes()


def draw_window(b, op, slot, read_once):
    """Chooses the output's size, the pool, the padding and the source addresses."""
    most_pixels = b.slot_words // (2 * op.blocks)
    limits = (
        (7, 12) if b.level != "long" or op.kernel_height * op.kernel_width * op.in_blocks > 20 else (300, 600)
    )
    rows, width = b.factors(min(b.target.lanes, most_pixels) if read_once else most_pixels, limits)
    op = replace(op, rows=rows, width=width, pad=b.between(0, 0xFFFF), in_height=rows, in_width=width)
    if not read_once and op.operand_use != OperandUse.ADD and (op.pool_first or b.uses("pools", 0.25)):
        height, width = b.pick((2, 2), (2, 2), (3, 3), (1, 2), (2, 1), (b.between(1, 5), b.between(1, 5)))
        op = replace(op, pool_height=height, pool_width=width)
    if b.level != "pointwise":
        op = replace(op, **_draw_axis(b, "y", op.rows, op.kernel_height, op.pool_height))
        op = replace(op, **_draw_axis(b, "x", op.width, op.kernel_width, op.pool_width))

    dense = op.weight_mode == WeightMode.DENSE and not b.uses("conflicts", 0.2)
    blocks = op.in_blocks * (1 if dense else op.blocks)
    loops = {"plane_step": 2, "y": op.in_height, "block": blocks, "x": op.in_width}
    if 0 < np.prod(list(loops.values())) <= b.slot_words and not b.uses("conflicts"):
        return replace(op, **_map_addresses(op, b.place(slot, loops, plain=True), dense))
    # Anything at all: the ring keeps every address inside the slot.
    fields = {f"src_{name}": value for name, value in b.ring_in(slot, b.pick(1, *[b.slot_words] * 5)).items()}
    for name in (
        "src_block",
        "src_y",
        "src_x",
        "src_plane",
        "pool_y",
        "pool_x",
        "tap_y",
        "tap_x",
        "in_block",
    ):
        lanes = b.target.lanes
        fields[f"{name}_step"] = b.pick(
            0, 1, 2, lanes, -lanes, b.between(-40, 40), b.between(-(10**6), 10**6)
        )
    return replace(op, **fields)


def _draw_axis(b, axis, outputs, kernel, pool):
    stride, dilation, pool_dilation = b.pick(1, 1, 1, 2, 2, 3), b.pick(1, 1, 1, 2, 3), b.pick(1, 1, 2)
    if b.uses("extremes", 0.1) and b.chance(0.5):
        stride = b.between(1, min(255, 6000 // outputs))
        dilation, pool_dilation = b.between(0, min(1023, 6000 // kernel)), b.between(0, 255)
    reach = (outputs - 1) * stride + (kernel - 1) * dilation + (pool - 1) * pool_dilation + 1
    before, after = (b.pick(0, kernel // 2, b.between(0, reach // 2)) for _ in "ba")
    size = max(reach - before - after, 1)
    if b.uses("extremes", 0.1) and b.chance(0.2):
        before, size = b.pick((8192, 16383), (-8191, 16383), (-8191, 8191 + size), (0, 0))
    return {
        f"{axis}_origin": -before,
        f"{axis}_stride": stride,
        f"{axis}_dilation": dilation,
        f"pool_{axis}_dilation": pool_dilation,
        "in_height" if axis == "y" else "in_width": size,
    }


def _map_addresses(op, place, dense):
    """The source as a compiler would address a map: padding may then lie outside the buffer."""
    y, x = place["y"], place["x"]
    return {
        "src_base": place["base"],
        "src_start": place["start"] + op.y_origin * y + op.x_origin * x,
        "src_plane_step": place["plane_step"],
        "src_block_step": 0 if dense else place["block"] * op.in_blocks,
        "in_block_step": place["block"],
        "src_y_step": y * op.y_stride,
        "src_x_step": x * op.x_stride,
        "tap_y_step": y * op.y_dilation,
        "tap_x_step": x * op.x_dilation,
        "pool_y_step": y * op.pool_y_dilation,
        "pool_x_step": x * op.pool_x_dilation,
    }
