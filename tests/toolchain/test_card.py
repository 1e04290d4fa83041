"""`qcompile sd`, and `qcompile run --on qemu`."""

import json
import os
import re
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from qcompile import answers
from qcompile.card import make_card
from qcompile.compiler import bundle
from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Window
from qcompile.sim import qemu, runner
from qcompile.sim.card import image
from qcompile.sim.programs import require
from tests.firmware import cards
from tests.graphs import Builder
from tests.samples import photo, save_photos, save_video, snapshot

SHARED = Path(__file__).parents[3] / "shared" / "data"


def saved(folder, model):
    bundle.write(model.program, folder)
    return folder


def small(root, name="first", target="zynq7010"):
    return saved(root / f"{name} {target}", cards.classifier(name, target=TARGETS[target]))


def on_inputs(model, path):
    return cards.Model(
        model.program, next(open_dataset(path, model.program.inputs, labels=False).batches(99))
    )


def elf(path, machine, address=0):
    """One segment of code, in the 32-bit or 64-bit form that its processor has."""
    word, wide = ("Q", True) if machine == 183 else ("I", False)
    header, segment, section = (64, 56, 64) if wide else (52, 32, 40)
    code, table = 256, 512
    content = b"\x7fELF" + bytes([1 + wide, 1, 1]) + bytes(9)
    content += struct.pack(
        f"<HHI3{word}I6H", 2, machine, 1, address, header, table, 0, header, segment, 1, section, 2, 0
    )
    places = (code, address, address, 256, 256)
    content += struct.pack("<II6Q", 1, 5, *places, 4) if wide else struct.pack("<8I", 1, *places, 5, 4)
    text = struct.pack(f"<II4{word}II2{word}", 0, 1, 6, address, code, 256, 0, 0, 4, 0)
    path.write_bytes(content.ljust(code, b"\0") + b"\1" * 256 + bytes(section) + text)
    return path


def bitstream(path, part):
    fields = {b"a": b"top;UserID=0XFFFFFFFF", b"b": part.encode(), b"c": b"2024/01/01", b"d": b"00:00:00"}
    header = b"".join(key + struct.pack(">H", len(text) + 1) + text + b"\0" for key, text in fields.items())
    data = (
        b"\xff" * 32
        + bytes.fromhex("000000bb11220044")
        + b"\xff" * 8
        + bytes.fromhex("aa995566")
        + bytes(972)
    )
    path.write_bytes(
        bytes.fromhex("00090ff00ff00ff00ff0000001") + header + b"e" + struct.pack(">I", len(data)) + data
    )
    return path


@pytest.fixture
def kit(tmp_path):
    return {
        "fsbl": elf(tmp_path / "my fsbl.elf", 40),
        "bitstream": bitstream(tmp_path / "a.bit", "7z010clg400"),
    }


def test_from_photos_through_the_card_to_the_references_answers(cli, project, compiled, tmp_path):
    photos = save_photos(tmp_path / "mes photos", ["a.jpg", "sub/été.png"])
    card = tmp_path / "my card,1.img"
    made = cli("sd", compiled, compiled, "--image", card, "--input", photos, "--check", "--boot", "rtl")
    assert made.status == 0 and "has no BOOT.BIN" in made.out and "finished: 0 errors" in made.out
    assert made.out.count("layers match the host's checksums") == 2 and "net-2 #1 sub/été.png" in made.out
    for on in ("reference", "qemu"):
        assert cli("run", compiled, photos, "--on", on, "--save", tmp_path / f"{on}.npz").status == 0
    (expected,), (actual,) = (np.load(tmp_path / f"{on}.npz").values() for on in ("reference", "qemu"))
    np.testing.assert_array_equal(actual, expected)
    first = re.search(r"net #0 a.jpg.*\n +[\d.]+%  (.*)", made.out)[1]
    assert first == f"<b>[red]kind {expected[0].argmax()}"


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data beside the checkout")
def test_mnist_is_exact_from_the_card_through_the_rtl(cli, tmp_path):
    model, digits = SHARED / "models/mnist/mnist-8.onnx", SHARED / "mnist/t10k-images-idx3-ubyte.gz"
    flags = ("--target", "zynq7010", "--mean", "0", "--std", "1", "--calib", digits)
    assert cli(model, *flags, "-o", tmp_path / "out").status == 0
    ran = cli("run", tmp_path / "out", digits, "--limit", 4, "--on", "qemu", "--overlay", "rtl", "--json")
    report = json.loads(ran.out)
    assert report["matches_reference"] is True
    assert [result["answers"][0]["index"] for result in report["results"]] == [7, 2, 1, 0]


