"""The whole firmware on the host's model of a board: models, inputs, settings and faults."""

import re
import zlib

import numpy as np
import pytest

from qcompile.compiler.records import FileHeader
from qcompile.compiler.targets import TARGETS
from qcompile.sim.card import files, image
from qcompile.sim.card.known_answer import with_known_answer
from tests.firmware.cards import Card, Model, boot, classifier, compiled, second
from tests.firmware.host_build import TARGET
from tests.graphs import random_graph

FIRST_RUN = 2  # of the overlay, after the self-test


def edit_header(path, **fields):
    file = bytearray(path.read_bytes())
    header = FileHeader.from_buffer(file)
    for name, value in fields.items():
        setattr(header, name, value)
    header.crc = zlib.crc32(file[8:])
    path.write_bytes(file)


def checked(model):
    return Model(with_known_answer(model.program), model.inputs)


def test_two_models_run_in_one_boot_and_the_card_keeps_the_console(tmp_path):
    models = classifier(), classifier("batched", 2, frames=7, batch=3)
    booted = Card(tmp_path, *models).boot()
    booted.assert_exact(*models)
    assert booted.console.endswith("finished: 0 errors\n")
    saved = image.read_file(booted.image, "RES0001.TXT").decode().splitlines()
    assert saved == booted.console.splitlines()[:-2]
    for layer in models[0].program.layers:
        assert re.search(rf"ms +[\d.]+%  {layer}\n", booted.console)


def test_the_top_five_have_their_names_and_probabilities(tmp_path):
    model = classifier(frames=1).but(classes=tuple(f"猫 %s \x1b[2J{index}" for index in range(10)))
    (scores,) = (values.ravel().astype(np.float64) for values in model.expected.values())
    shares = np.exp(scores - scores.max()) / np.exp(scores - scores.max()).sum()
    lines = [f"{shares[i]:8.1%}  猫 %s ?[2J{i}\n" for i in np.argsort(-scores, kind="stable")[:5]]
    assert "".join(lines) in Card(tmp_path, model).boot().console


@pytest.mark.parametrize("device", ["overlay", "arm"])
def test_random_graphs_are_exact_and_pass_check_mode(tmp_path, device):
    seeds = range(16) if device == "arm" else range(16, 32)
    models = [
        checked(compiled(random_graph(seed, video=True), f"graph{seed}", batch=1 + seed % 2))
        for seed in seeds
    ]
    booted = Card(tmp_path, *models, device=device, check="yes").boot(ddr_megabytes=32)
    assert booted.errors == []
    assert booted.console.count("layers match the host's checksums") == len(models)
    booted.assert_exact(*models)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"target": 0x7045}, "target zynq7045, and the overlay is zynq7020"),
        ({"format_version": 9}, "format version 9, and this firmware reads format version 1"),
        ({"isa_version": 99}, r"ISA version 99, and this firmware runs ISA version \d"),
        ({"geometry": 5}, f"geometry 0x5, and the overlay {TARGET.geometry:#x}"),
    ],
)
def test_a_foreign_model_is_refused_with_the_field_and_both_values(tmp_path, fields, message):
    card = Card(tmp_path, classifier(), second())
    edit_header(card.folder / "first.qcp", **fields)
    booted = card.boot()
    booted.assert_one_error(f"first.qcp: .*{message}")
    booted.assert_exact(second())


@pytest.mark.parametrize("damage", ["flip", "cut"])
@pytest.mark.parametrize("suffix", [".qcp", ".qcw"])
def test_a_damaged_model_is_refused_before_the_overlay_starts(tmp_path, suffix, damage):
    card = Card(tmp_path, *(classifier(frames=1).but(name=f"m{number:02}") for number in range(30)))
    for number, path in enumerate(sorted(card.folder.glob("*" + suffix))):
        file = bytearray(path.read_bytes())
        position = 4 * number if number < 12 else (len(file) - 1) * (number - 11) // 18
        file[position] ^= 1 << number % 8
        path.write_bytes(file if damage == "flip" else file[:position])
    booted = card.boot(hung_run=FIRST_RUN)
    assert len(booted.errors) == 30 and all("is damaged" in error for error in booted.errors)


def test_a_damaged_input_is_named_and_the_others_run(tmp_path):
    model = classifier(frames=4)
    card = Card(tmp_path, model)
    flipped, cut = card.folder / "first/00001.qci", card.folder / "first/00002.qci"
    flipped.write_bytes(
        flipped.read_bytes()[:600] + bytes([flipped.read_bytes()[600] ^ 4]) + flipped.read_bytes()[601:]
    )
    cut.write_bytes(cut.read_bytes()[:-1])
    booted = card.boot()
    assert [error.split(": ")[:2] for error in booted.errors] == [
        [path.name, "the file is damaged"] for path in (flipped, cut)
    ]
    booted.assert_exact(Model(model.program, {name: rows[[0, 3]] for name, rows in model.inputs.items()}))


