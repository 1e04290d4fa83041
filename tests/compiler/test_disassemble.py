from qcompile.compiler.disassemble import describe, disassemble, memory_map
from qcompile.compiler.encoding import decode, encode
from qcompile.compiler.isa import Conv, WeightMode
from tests.compiler.compiling import SAME_3X3, builder, compiled


def test_an_instruction_shows_what_is_not_default_with_signs_and_names():
    (conv,) = decode(encode(Conv(rows=7, weight_mode=WeightMode.UNIFORM, src_start=-5), 3), 3)
    assert describe(conv, 3) == "Conv rows=7 weight_mode=UNIFORM src_start=-5"


def test_the_listing_has_every_step_and_instruction():
    b = builder()
    program = compiled(b.finish(b.conv(b.features((4, 3, 3), "int8"), 4, SAME_3X3))).program
    lines = list(disassemble(program))
    assert [line.split()[1] for line in lines[2:-1]] == ["Weights", "Load", "Conv", "Store"]
    assert lines[0] == "arm ToMap: array0 -> tomap0"
    assert lines[4].startswith("  000060  Conv after_load=1") and lines[4].endswith("# conv1")
    assert "  00000000  tomap0: 4x3x3 int8 as blocks, 1 x 256 bytes" in memory_map(program)
