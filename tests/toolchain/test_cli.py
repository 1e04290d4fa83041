import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from qcompile.cli import arguments
from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.quantizer import metrics
from tests.samples import snapshot


def test_help_imports_nothing_slow():
    code = (
        "import sys, qcompile.cli; sys.exit(any(name in sys.modules for name in ('numpy', 'torch', 'rich')))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_slip_is_refused_before_torch_loads(project, tmp_path):
    code = "import sys, qcompile.cli as c; print(c.main(sys.argv[1:]), 'torch' in sys.modules)"
    for words in ([tmp_path / "gone.pt"], [project.root / "net.pt", "--calib", tmp_path]):
        command = [sys.executable, "-c", code, *words, "--target", "zynq7010", "-o", tmp_path / "out"]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "2 False\n"


@pytest.mark.parametrize(
    "line",
    [
        "m.pt --target zynq7010 --mean=-0.5,0.4,0.3 --input-shape 1,3,8,8 --calib a",
        "m.pt --target ZYNQ7010 --mean -0.5 0.4 0.3 --input-shape 1 3 8 8 --calib a --precision INT8",
        "--target zynq7010 --mean -0.5, 0.4, 0.3 --input-shape 1x3x8x8 --calib a m.pt",
    ],
)
def test_a_command_as_people_type_it(line):
    parsed = arguments.parse(line.split())
    assert (parsed.model, parsed.target, parsed.calib) == ("m.pt", "zynq7010", [Path("a")])
    assert (parsed.mean, parsed.input_shape, parsed.precision) == ((-0.5, 0.4, 0.3), [(1, 3, 8, 8)], "int8")


def test_the_manual_has_every_flag(cli):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    for command in ([], *([name] for name in arguments._COMMANDS)):
        flags = set(re.findall(r"--[a-z-]+", cli(*command, "--help").out))
        assert "--help" in flags
        assert {flag for flag in flags if not re.search(f"{flag}(?![a-z-])", manual)} == set()


def test_the_main_job_prints_its_findings_and_a_command_that_works(cli, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(*project.command, "--eval", project.val)
    assert result.status == 0
    assert "Calibrating" in result.err
    for expected in (
        "mean 0.485, 0.456, 0.406",
        "Top-1        FP32 90.00%",
        "Top-5",
        "KL",
        "Worst layers",
        "fps",
    ):
        assert expected in result.out
    written = {path.name for path in (tmp_path / "out" / "net-zynq7010").iterdir()}
    assert {"sdcard", "report.html", "report.json", "model.qdq.onnx"} <= written
    following = cli(*shlex.split(result.out.split("Next")[1])[1:])
    assert following.status == 0 and "match the integer reference" in following.out


def test_the_same_inputs_give_the_same_folder(cli, project, compiled, tmp_path):
    cli(*project.command, "--eval", project.val, "--classes", project.root / "classes.txt", "-o", tmp_path)
    assert snapshot(tmp_path) == snapshot(compiled)


@pytest.mark.parametrize("executor", ["reference", "emulator", "rtl", "qemu"])
def test_every_executor_gives_what_onnxruntime_gives(cli, project, compiled, tmp_path, executor):
    result = cli("run", compiled, project.val, "--limit", 2, "--on", executor, "--save", tmp_path / "y.npz")
    assert result.status == 0
    assert f"<b>[red]kind {project.logits[0].argmax()}" in result.out.splitlines()[1]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(compiled / "model.qdq.onnx", options)
    expected = [session.run(None, {"input": frame[None]})[0][0] for frame in project.floats[64:66]]
    assert np.array_equal(np.load(tmp_path / "y.npz")["output"], expected)


def test_the_rtl_is_timed_profiled_and_recorded(cli, project, compiled, tmp_path):
    command = ("run", compiled, project.val / "00.png", "--on", "rtl")
    timing = json.loads(cli(*command, "--json", "--timeline", tmp_path / "t.json").out)
    assert timing["fps"] == pytest.approx(timing["clock_mhz"] * 1e6 / timing["cycles_per_frame"])
    assert timing["latency_ms"] == pytest.approx(1000 / timing["fps"])
    assert timing["ddr_bytes_per_frame"] > 32 * 32 * 3
    assert json.loads((tmp_path / "t.json").read_text())
    text = cli(*command, "--profile").out
    assert "in simulation" in text
    assert all(f"{layer['cycles']:,.0f}" in text for layer in timing["profile"])


def test_eval_and_the_report_score_the_saved_outputs(cli, project, compiled, tmp_path):
    cli("run", compiled, project.val, "--save", tmp_path / "y.npz")
    logits = np.load(tmp_path / "y.npz")["output"]
    reported = json.loads((compiled / "report.json").read_text())["evaluation"]
    for scores in (reported, json.loads(cli("eval", compiled, project.val, "--json").out)):
        assert scores["held_out"] and scores["samples"] == 40
        assert scores["top1"]["fp32"] == 0.9
        assert scores["top1"]["quantized"] == np.mean(logits.argmax(axis=1) == project.labels)
        assert scores["kl"] == pytest.approx(metrics.kl_divergence(project.logits, logits).mean(), rel=0.01)


def test_calibration_samples_are_never_a_test_set(cli, project, compiled, tmp_path):
    assert "which are not a test" in cli("eval", compiled, project.root / "calib.npy").out
    np.save(tmp_path / "mixed.npy", project.floats[60:70])
    scores = json.loads(cli("eval", compiled, tmp_path / "mixed.npy", "--json").out)
    assert scores["held_out"] and scores["samples"] == 6
    assert "left out 4 samples" in scores["notes"][0]


def test_shifted_labels_are_called_out(cli, project, compiled, tmp_path):
    rows = [f"{index:02}.png {label + 1}\n" for index, label in enumerate(project.labels) if label < 7]
    (tmp_path / "list.txt").write_text("".join(rows))
    assert "look 1-based" in cli("eval", compiled, project.val, "--labels", tmp_path / "list.txt").err


def test_answers_are_drawn(cli, project, compiled, tmp_path):
    assert cli("run", compiled, project.val, "--limit", 3, "--draw", tmp_path / "seen").status == 0
    pictures = sorted((tmp_path / "seen").glob("*.jpg"))
    assert [path.name for path in pictures] == ["0-00.jpg", "1-01.jpg", "2-02.jpg"]
    assert min(Image.open(pictures[0]).getpixel((1, 1))) > 230  # the caption's white ground


def test_inspect(cli, project, compiled):
    source = cli("inspect", project.root / "net.pt", "--input-shape", "1x3x32x32").out
    assert re.search(r"Conv 3x3 stride 2x2 +8x16x16 +overlay +55,296", source)
    listing = cli("inspect", compiled, "--disassemble").out
    assert "WEIGHTS" in listing and "Conv" in listing


def test_targets_overlay_and_sd(cli, project, compiled, tmp_path):
    assert list(json.loads(cli("targets", "--json").out)) == list(TARGETS)
    assert "pynq-z2" in cli("targets").out
    assert "vivado" in cli("overlay", "--board", "pynq-z2", "-o", tmp_path / "kit").out
    assert "zynq7020" in (tmp_path / "kit" / "settings.tcl").read_text()
    card = cli("sd", compiled, "--to", tmp_path / "card", "--input", project.val / "00.png")
    assert card.status == 0 and "BOOT.BIN" in card.out
    assert next((tmp_path / "card").rglob("*.qcw")).read_bytes() == next(compiled.rglob("*.qcw")).read_bytes()


def test_a_card_image_boots(cli, project, compiled, tmp_path):
    result = cli("sd", compiled, "--image", tmp_path / "a.img", "--input", project.val / "00.png", "--boot")
    assert result.status == 0 and f"kind {project.logits[0].argmax()}" in result.out


@pytest.fixture
def earlier(compiled, tmp_path):
    """An earlier output, which has to be as it was when the test ends."""
    folder = shutil.copytree(compiled, tmp_path / "out")
    yield folder
    assert snapshot(folder) == snapshot(compiled)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "zynq9000"], "unknown target 'zynq9000'"),
        (["--board", "zc706"], "not a zynq7010 board"),
        (["--calib", "{empty}"], "holds no images"),
        (["--eval", "{empty}/gone"], "does not exist"),
        (["--batch", "9"], "not 9"),
        (["--mean", "red"], "expected a list of numbers"),
        (["--precison", "int16"], "did you mean --precision"),
        (["--pin", "nothing=int16"], "nothing"),
        (["--budget", "0.1"], "--precision mixed"),
        (["--labels", "x.csv"], "--eval"),
        (["--detect", "yolov8"], "a yolov8 head has"),
        (["--video-format", "i420"], "needs --video"),
        (["--video", "640x480"], "zynq7010"),
    ],
)
def test_a_mistake_in_the_main_job(cli, project, earlier, tmp_path, flags, message):
    (tmp_path / "empty").mkdir()
    result = cli(*project.command, "-o", earlier, *(flag.format(empty=tmp_path / "empty") for flag in flags))
    assert result.status == 2 and message in result.err


