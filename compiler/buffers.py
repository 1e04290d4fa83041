"""How a map lies in feature memory: row, frame, block, plane, column, with each row padded to a pitch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qcompile.compiler.costs import Work, bank_turns
from qcompile.compiler.isa import NO_RING, FinishMode
from qcompile.compiler.layers import Axis, Layer, Map, Part, ceil_div
from qcompile.compiler.targets import Target

_BEARABLE_LOSS = 0.02


@dataclass(frozen=True)
class Buffer:
    """Holds a box of a map. The frames of a batch alternate row by row."""

    size: int  # in words of each bank
    ring: int
    frames: int
    pitch: int
    width: int
    planes: int
    corner: tuple[int, int, int] = (0, 0, 0)  # the box's first row, block and column
    base: int = 0

    @property
    def block_step(self) -> int:
        return self.planes * self.width

    @property
    def row_step(self) -> int:
        return self.frames * self.pitch

    def address(self, y: int, frame: int = 0, block: int = 0, x: int = 0) -> int:
        top, first_block, left = self.corner
        return (
            (y - top) * self.row_step
            + frame * self.pitch
            + (block - first_block) * self.block_step
            + x
            - left
        )

    def footprint(self, rows: range, lanes: int) -> list[range]:
        """The places in feature memory, numbered `index * lanes + bank`, that hold these rows."""
        origin, capacity = self.base * lanes, self.size * lanes
        start, length = (rows.start - self.corner[0]) * self.row_step, len(rows) * self.row_step
        if self.ring == NO_RING:
            return [range(origin + max(start, 0), origin + min(start + length, capacity))]
        start, length = start % capacity, min(length, capacity)
        stop = start + length
        return [range(origin + start, origin + min(stop, capacity)), range(origin, origin + stop - capacity)]


def buffer_for(map: Map, blocks: range, rows: int, frames: int, residue: int, lanes: int) -> Buffer:
    """The smallest buffer through which the map can stream with `rows` rows in it at a time."""
    pitch = padded(len(blocks) * map.planes * map.width, residue, lanes)
    size, ring = ceil_div(map.height * frames * pitch, lanes), NO_RING
    bits = (ceil_div(max(rows, 1) * frames * pitch, lanes) - 1).bit_length()
    if 1 << bits < size:
        size, ring = 1 << bits, bits
    return Buffer(size, ring, frames, pitch, map.width, map.planes, (0, blocks.start, 0))


def padded(words: int, residue: int, lanes: int) -> int:
    return words + (residue - words) % lanes


def work_of(layer: Layer, part: Part) -> Work:
    return Work(
        steps=part.y.kernel * part.x.kernel * part.filters.in_blocks,
        passes=part.filters.passes.count * part.y.pool * part.x.pool,
        operand_planes=0 if layer.operand is None else layer.operand.map.planes,
        dst_planes=layer.dst.map.planes,
        finish=layer.finish != FinishMode.NONE,
        pool_first=layer.pool_first,
    )


def takes_frames_as_rows(layer: Layer, y: Axis) -> bool:
    """Whether the interleaved rows of a batch are evenly spaced in every buffer, so one `Conv` runs them."""
    repeats_operand = layer.operand is not None and layer.operand.map.height == 1
    return y.count == 1 or (y.src_step == y.dst_step == 1 and not repeats_operand)


def can_overwrite_operand(layer: Layer) -> bool:
    if layer.operand is None or layer.operand.map is layer.src.map:
        return False
    old, new = layer.operand.map, layer.dst.map
    alike = (old.blocks, old.planes, old.height, old.width) == (new.blocks, new.planes, new.height, new.width)
    return alike and old is not new and layer.dst.blocks == new.blocks


def choose_residues(layers: Sequence[Layer], frames: int, target: Target) -> Mapping[Map, int]:
    """Each map's pitch modulo the lanes: the one that loses the fewest cycles where groups cross row ends."""
    lanes = target.lanes
    cycles: dict[Map, np.ndarray] = defaultdict(lambda: np.zeros(lanes))
    for layer in layers:
        for map, each in _conflict_cycles(layer, frames, lanes):
            cycles[map] += each

    # A sum can overwrite its operand only at the same pitch. That is worth some conflicts if room is short.
    leader = {map: map for map in cycles}
    for layer in filter(can_overwrite_operand, layers):
        assert layer.operand is not None
        old, new = leader[layer.operand.map], layer.dst.map
        lost = (cycles[old] + cycles[new]).min() - cycles[old].min() - cycles[new].min()
        crowded = 3 * frames * new.height * new.row_words > target.feature_words
        if crowded or lost <= _BEARABLE_LOSS * cycles[new].min():
            leader[new] = old
            cycles[old] += cycles[new]

    def best(map: Map) -> int:
        return min(
            range(lanes), key=lambda residue: (cycles[map][residue], (residue - map.row_words) % lanes)
        )

    return {map: best(first) for map, first in leader.items()}


def _conflict_cycles(layer: Layer, frames: int, lanes: int) -> Iterable[tuple[Map, np.ndarray]]:
    """For each map that the layer uses, roughly the layer's cycles at each residue."""
    shapes: Counter[tuple] = Counter()
    for part in layer.parts:
        y, x = part.y, part.x
        if takes_frames_as_rows(layer, y):
            rows, src_rows, dst_rows = y.count * frames, 1, 1
        else:
            rows, src_rows, dst_rows = y.count, y.src_step * frames, y.dst_step * frames
        key = work_of(layer, part), min(rows, lanes), x.count, src_rows, x.src_step, dst_rows, x.dst_step
        shapes[key] += part.filters.blocks * y.count * x.count

    for (work, rows, width, src_rows, src_x, dst_rows, dst_x), pixels in shapes.items():
        uses = [(layer.src.map, "src_turns", src_rows, src_x), (layer.dst.map, "dst_turns", dst_rows, dst_x)]
        if layer.operand is not None:
            operand = layer.operand.map
            uses.append((operand, "operand_turns", dst_rows, dst_x * (operand.width > 1)))
        for map, role, row_step, x_step in uses:
            cycles = np.array([work.cycles(**{role: turns}) for turns in range(lanes + 1)])
            turns = (bank_turns(rows, width, row_step * residue, x_step, lanes) for residue in range(lanes))
            yield map, pixels * np.array([cycles[each].mean() for each in turns])
