"""A program as text: its memory map, the ARM's steps and every instruction."""

import dataclasses
from collections.abc import Iterator
from enum import IntEnum

from qcompile.compiler.encoding import decode, layout
from qcompile.compiler.isa import (
    INDEX_BITS,
    Conv,
    Element,
    FinishMode,
    Instruction,
    OperandUse,
    Region,
    WeightMode,
)
from qcompile.compiler.program import Program, Segment
from qcompile.quantizer.graph import Host

_ENUMS: dict[str, type[IntEnum]] = {
    "region": Region,
    "weight_mode": WeightMode,
    "operand_use": OperandUse,
    "operand_type": Element,
    "finish": FinishMode,
}


def disassemble(program: Program) -> Iterator[str]:
    """The steps in order. An instruction shows its offset and the fields that differ from their defaults."""
    for step in program.steps:
        if not isinstance(step, Segment):
            kind = step.kind if isinstance(step, Host) else type(step).__name__
            yield f"arm {kind}: {', '.join(step.inputs)} -> {step.output}"
            continue
        yield f"segment: {step.size_bytes} bytes, about {step.estimated_cycles} cycles"
        for instruction in decode(
            program.code[step.offset : step.offset + step.size_bytes], program.target.lanes
        ):
            note = f"  # {program.layers[instruction.profile_slot]}" if isinstance(instruction, Conv) else ""
            yield f"  {instruction.address:06x}  {describe(instruction, program.target.lanes)}{note}"


def describe(instruction: Instruction, lanes: int) -> str:
    kind: type = type(instruction)
    kinds = {field.name: field.kind for field in layout(kind)}
    space = lanes << INDEX_BITS
    words = [kind.__name__]
    for field in dataclasses.fields(instruction):
        value = getattr(instruction, field.name)
        if value == field.default or field.name in ("address", "profile_slot"):
            continue
        if kinds[field.name] == "words":  # stored modulo the address space; show the nearest to zero
            value = (value + space // 2) % space - space // 2
        words.append(f"{field.name}={_ENUMS[field.name](value).name if field.name in _ENUMS else value}")
    return " ".join(words)


def memory_map(program: Program) -> Iterator[str]:
    """Each region's size, and the maps in it that the ARM reads or writes."""
    sizes = {
        Region.PROGRAM: len(program.code),
        Region.WEIGHTS: len(program.weights),
        Region.SCRATCH: program.scratch_bytes,
        Region.INPUT: program.input_bytes,
        Region.OUTPUT: program.output_bytes,
    }
    for region, size_bytes in sizes.items():
        yield f"{region.name}: {size_bytes} bytes"
        for name, place in program.placements.items():
            if place.region == region:
                shape = "x".join(map(str, place.tensor.shape))
                form = f"{place.tensor.dtype} as {place.layout}, {program.batch} x {place.frame_bytes} bytes"
                yield f"  {place.offset:08x}  {name}: {shape} {form}"