def test_boxes_are_in_the_pixels_of_the_users_picture(tmp_path):
    b = Builder(4, extreme=0)
    graph = b.finish(b.conv(b.image((3, 32, 32)), 8, Window((8, 8), (8, 8)), dtype="int8"))
    model = cards.compiled(graph, "boxes", target=TARGETS["zynq7010"])
    (spec,), (output,) = model.program.inputs, model.program.outputs
    model = model.but(
        inputs=(replace(spec, pixels=replace(spec.pixels, fit="letterbox")),),
        arrays={output: (1, 8, 4, 4)},
        detection=Detection("fastestdet", (output,), 3, 32, 32),
    )
    photo(200, 90).save(tmp_path / "wide.png")
    make_card([saved(tmp_path / "out", model)], image=tmp_path / "card.img", inputs=[tmp_path / "wide.png"])
    figures, _ = cards.printed_boxes(qemu.boot_card(tmp_path / "card.img", BOARDS["zybo"]), "boxes", 0)
    outputs = runner.emulate(model.program, on_inputs(model, tmp_path / "wide.png").inputs).outputs
    guesses = answers.interpret(model.program, {output: outputs[output][0]}, (200, 90))
    assert len(guesses) > 1
    np.testing.assert_allclose(figures[:, 1:], [guess.box for guess in guesses], atol=0.11)


def test_a_video_file_is_played_to_models_that_take_frames_and_cut_into_stills_for_others(tmp_path):
    clip = save_video(tmp_path / "my clip.mp4", [photo(64, 48, seed) for seed in range(6)])
    models = cards.viewer("first", 1), cards.viewer("second", 2), cards.classifier("stills")
    folders = [saved(tmp_path / model.program.name, model) for model in models]
    (tmp_path / "card").mkdir()
    made = make_card(folders, to=tmp_path / "card", inputs=[clip], board="pynq-z2", switch_frames=3)
    assert {"my_clip.yuv", "my_clip.qcv", "stills/00005.qci"} <= set(made.files)
    with (tmp_path / "card/qcompile.txt").open("a") as settings:
        settings.write("video_outputs = yes\n")
    image.make_image(tmp_path / "card.img", tmp_path / "card", 1 << 20)
    booted = cards.Boot(qemu.boot_card(tmp_path / "card.img", made.board), tmp_path / "card.img")
    for model, rows in zip(models, (slice(3), slice(3, 6), slice(6)), strict=True):
        inputs = on_inputs(model, clip).inputs
        booted.assert_exact(
            cards.Model(model.program, {name: values[rows] for name, values in inputs.items()})
        )


def test_boot_bin_has_the_bitstream_before_the_firmware(tmp_path, kit):
    made = make_card(
        [small(tmp_path)], to=tmp_path / "card", inputs=[save_photos(tmp_path / "p", ["a.png"])], **kit
    )
    assert made.notes == ()
    listing = subprocess.check_output(
        [require("bootgen"), "-arch", "zynq", "-read", tmp_path / "card/BOOT.BIN"], text=True
    )
    assert re.findall(r"IMAGE HEADER \((\S+)\)", listing) == ["fsbl.elf", "overlay.bit", "firmware.elf"]
    assert re.search(r"\(firmware.elf.0\).*?exec_addr \S+ : 0x00100000", listing, re.DOTALL)


def test_boot_bin_of_the_zcu102_starts_the_firmware_at_el3(tmp_path):
    parts = {
        "fsbl": elf(tmp_path / "fsbl.elf", 183, 0xFFFC0000),
        "pmufw": elf(tmp_path / "pmufw.elf", 189, 0xFFDC0000),
        "bitstream": bitstream(tmp_path / "a.bit", "xczu9eg-ffvb1156-2-e"),
    }
    make_card([small(tmp_path, target="zcu102")], to=tmp_path / "card", **parts)
    listing = subprocess.check_output(
        [require("bootgen"), "-arch", "zynqmp", "-read", tmp_path / "card/BOOT.BIN"], text=True
    )
    assert re.findall(r"IMAGE HEADER \((\S+)\)", listing) == ["fsbl.elf", "overlay.bit", "firmware.elf"]
    assert "el-3" in listing.split("(firmware.elf.0)")[1]


