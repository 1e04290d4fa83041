"""The main job on the command line."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcompile.cli import console
from qcompile.compiler.targets import find_board, find_target
from qcompile.quantizer.errors import UserError

if TYPE_CHECKING:
    from qcompile.report import Report
    from qcompile.video_input import VideoInput

_PASSED_AS_THEY_ARE = (
    *("board", "batch", "calib", "eval", "labels", "limit", "classes", "arch", "input_shape", "outputs"),
    *("raw_input", "trust_pickle", "mean", "std", "bgr", "fit", "resize", "precision", "budget"),
)


def main(arguments: Namespace) -> int:
    find_board(find_target(arguments.target), arguments.board)  # refuses a slip at once
    output = arguments.output or _default_output(arguments.model, arguments.target)
    with console.progress() as progress:
        progress("Loading the model", 0, 1)
        from qcompile.cli import scores
        from qcompile.compilation import compile
        from qcompile.task import DetectorHead

        head = DetectorHead(
            arguments.detect, _anchors(arguments.anchors), arguments.score_threshold, arguments.iou_threshold
        )
        report = compile(
            arguments.model,
            arguments.target,
            output,
            pin=dict(arguments.pin),
            detect=head,
            video=_video(arguments),
            progress=progress,
            **{name: getattr(arguments, name) for name in _PASSED_AS_THEY_ARE},
        ).report
    _show_settings(report)
    console.say()
    scores.show(report.evaluation)
    _show_costs(report)
    console.say()
    console.field("Wrote", f"{output}: sdcard/, report.html, report.json, model.qdq.onnx")
    for line in report.advice:
        console.field("Advice", line)
    console.next_command(
        console.command("qcompile", "run", output, *_an_input(arguments), "--on", "emulator")
    )
    return scores.conclude(report.evaluation)


def _default_output(model: str, target: str) -> Path:
    path = Path(model)
    return Path("out", f"{path.stem if path.exists() else path.name}-{target}")


def _anchors(text: str | None) -> Any:
    import numpy as np

    if text is None:
        return ()
    try:
        values = np.load(text) if text.endswith(".npy") else text.strip("[]() ").replace(",", " ").split()
        anchors = np.array(values, np.float64).ravel()
    except ValueError, EOFError:
        anchors = np.array([np.nan])
    if not np.isfinite(anchors).all():
        raise UserError(f"--anchors takes numbers such as 10,14,23,27, or a .npy file of them, not {text!r}")
    return anchors


def _video(arguments: Namespace) -> VideoInput | None:
    from qcompile.video_input import VideoInput

    if arguments.video is None:
        if flags := [name for name, value in vars(arguments).items() if name.startswith("video_") and value]:
            raise UserError(f"--{flags[0].replace('_', '-')} needs --video WIDTHxHEIGHT")
        return None
    width, height = arguments.video
    return VideoInput(
        width,
        height,
        layout=arguments.video_format or "nv12",
        stride_bytes=arguments.video_stride,
        matrix=arguments.video_matrix,
        full_range=arguments.video_range == "full",
        crop=arguments.video_crop,
    )


def _show_settings(report: Report) -> None:
    console.field(
        "Model", f"{report.model}, in {report.precision} for the {report.target} on the {report.board}"
    )
    for line in report.inputs:
        console.field("Input", line)
    if not report.built_in_calibration:  # a note says so
        console.field("Calibration", f"{report.calibration_samples:,} of your samples")
    for note in report.notes:
        console.field("Note", note)


def _show_costs(report: Report) -> None:
    from qcompile.report.wording import figure, size

    speed = report.speed
    if report.layers:
        worst = ", ".join(f"{layer.name} ({layer.alone_db:.1f} dB)" for layer in report.worst_layers())
        console.field("Worst layers", f"{worst}, by the signal to noise of each alone")
    cost = f"; {figure(report.unpromoted_fps)} fps before promotion" if report.unpromoted_fps else ""
    console.field(
        "Speed",
        f"about {figure(speed.fps)} fps, {figure(speed.latency_ms)} ms for a batch of {speed.batch}, "
        f"by the cycle model at {speed.clock_mhz} MHz{cost}",
    )
    if report.arm_steps:
        kinds = ", ".join(dict.fromkeys(step.kind for step in report.arm_steps))
        operations = sum(step.operations for step in report.arm_steps)
        console.field(
            "On the ARM", f"{kinds}: {operations:,} float operations a frame, not counted in the speed"
        )
    console.field(
        "Size", f"{size(report.sizes.card_bytes)}, from {size(report.sizes.fp32_weight_bytes)} in FP32"
    )


def _an_input(arguments: Namespace) -> list[object]:
    """Something that exists and that the model takes, so that the suggested command works as it is."""
    from qcompile import calib_data
    from qcompile.quantizer.data.images import SUFFIXES, find_images

    given = (arguments.eval or arguments.calib or [Path(calib_data.__file__).with_name("chelsea.jpg")])[0]
    image = given if given.suffix.lower() in SUFFIXES else next(iter(find_images(given)), None)
    return [image] if image else [given, "--limit", 1]
