"""The emulator's registers, and its walk through a segment."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from qcompile.compiler import isa
from qcompile.compiler.encoding import EncodingError, decode
from qcompile.compiler.isa import Engine, Region
from qcompile.compiler.registers import (
    DEFAULT_TIMEOUT_CYCLES,
    OVERLAY_ID,
    PROFILE_STRIDE,
    REGION_ALIGNMENT,
    Control,
    Counter,
    Fault,
    Register,
    Status,
)
from qcompile.compiler.targets import Target
from qcompile.sim.device import Device, SimulationError
from qcompile.sim.emulator import transfers
from qcompile.sim.emulator.conv import convolve
from qcompile.sim.emulator.state import ChipFault, Ddr, State, Turn
from qcompile.sim.emulator.video import load_video

_KINDS = {kind.OPCODE: kind for kind in isa.INSTRUCTIONS}
_TRANSFERS: dict[type, Callable[[State, Turn, Any], None]] = {
    isa.Weights: transfers.load_weights,
    isa.Load: transfers.load,
    isa.Store: transfers.store,
    isa.LoadPixels: transfers.load_pixels,
    isa.LoadVideo: load_video,
    isa.LoadTable: transfers.load_table,
}
_WORD_MASK = 0xFFFF_FFFF
_WRITE_MASKS = {
    Register.INTERRUPT_ENABLE: 1,
    Register.TIMEOUT_CYCLES: _WORD_MASK,
    Register.SEGMENT_OFFSET: _WORD_MASK,
    Register.SEGMENT_BYTES: _WORD_MASK,
    Register.PROFILE_INDEX: _WORD_MASK,
    **{Register.REGION_BASE + 8 * region: _WORD_MASK & -REGION_ALIGNMENT for region in Region},
    **{Register.REGION_BYTES + 8 * region: _WORD_MASK for region in Region},
}


class Emulator(Device):
    """Runs a whole segment in the first `advance` after START. Its cycle counts are the array's steps.

    What the chip would report goes to the error registers, with the reason in `diagnosis`. What the chip
    would silently get wrong, such as a race, raises `SimulationError`.
    """

    TIMED = False

    def __init__(self, target: Target, ddr: Any, ddr_base: int = 0) -> None:
        super().__init__(target, ddr, ddr_base)
        self._registers: dict[int, int] = dict.fromkeys([*Register, *_WRITE_MASKS], 0)
        self._registers[Register.ID] = OVERLAY_ID
        self._registers[Register.ISA_VERSION] = isa.ISA_VERSION
        self._registers[Register.TARGET] = target.code
        self._registers[Register.GEOMETRY] = target.geometry
        self._registers[Register.TIMEOUT_CYCLES] = DEFAULT_TIMEOUT_CYCLES
        self._profile = [0] * (target.profile_slots * PROFILE_STRIDE)
        self._traffic_bytes = (0, 0)
        self._address = 0  # of the instruction in hand

    def read(self, address: int) -> int:
        if address == Register.PROFILE_DATA:
            return self._profile[self._registers[Register.PROFILE_INDEX] % len(self._profile)] & _WORD_MASK
        return self._registers.get(address, 0) & _WORD_MASK

    def write(self, address: int, value: int) -> None:
        registers = self._registers
        if address in _WRITE_MASKS:
            registers[address] = value & _WRITE_MASKS[address]
        elif address == Register.CONTROL and value & Control.RESET:
            registers[Register.STATUS] = registers[Register.ERROR_CODE] = registers[
                Register.ERROR_ADDRESS
            ] = 0
            self.diagnosis = ""
        elif address == Register.CONTROL:
            if value & Control.ACKNOWLEDGE:
                registers[Register.STATUS] &= ~Status.DONE
            if value & Control.START and not registers[Register.STATUS] & (Status.BUSY | Status.ERROR):
                registers[Register.STATUS], registers[Register.CYCLES] = int(Status.BUSY), 0

    def advance(self, cycles: int) -> int:
        if self._registers[Register.STATUS] & Status.BUSY:
            self._run_segment()
        self._registers[Register.CLOCK] += cycles
        return cycles

    @property
    def interrupt(self) -> bool:
        ended = self._registers[Register.STATUS] & (Status.DONE | Status.ERROR)
        return bool(ended and self._registers[Register.INTERRUPT_ENABLE])

    @property
    def traffic_bytes(self) -> tuple[int, int]:
        return self._traffic_bytes

    def _run_segment(self) -> None:
        registers = self._registers
        regions = [
            (
                registers[Register.REGION_BASE + 8 * r] - self.ddr_base,
                registers[Register.REGION_BYTES + 8 * r],
            )
            for r in Region
        ]
        ddr = Ddr(self.ddr, regions)
        registers[Register.STATUS] = int(Status.ERROR)
        try:
            self._execute(State(self.target, ddr))
            registers[Register.STATUS] = int(Status.DONE)
        except ChipFault as error:
            registers[Register.ERROR_CODE], registers[Register.ERROR_ADDRESS] = (
                int(error.fault),
                self._address,
            )
            self.diagnosis = f"the instruction at {self._address:#x} {error}"
        except SimulationError as error:
            raise SimulationError(f"the instruction at {self._address:#x} {error}") from None
        finally:
            read, written = self._traffic_bytes
            self._traffic_bytes = (read + ddr.read_bytes, written + ddr.written_bytes)

    def _execute(self, state: State) -> None:
        # finished[e][n]: how many instructions of each engine have finished, at least, once n of e's have.
        finished: list[list[tuple[int, ...]]] = [[(0,) * len(Engine)] for _ in Engine]
        for op in self._fetch(state.ddr):
            try:
                turn = _take_turn(op, finished)
                if isinstance(op, isa.Conv):
                    self._count(op.profile_slot, *convolve(state, turn, op))
                else:
                    _TRANSFERS[type(op)](state, turn, op)
            except SimulationError as error:
                raise SimulationError(f"({type(op).__name__}) {error}\n{op}") from None
            after = list(turn.finished)
            if isinstance(op, isa.Conv):
                after = list(map(max, after, state.weights.waited_for, strict=True))
            after[op.ENGINE] = turn.number
            finished[op.ENGINE].append(tuple(after))
        if len(state.weights):
            raise SimulationError(f"ends the segment with {len(state.weights)} rows in the weight queue")

    def _fetch(self, ddr: Ddr) -> Iterator[isa.Instruction]:
        start = self._address = self._registers[Register.SEGMENT_OFFSET]
        size_bytes = self._registers[Register.SEGMENT_BYTES]
        code = ddr.span(Region.PROGRAM, start, size_bytes).tobytes() if size_bytes else b""
        position = 0
        while position < len(code):
            self._address = start + position
            kind = _KINDS.get(code[position])
            if kind is None or (kind is isa.LoadVideo and not self.target.video):
                raise ChipFault(Fault.BAD_OPCODE, f"has the opcode {code[position]}, unknown to this overlay")
            if position + kind.BYTES > len(code):
                raise ChipFault(Fault.BAD_OPCODE, "is cut short by the end of the segment")
            try:
                op = _decode(code[position : position + kind.BYTES], self.target.lanes)
            except EncodingError as error:
                raise SimulationError(f"is not one that the encoder makes: {error}") from None
            if op.address != self._address:
                raise SimulationError(f"gives its address as {op.address:#x}")
            yield op
            position += kind.BYTES

    def _count(self, slot: int, steps: int, checksum: int) -> None:
        self._registers[Register.CYCLES] += steps
        for counter, amount in (
            (Counter.CYCLES, steps),
            (Counter.STEPS, steps),
            (Counter.CHECKSUM, checksum),
        ):
            self._profile[slot * PROFILE_STRIDE + counter] += amount


@lru_cache(maxsize=1 << 14)
def _decode(code: bytes, lanes: int) -> isa.Instruction:
    return next(decode(code, lanes))


def _take_turn(op: isa.Instruction, finished: list[list[tuple[int, ...]]]) -> Turn:
    """Tokens are transitive: an instruction also follows whatever the ones it waits for had waited for."""
    certain = [finished[op.ENGINE][-1]]
    for engine in (Engine.LOAD, Engine.COMPUTE, Engine.STORE):
        name = engine.name.lower()
        token, earlier = getattr(op, f"after_{name}"), len(finished[engine]) - 1
        if token > earlier:
            raise ChipFault(
                Fault.STALL, f"waits for {token} {name} instructions, and {earlier} come before it"
            )
        certain.append(finished[engine][token])
    return Turn(op.ENGINE, len(finished[op.ENGINE]), tuple(map(max, *certain, strict=True)))