def test_a_wrong_kit_is_refused_and_leaves_nothing(tmp_path, kit):
    for changes, message in (
        ({"bitstream": None}, "needs --bitstream too"),
        ({"bitstream": kit["fsbl"]}, "not a .bit file"),
        (
            {"bitstream": bitstream(tmp_path / "b.bit", "7z020clg400")},
            "7z020clg400, and the zybo has xc7z010",
        ),
        ({"fsbl": elf(tmp_path / "b.elf", 183)}, "not an ELF file for a Cortex-A9"),
        ({"pmufw": kit["fsbl"]}, "has no PMU"),
    ):
        with pytest.raises(UserError, match=message):
            make_card([small(tmp_path)], to=tmp_path / "card", **kit | changes)
    assert not (tmp_path / "card").exists()
    assert (
        "BOOT.BIN"
        in make_card([small(tmp_path)], to=tmp_path / "card", fsbl=kit["fsbl"], arm_only=True).files
    )


def test_filling_again_replaces_only_the_models_and_inputs(tmp_path, kit):
    card, photos = tmp_path / "card", save_photos(tmp_path / "photos", ["a.png"])
    make_card([small(tmp_path)], to=card, inputs=[photos], check=True, **kit)
    (card / "RES0001.TXT").write_text("results")
    (card / "qcompile.txt").write_text("check = yes\n# mine\nprofile = no\n")
    before = snapshot(card)
    assert make_card([small(tmp_path, "other")], to=card, inputs=[photos]).notes == ()
    after = snapshot(card)
    assert all(after[name] == before[name] for name in ("BOOT.BIN", "RES0001.TXT"))
    assert not any(name.startswith("first") for name in after) and "other/00000.qci" in after
    assert b"check = no" in after["qcompile.txt"] and after["qcompile.txt"].endswith(
        b"# mine\nprofile = no\n"
    )
    for _ in range(2):
        (note,) = make_card([small(tmp_path, target="zcu102")], to=card, inputs=[photos]).notes
        assert "firmware of another board" in note


def test_a_boot_bin_that_the_user_swapped_in_is_theirs(tmp_path, kit):
    card = tmp_path / "card"
    make_card([small(tmp_path)], to=card, **kit)
    (card / "BOOT.BIN").write_text("mine")
    assert "is not from qcompile" in make_card([small(tmp_path)], to=card).notes[-1]
    with pytest.raises(UserError, match="was not written by qcompile"):
        make_card([small(tmp_path)], to=card, **kit)
    assert (card / "BOOT.BIN").read_text() == "mine"


def test_an_image_keeps_what_was_added_to_it(tmp_path):
    card = tmp_path / "card.img"
    make_card([small(tmp_path)], image=card)
    (tmp_path / "my notes.txt").write_text("keep")
    image.mtools("mcopy", card, tmp_path / "my notes.txt", "::")
    make_card([small(tmp_path, "other")], image=card)
    assert image.read_file(card, "my notes.txt") == b"keep" and b"first" not in image.mtools(
        "mdir", card, "::"
    )


def test_nothing_of_the_users_is_written_over(cli, compiled, tmp_path, kit):
    (tmp_path / "linux").mkdir()
    (tmp_path / "linux/BOOT.BIN").write_text("another system")
    (tmp_path / "disk.img").write_text("a backup")
    os.mkfifo(tmp_path / "device")
    before = snapshot(tmp_path), snapshot(compiled)
    boot_flags = [word for name, path in kit.items() for word in (f"--{name}", path)]
    for words, message in (
        (["--to", tmp_path / "linux", *boot_flags], "was not written by qcompile"),
        (["--image", tmp_path / "disk.img"], "not a card image that qcompile made"),
        (["--image", tmp_path / "device"], "not a plain file"),
        (["--to", tmp_path / "device"], "not a folder"),
        (["--to", compiled], "choose another folder"),
        (["--to", tmp_path / "new", "--input", tmp_path / "disk.img"], "disk.img"),
    ):
        refused = cli("sd", compiled, *words)
        assert refused.status == 2 and message in refused.err
    assert (snapshot(tmp_path), snapshot(compiled)) == before


def test_models_must_share_a_target_and_fit_the_ddr(tmp_path):
    with pytest.raises(UserError, match=r"zynq7020 and .* has zynq7010"):
        make_card([small(tmp_path), small(tmp_path, target="zynq7020")], to=tmp_path / "card")
    with pytest.raises(UserError, match="MiB of DDR"):
        make_card(
            [saved(tmp_path / "big", cards.classifier().but(scratch_bytes=1 << 30))], to=tmp_path / "card"
        )
