import dataclasses
import zlib
from itertools import pairwise

import numpy as np
import pytest

from qcompile.compiler import bundle
from qcompile.compiler.isa import Region
from qcompile.compiler.program import KnownAnswer, Placement, Program, Segment
from qcompile.compiler.records import FileHeader, SectionRecord
from qcompile.compiler.targets import TARGETS
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Host, Input, Pixels, ToArray, ToMap, Video
from qcompile.quantizer.int_graph import Tensor


def example():
    def placed(shape, dtype, layout, region, *strides):
        tensor = Tensor(shape, dtype, np.linspace(0.1, 0.7, shape[0]), np.arange(shape[0]) - 1)
        return Placement(tensor, layout, region, 256, *strides)

    pixels = Pixels((0.5, 0.4, 0.3), (1.0, 2.0, 3.0), bgr=True, fit="letterbox")
    video = Video(64, 48, "nv12", 80, "bt709", False, (0, 0, 48, 64), (1, 0, 6, 8))
    settings = {"axis": -1, "alpha": 0.1, "keep": True, "order": (2, 0), "mode": "x", "none": (), "f": (0.5,)}
    return Program(
        name="a/b: modèle",
        target=TARGETS["zynq7020"],
        batch=2,
        code=bytes(range(96)),
        weights=bytes(range(256)) * 3,
        scratch_bytes=512,
        input_bytes=16384,
        output_bytes=1024,
        inputs=(
            Input("camera", (1, 3, 8, 8), pixels, video),
            Input("extra", (1, 5)),
            Input("unused", (1, 3, 2, 2), pixels),
        ),
        outputs=("a/b:0",),
        steps=(
            ToMap(name="in", inputs=("extra",), output="extra map", order="hwc"),
            Segment(32, 64, 1 << 33),
            ToArray(name="out", inputs=("logits",), output="array"),
            Host(name="head", inputs=("array", "bias"), output="a/b:0", kind="add", attributes=settings),
        ),
        placements={
            "camera": placed((3, 8, 8), "uint8", "video", Region.INPUT, 5760, 80),
            "extra map": placed((5, 1, 1), "int8", "blocks", Region.INPUT, 16, 16, 16),
            "logits": placed((10, 1, 1), "int16", "blocks", Region.OUTPUT, 32, 32, 32, 16),
        },
        arrays={"extra": (1, 5), "array": (1, 10), "a/b:0": (1, 10), "bias": ()},
        layers=("conv1", "fc"),
        constants={"bias": np.array(1.5, np.float32)},
        classes=("猫", ""),
        detection=Detection("yolov3", ("a/b:0",), 2, 8, 8, anchors=(1.0, 2.5)),
        known_answer=KnownAnswer((1, 0xFFFFFFFF), 7),
    )


def plain(value):
    if dataclasses.is_dataclass(value):
        return type(value), plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return type(value), value


def edit(path, change):
    """Changes a file's header or section table and gives it a good checksum again."""
    file = bytearray(path.read_bytes())
    header = FileHeader.from_buffer(file)
    change(header, [SectionRecord.from_buffer(file, 32 + 16 * i) for i in range(header.sections)])
    header.crc = zlib.crc32(file[8:])
    path.write_bytes(file)


@pytest.fixture
def paths(tmp_path):
    return bundle.write(example(), tmp_path / "sdcard")


def test_a_program_comes_back_equal_from_its_folder_or_either_file(tmp_path, paths):
    assert [path.name for path in paths] == ["a_b_mod_le.qcp", "a_b_mod_le.qcw"]
    (tmp_path / "sdcard" / "._a_b_mod_le.qcp").write_bytes(b"macOS")
    for path in (tmp_path, tmp_path / "sdcard", *paths):
        assert plain(bundle.read(path)) == plain(example())


def test_any_flipped_bit_or_cut_is_refused(paths):
    for path in paths:
        good = path.read_bytes()
        for position in [*range(64), *range(64, len(good), 37)]:
            flipped = good[:position] + bytes([good[position] ^ 1 << position % 8]) + good[position + 1 :]
            for damaged in (flipped, good[:position]):
                path.write_bytes(damaged)
                with pytest.raises(UserError, match=r"damaged|cut short"):
                    bundle.read(paths[0])
        path.write_bytes(good)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("format_version", 9, "format version 9.*format version 1"),
        ("isa_version", 9, "ISA version 9.*ISA version 1"),
        ("target", 0x1234, "target 0x1234"),
        ("geometry", 5, "geometry 0x5.*zynq7020 has"),
        ("sections", 1 << 20, "malformed"),
    ],
)
def test_a_foreign_header_is_refused_with_both_values(paths, field, value, message):
    edit(paths[0], lambda header, _: setattr(header, field, value))
    with pytest.raises(UserError, match=message):
        bundle.read(paths[0])


def test_another_target_is_refused(paths):
    with pytest.raises(UserError, match="target zynq7020, not zynq7045"):
        bundle.read(paths[0], TARGETS["zynq7045"])


def test_unknown_sections_are_skipped_unless_required(paths):
    edit(paths[0], lambda _, sections: setattr(sections[3], "type", 0x4C415445))
    assert bundle.read(paths[0]).known_answer is None
    edit(paths[0], lambda _, sections: setattr(sections[3], "flags", 1))
    with pytest.raises(UserError, match="later qcompile"):
        bundle.read(paths[0])


def test_weights_must_be_there_and_from_the_same_compile(paths):
    paths[1].write_bytes(bundle.to_bytes(dataclasses.replace(example(), weights=bytes(768)))[1])
    with pytest.raises(UserError, match="another compile"):
        bundle.read(paths[0])
    paths[1].unlink()
    with pytest.raises(UserError, match=r"cannot read .*qcw"):
        bundle.read(paths[0])


def test_the_arena_reuses_only_dead_arrays():
    names = ["x", "a", "b", "c", "d"]
    steps = [Host(name=out, inputs=(source,), output=out, kind="exp") for source, out in pairwise(names)]
    program = dataclasses.replace(
        example(), steps=tuple(steps), arrays=dict.fromkeys(names, (4,)), outputs=("a", "d"), constants={}
    )
    assert bundle.plan_arena(program) == ({"x": 0, "a": 16, "b": 0, "c": 32, "d": 0}, 48)
