import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcompile.compiler import c_header, headers, isa
from qcompile.compiler.encoding import EncodingError, assemble, decode, encode, layout

LANES = 13


def values(field):
    size = 1 << field.bits
    return {
        "unsigned": st.integers(0, size - 1),
        "count": st.integers(1, size),
        "signed": st.integers(-size // 2, size // 2 - 1),
        "words": st.integers(0, (LANES << isa.INDEX_BITS) - 1),
    }[field.kind]


def instructions(kind):
    fields = {field.name: values(field) for field in layout(kind) if not field.derived}
    if kind is isa.Conv:  # their product is a field too
        fields |= {"width": st.integers(1, 2048), "x_stride": st.integers(1, 7)}
    return st.builds(kind, **fields)


@settings(max_examples=50, deadline=None)
@given(st.one_of(*map(instructions, isa.INSTRUCTIONS)))
def test_decoding_undoes_encoding(instruction):
    code = encode(instruction, LANES)
    assert len(code) == instruction.BYTES
    assert list(decode(code, LANES)) == [instruction]


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (isa.Weights(rows=0), "rows is 0, outside 1..16777216"),
        (isa.Weights(offset=1 << 32), "offset is 4294967296"),
        (isa.Conv(y_origin=-8193), "y_origin is -8193, outside -8192..8191"),
        (isa.Conv(width=8192, x_stride=2), "x_span is 16384"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(instruction, message):
    with pytest.raises(EncodingError, match=message):
        encode(instruction, LANES)


def test_assembling_gives_each_instruction_its_address():
    program = [isa.Weights(), isa.Conv(), isa.Store()]
    decoded = list(decode(assemble(program, LANES, 64), LANES))
    assert [instruction.address for instruction in decoded] == [64, 96, 224]
    assert [dataclasses.replace(instruction, address=0) for instruction in decoded] == program


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda code: b"\x00" + code[1:], "bad opcode 0"),
        (lambda code: code[:-1], "malformed Weights"),
        (lambda code: code[:-1] + b"\x80", "malformed Weights"),
    ],
)
def test_bytes_that_the_encoder_cannot_have_made_are_refused(damage, message):
    with pytest.raises(EncodingError, match=message):
        list(decode(damage(encode(isa.Weights(), LANES)), LANES))


def test_the_verilog_header_is_current():
    assert headers.VERILOG_HEADER.read_text() == headers.verilog_header()


def test_the_c_header_is_current():
    assert c_header.HEADER.read_text() == c_header.generate()