def test_a_missing_corrupt_or_unsupported_model_leaves_no_output(cli, project, tmp_path):
    import torch

    (tmp_path / "cut.pt").write_bytes((project.root / "net.pt").read_bytes()[:999])
    torch.save(
        torch.nn.Sequential(torch.nn.Unflatten(1, (1, 3)), torch.nn.Conv3d(1, 2, 1)), tmp_path / "3d.pt"
    )
    for name, message in (("gone.pt", "gone.pt"), ("cut.pt", "cut.pt"), ("3d.pt", "cannot be compiled")):
        result = cli(tmp_path / name, *project.command[1:], "-o", tmp_path / "new" / "out")
        assert result.status == 2 and message in result.err
        assert not (tmp_path / "new").exists()


def test_a_model_past_the_boards_ddr_is_refused_before_calibration(cli, project, earlier, monkeypatch):
    monkeypatch.setitem(BOARDS, "zybo", replace(BOARDS["zybo"], ddr_megabytes=64))
    result = cli(*project.command, "-o", earlier)
    assert result.status == 2 and "MB of DDR" in result.err and "Calibrating" not in result.err


def _exhaust_memory(*_):
    import torch

    torch.empty(1 << 60, dtype=torch.uint8)


def _fill_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("accident", "status", "message"),
    [
        (_fill_disk, 2, "No space left"),
        (_exhaust_memory, 2, "out of memory"),
        (lambda *_: signal.raise_signal(signal.SIGTERM), 130, "interrupted"),
    ],
)
def test_an_accident_while_writing(cli, project, earlier, monkeypatch, accident, status, message):
    monkeypatch.setattr("qcompile.quantizer.storage.save", accident)
    result = cli(*project.command, "-o", earlier)
    assert result.status == status and message in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tragets", "did you mean targets"),
        ("net.pt", "--target is required"),
        ("run {val} {val}", "holds no compiled model"),
        ("run {out} {val} --profile", "needs --on rtl"),
        ("run {out} {val}/00.png --draw {val}/00.png", "would write over the inputs"),
        ("run {out} {val} --draw {val}/00.png", "would write over the inputs"),
        ("run {out} {val} --draw {out}/one.png", "give --draw a folder"),
        ("run {out}/sdcard {val}", "--on emulator"),
        ("run {out} {val} --draw {out}", "holds a compiled model, which drawn pictures would replace"),
        ("overlay --target zynq7010 -o {out}", "holds a compiled model"),
        ("--target zynq7010 --calib {val}", "the MODEL is missing"),
        ("sd {out} --to {out}/card --boot", "--boot needs --image"),
        ("eval {out} {val} --resize 8", "less than the 32 pixels"),
    ],
)
def test_a_mistake_in_another_command(cli, project, earlier, words, message):
    result = cli(*(word.format(out=earlier, val=project.val) for word in words.split()))
    assert result.status == 2 and message in result.err
