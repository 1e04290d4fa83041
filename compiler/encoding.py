"""Instructions to bytes and back. Fields are packed in the order of their declaration, lowest bit first."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from qcompile.compiler.isa import BANK_BITS, INDEX_BITS, INSTRUCTIONS, Instruction

OPCODE_BITS = 8
_BY_OPCODE: dict[int, Any] = {kind.OPCODE: kind for kind in INSTRUCTIONS}


class EncodingError(ValueError):
    """A value does not fit its field, or bytes are not an instruction."""


@dataclass(frozen=True)
class Field:
    name: str
    lsb: int
    bits: int
    kind: str
    derived: bool

    def pack(self, value: int, lanes: int) -> int:
        if self.kind == "words":
            # Buffers wrap, so every address has a form that fits.
            index, bank = divmod(value, lanes)
            return (index % (1 << INDEX_BITS)) << BANK_BITS | bank
        least = {"unsigned": 0, "count": 1, "signed": -(1 << (self.bits - 1))}[self.kind]
        most = least + (1 << self.bits) - 1
        if not least <= value <= most:
            raise EncodingError(f"{self.name} is {value}, outside {least}..{most}")
        return value - 1 if self.kind == "count" else value % (1 << self.bits)

    def unpack(self, bits: int, lanes: int) -> int:
        raw = bits >> self.lsb & ((1 << self.bits) - 1)
        if self.kind == "words":
            index, bank = divmod(raw, 1 << BANK_BITS)
            return index * lanes + bank
        if self.kind == "signed":
            return raw - (raw >> (self.bits - 1) << self.bits)
        return raw + (self.kind == "count")


@cache
def layout(record: Any) -> tuple[Field, ...]:
    """The bit positions of an instruction's fields, or of `ChannelParameters`."""
    declared = [(item.name, item.metadata, False) for item in dataclasses.fields(record)]
    declared += [(name, item.metadata, True) for name, item in getattr(record, "DERIVED", {}).items()]
    lsb = OPCODE_BITS if issubclass(record, Instruction) else 0
    fields = []
    for name, metadata, derived in declared:
        fields.append(Field(name, lsb, metadata["bits"], metadata["kind"], derived))
        lsb += metadata["bits"]
    if lsb > 8 * record.BYTES:
        raise EncodingError(f"{record.__name__} has outgrown its size: it needs {lsb} bits")
    return tuple(fields)


def encode(instruction: Instruction, lanes: int) -> bytes:
    bits = instruction.OPCODE
    for field in layout(_BY_OPCODE[instruction.OPCODE]):
        bits |= field.pack(int(getattr(instruction, field.name)), lanes) << field.lsb
    return bits.to_bytes(instruction.BYTES, "little")


def assemble(instructions: Iterable[Instruction], lanes: int, address: int = 0) -> bytes:
    """Encodes a segment that will lie at `address` in the program region, filling in each `address`."""
    code = bytearray()
    for instruction in instructions:
        code += encode(dataclasses.replace(instruction, address=address + len(code)), lanes)
    return bytes(code)


def decode(code: bytes, lanes: int) -> Iterator[Instruction]:
    """Accepts only what `encode` makes. A negative step comes back as its equal modulo the address space."""
    position = 0
    while position < len(code):
        kind = _BY_OPCODE.get(code[position])
        if kind is None:
            raise EncodingError(f"bad opcode {code[position]} at byte {position}")
        data = code[position : position + kind.BYTES]
        bits = int.from_bytes(data, "little")
        instruction = kind(**{f.name: f.unpack(bits, lanes) for f in layout(kind) if not f.derived})
        if encode(instruction, lanes) != data:
            raise EncodingError(f"malformed {kind.__name__} at byte {position}")
        yield instruction
        position += kind.BYTES