def test_weights_must_be_there_and_from_the_same_compile(tmp_path):
    card = Card(tmp_path, classifier(), second())
    (card.folder / "second.qcw").rename(card.folder / "first.qcw")
    first, other = card.boot().errors
    assert "from another compile" in first and "second.qcw, are not on the card" in other


def test_a_model_too_large_for_the_ddr_is_passed_over(tmp_path):
    booted = Card(tmp_path, classifier().but(scratch_bytes=1 << 30), second()).boot()
    booted.assert_one_error("first: it needs 1073.* MB of DDR")
    booted.assert_exact(second())


@pytest.mark.parametrize(
    ("fault", "message"),
    [("bus_error_run", "a bus error at instruction 0x"), ("hung_run", "timeout: the overlay did not finish")],
)
def test_a_fault_is_named_and_the_next_model_runs(tmp_path, fault, message):
    booted = Card(tmp_path, classifier(), second(), profile="no").boot(**{fault: FIRST_RUN + 1})
    booted.assert_one_error(f"first: .*{message}")
    booted.assert_exact(second())


def test_check_mode_names_the_first_layer_that_differs(tmp_path):
    model = checked(classifier())
    booted = Card(tmp_path, model, check="yes").boot(wrong_run=FIRST_RUN, wrong_layer=1)
    booted.assert_one_error(f"layer 1, {model.program.layers[1]}, is the first that differs")


@pytest.mark.parametrize(
    ("board", "message"),
    [
        ({"wrong_run": 1}, "self-test: the bitstream, its clock or the DDR is bad, not your models"),
        ({"bitstream": 0}, "no bitstream is loaded"),
        ({"overlay_id": 0}, "not a qcompile overlay"),
        ({"isa_version": 99}, "the bitstream has ISA version 99"),
        ({"target": 0x7010}, "target zynq7010, and this firmware is for zynq7020"),
        ({"geometry": TARGETS["zynq7045"].geometry}, "this firmware does not suit the bitstream"),
        ({"clock_mhz": 300}, r"clock is (299|300)\.\d MHz, and it was designed for 150"),
        ({"clock_mhz": 0}, "clock is 0.0 MHz"),
    ],
)
def test_a_bad_board_is_told_from_a_bad_model(tmp_path, board, message):
    booted = Card(tmp_path, classifier()).boot(**board)
    booted.assert_one_error(message)
    assert "loaded first" not in booted.console


def test_a_slower_clock_is_measured_and_a_missing_interrupt_is_survived(tmp_path):
    booted = Card(tmp_path, classifier()).boot(clock_mhz=120, interrupts=0, segment_us=2000)
    assert "at 120.0 MHz, designed for 150" in booted.console and "#0 input: 2.000 ms" in booted.console
    booted.assert_one_error("no interrupt came")
    booted.assert_exact(classifier())


def test_the_arm_alone_needs_no_bitstream_and_runs_any_target(tmp_path):
    models = [classifier(name, target=target) for name, target in TARGETS.items()]
    booted = Card(tmp_path, *models, device="arm").boot(bitstream=0, ddr_megabytes=24)
    assert booted.errors == [] and "overlay:" not in booted.console
    booted.assert_exact(*models)


def test_loading_running_and_reporting_overlap(tmp_path):
    """A frame takes 10 ms on the overlay, 4.9 ms to read and 4.2 ms to report."""
    model = classifier(frames=20, side=128)
    booted = Card(tmp_path, model).boot(segment_us=10_000, line_us=700)
    assert 0.2 < float(re.search(r"20 frames in ([\d.]+) s", booted.console)[1]) < 0.22
    booted.assert_exact(model)


@pytest.mark.parametrize(
    "text",
    [b"profile = no\n", b"\xef\xbb\xbf# mine\r\n\r\n  Profile:\tNO  # why\r\n", b"check=no\nprofile no"],
)
def test_settings_as_editors_save_them(tmp_path, text):
    card = Card(tmp_path, classifier())
    (card.folder / "qcompile.txt").write_bytes(text)
    booted = card.boot()
    assert booted.errors == [] and "ms on the overlay" not in booted.console


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\nprofil = no", "line 2: there is no setting called profil"),
        (b"device = gpu", "device must be overlay, arm or both"),
        (b"frame_rate = 99999999999", "frame_rate must be a whole number"),
        ("check = yes".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    card = Card(tmp_path, classifier())
    (card.folder / "qcompile.txt").write_bytes(text)
    card.boot().assert_one_error(message)


def test_each_boot_has_its_own_results(tmp_path):
    card = Card(tmp_path, classifier()).write()
    boot(card)
    assert "saved RES0002.TXT and .BIN" in boot(card).console
    assert image.read_file(card, "RES0001.BIN") == image.read_file(card, "RES0002.BIN")


def test_saved_outputs_that_are_cut_short_keep_their_whole_frames(tmp_path):
    model = classifier()
    results = image.read_file(Card(tmp_path, model).boot().image, "RES0001.BIN")
    for lost_bytes in (1, 45):
        numbers, outputs = files.read_outputs(results[:-lost_bytes], model.program)
        assert numbers == [0, 1]
        assert all(np.array_equal(outputs[name], values[:2]) for name, values in model.expected.items())
