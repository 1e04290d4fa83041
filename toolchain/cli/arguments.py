"""The grammar of the command line. It imports nothing slow."""

import argparse
import difflib
import math
import re
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NoReturn

from qcompile.compiler.targets import BOARDS, TARGETS

_DATA = "image files or a folder, a video, or .npy/.npz arrays"

_LIST_FLAGS = ("--mean", "--std", "--input-shape", "--anchors", "--video-crop")

_OVERVIEW = """\
Quantize a trained CNN to INT8 and compile it for the FPGA overlay of a Zynq.

  qcompile resnet18.pt --target zynq7045 -o out/resnet18
  qcompile run out/resnet18 cat.jpg
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str, epilog: str | None = None) -> None:
        super().__init__(
            prog=f"qcompile {command}".strip(),
            usage=f"%(prog)s {usage}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[\w-]+)", message)
        if unknown and (close := difflib.get_close_matches(unknown[1], self._option_string_actions, 1)):
            message += f" (did you mean {close[0]}?)"
        self.exit(2, f"error: {message}\nusage: {(self.usage or '') % vars(self)}\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"qcompile {metadata.version('qcompile-fpga')}")
        parser.exit()


def _numbers(kind: type, counts: Sequence[int] = (), least: float = -math.inf) -> Callable[[str], tuple]:
    """Reads `1,3,224,224`, and also `1x3x224x224` or `[0.485, 0.456, 0.406]` pasted from a script."""

    def read(text: str) -> tuple:
        try:
            values = tuple(map(kind, re.split(r"\s*[,xX\u00d7]\s*|\s+", text.strip("()[], "))))
        except ValueError:
            values = ()
        if values and len(values) in (counts or [len(values)]) and all(least <= v < math.inf for v in values):
            return values
        amount = " or ".join(map(str, counts)) or "a list of"
        noun = ("whole number" if kind is int else "number") + "s" * (amount != "1")
        bound = f" of at least {least:g}" if math.isfinite(least) else ""
        raise argparse.ArgumentTypeError(f"expected {amount} {noun}{bound}, not {text!r}")

    return read


def _number(kind: type, least: float) -> Callable[[str], Any]:
    return lambda text: _numbers(kind, [1], least)(text)[0]


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def _path_or_none(text: str) -> Path | Literal[False]:
    return False if text == "none" else _path(text)


def _pin(text: str) -> tuple[str, str]:
    layer, _, precision = text.rpartition("=")
    if not layer or precision not in ("int8", "int16"):
        raise argparse.ArgumentTypeError(f"expected LAYER=int8 or LAYER=int16, not {text!r}")
    return layer, precision


def _add_target(parser: Any, default: str | None = None) -> None:
    choices = ", ".join(TARGETS) + (f" (default: {default})" if default else "")
    parser.add_argument("--target", type=str.lower, default=default, metavar="T", help=choices)


def _add_board(parser: Any) -> None:
    parser.add_argument("--board", type=str.lower, metavar="NAME", help=", ".join(BOARDS))


def _add_json(parser: _Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_model_options(parser: _Parser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--arch", metavar="NAME", help="for a state_dict: a torchvision or timm name, or file.py:factory")
    add(
        "--input-shape",
        type=_numbers(int, least=1),
        action="append",
        default=[],
        metavar="1,3,H,W",
        help="once for each input, where the file does not say",
    )
    add("--outputs", type=lambda text: text.split(","), default=[], metavar="A,B", help="end at these layers")
    add("--raw-input", action="store_true", help="the input is a float array, not an image")
    add("--trust-pickle", action="store_true", help="let a torch.save(model) file run its own code")

    add = parser.add_argument_group("preprocessing, which is compiled into the model").add_argument
    add("--mean", type=_numbers(float), metavar="R,G,B", help="subtracted from pixel / 255")
    add("--std", type=_numbers(float), metavar="R,G,B", help="what the result is divided by")
    add("--bgr", action="store_true", help="the model takes blue first")
    add("--fit", choices=("crop", "stretch", "letterbox"), help="how a picture gets the model's size")
    add("--resize", type=_number(int, 1), metavar="N", help="the shorter side before the centre crop")


def _add_scoring_options(group: Any) -> None:
    group.add_argument(
        "--labels",
        type=_path_or_none,
        metavar="PATH",
        help="a label list, COCO JSON, a YOLO folder, or none",
    )
    group.add_argument("--limit", type=_number(int, 1), metavar="N", help="score N samples, evenly spread")


def _main_job() -> _Parser:
    commands = "\n".join(f"  {name:<9}{summary}" for name, (summary, _, _, _) in _COMMANDS.items())
    epilog = f"other commands (each has its own --help):\n{commands}"
    parser = _Parser("", "MODEL --target T [-o DIR] [options]", _OVERVIEW, epilog)
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        nargs="?",
        help="a PyTorch, safetensors or ONNX file, or a hub name such as timm/NAME",
    )
    add("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_target(parser)
    _add_board(parser)
    add("-o", "--output", type=_path, metavar="DIR", help="default: out/MODEL-TARGET")
    add(
        "--batch",
        type=_number(int, 1),
        default=1,
        metavar="N",
        help="frames per pass of the weights, up to 4",
    )

    group = parser.add_argument_group(f"data: {_DATA}")
    add = group.add_argument
    add("--calib", type=_path, nargs="+", metavar="DATA", help="to calibrate on (default: built-in photos)")
    add("--eval", type=_path, nargs="+", metavar="DATA", help="to score on, with labels if it has any")
    _add_scoring_options(group)
    add("--classes", type=_path_or_none, metavar="FILE", help="class names in order; none for an embedder")
    _add_model_options(parser)

    add = parser.add_argument_group("precision").add_argument
    add(
        "--precision",
        type=str.lower,
        choices=("int8", "int16", "mixed"),
        default="int8",
        help="default: int8",
    )
    add(
        "--budget",
        type=_number(float, 0),
        metavar="ERROR",
        help="with mixed: the KL, or relative error, allowed",
    )
    add(
        "--pin",
        type=_pin,
        action="append",
        default=[],
        metavar="LAYER=int16",
        help="fix a layer; * matches many",
    )

    add = parser.add_argument_group("detectors").add_argument
    add("--detect", metavar="HEAD", help="yolov3, yolov5, yolov8, fastestdet, ssd, boxes or none")
    add("--anchors", metavar="W,H,...", help="for yolov3 or ssd: the numbers, or a .npy file of them")
    add(
        "--score-threshold",
        type=_number(float, 0),
        metavar="P",
        help="the least score of a box (default: 0.4)",
    )
    add(
        "--iou-threshold",
        type=_number(float, 0),
        metavar="P",
        help="of non-maximum suppression (default: 0.45)",
    )

    add = parser.add_argument_group(
        "video input: the overlay converts and resizes YUV420 frames"
    ).add_argument
    add("--video", type=_numbers(int, [2], 2), metavar="WxH", help="the frame size, such as 1920x1080")
    add("--video-format", type=str.lower, choices=("nv12", "i420"), help="default: nv12")
    add("--video-stride", type=_number(int, 1), metavar="BYTES", help="from row to row (default: the width)")
    add("--video-matrix", type=str.lower, choices=("bt601", "bt709"), help="default: bt709 from 720 rows up")
    add("--video-range", choices=("limited", "full"), help="default: limited")
    add("--video-crop", type=_numbers(int, [4], 0), metavar="X,Y,W,H", help="the part of the frame to use")
    parser.set_defaults(handler="compile:main")
    return parser


def _run(parser: _Parser) -> None:
    add = parser.add_argument
    add("folder", type=_path, metavar="DIR", help="a compiled model")
    add("inputs", type=_path, nargs="+", metavar="INPUT", help=_DATA)
    add(
        "--on",
        type=str.lower,
        choices=("reference", "emulator", "rtl", "qemu"),
        default="reference",
        help="default: reference",
    )
    add("--save", type=_path, metavar="OUT.npz", help="write the outputs, one row for each input")
    add(
        "--draw",
        type=_path,
        metavar="PATH",
        help="write the inputs with the answers on: a folder, image or video",
    )
    add("--limit", type=_number(int, 1), metavar="N", help="run only the first N inputs")
    _add_json(parser)
    add = parser.add_argument_group("with --on rtl").add_argument
    add("--profile", action="store_true", help="show each layer's cycles and stalls")
    add("--waveform", type=_path, metavar="OUT.vcd", help="record the first cycles")
    add("--waveform-cycles", type=_number(int, 1), metavar="N", help="how many to record (default: 20000)")
    add("--timeline", type=_path, metavar="OUT.json", help="record when each unit is busy, for Perfetto")
    add = parser.add_argument_group("with --on qemu").add_argument
    add("--overlay", choices=("emulator", "rtl"), help="what is behind the registers (default: emulator)")
    add("--uart", action="store_true", help="show what the firmware printed")


def _eval(parser: _Parser) -> None:
    parser.add_argument("folder", type=_path, metavar="DIR", help="a compiled model")
    parser.add_argument("data", type=_path, nargs="+", metavar="DATA", help=_DATA)
    _add_scoring_options(parser)
    parser.add_argument("--resize", type=_number(int, 1), metavar="N", help="in place of the model's own")
    _add_json(parser)


def _inspect(parser: _Parser) -> None:
    parser.add_argument("model", metavar="MODEL|DIR", help="a model file, or a compiled model")
    _add_target(parser, "zynq7045")
    parser.add_argument(
        "--disassemble", action="store_true", help="for DIR: list every instruction, not the first few"
    )
    _add_model_options(parser)


def _sd(parser: _Parser) -> None:
    add = parser.add_argument
    add("folders", type=_path, nargs="+", metavar="DIR", help="compiled models, all for one target")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--to", type=_path, metavar="FOLDER", help="a mounted card, or any folder")
    where.add_argument("--image", type=_path, metavar="CARD.img", help="a card image to make")
    add("--input", type=_path, nargs="+", action="extend", default=[], metavar="DATA", help=_DATA)
    _add_board(parser)
    add("--frame-rate", type=_number(float, 0), default=0, metavar="FPS", help="play video at this rate")
    add("--switch-frames", type=_number(int, 0), default=0, metavar="N", help="models take turns on a video")
    add(
        "--boot", choices=("emulator", "rtl"), nargs="?", const="emulator", help="then boot the image in QEMU"
    )
    add("--check", action="store_true", help="compare each layer with the host's checksum")
    add("--arm-only", action="store_true", help="run on the ARM alone, with no bitstream")
    add("--compare-arm", action="store_true", help="run on both, and print the overlay's speed-up")
    add = parser.add_argument_group(
        "to make BOOT.BIN, from the folder that 'qcompile overlay' wrote"
    ).add_argument
    add("--fsbl", type=_path, metavar="ELF", help="the first-stage boot loader")
    add("--bitstream", type=_path, metavar="BIT", help="the overlay")
    add("--pmufw", type=_path, metavar="ELF", help="the ZCU102's PMU firmware")


def _overlay(parser: _Parser) -> None:
    _add_target(parser)
    _add_board(parser)
    parser.add_argument(
        "-o", "--output", type=_path, required=True, metavar="DIR", help="the folder to write"
    )


def _synth(parser: _Parser) -> None:
    _add_target(parser)
    _add_json(parser)


# Each command's summary, usage, arguments and handler.
_COMMANDS: dict[str, tuple[str, str, Callable[[_Parser], None], str]] = {
    "run": (
        "run a compiled model, on this computer or a simulated chip",
        "DIR INPUT... [options]",
        _run,
        "run:main",
    ),
    "eval": ("score a compiled model against FP32 on more data", "DIR DATA [options]", _eval, "scores:main"),
    "inspect": (
        "show where each layer runs; a compiled model's memory and code",
        "MODEL|DIR [options]",
        _inspect,
        "inspect:main",
    ),
    "sd": (
        "fill an SD card with firmware, models and inputs",
        "DIR... (--to FOLDER | --image CARD.img) [options]",
        _sd,
        "board:sd",
    ),
    "overlay": (
        "write the Verilog, constraints and Vivado script",
        "--target T -o DIR [options]",
        _overlay,
        "board:overlay",
    ),
    "synth": (
        "measure the overlay's resources and logic depth in Yosys",
        "--target T [--json]",
        _synth,
        "board:synth",
    ),
    "targets": ("list the chips and boards", "[--json]", _add_json, "board:targets"),
}


def _with_lists_joined(argv: Sequence[str]) -> list[str]:
    """`--mean 0.5 0.5 0.5`, as other tools take it, becomes `--mean=0.5,0.5,0.5`."""
    words: list[str] = []
    for word in argv:
        if words and words[-1].partition("=")[0] in _LIST_FLAGS and re.fullmatch(r"[-\d.,]*\d,?", word):
            words[-1] = words[-1].rstrip(",") + ("," if "=" in words[-1] else "=") + word
        else:
            words.append(word)
    return words


def _model_after_data(parser: _Parser, arguments: argparse.Namespace, argv: Sequence[str]) -> str:
    """In `--calib photos model.pt`, the list of paths has taken the model too."""
    for paths in (arguments.calib, arguments.eval):
        if paths and len(paths) > 1 and paths[-1] == _path(argv[-1]):
            paths.pop()
            return argv[-1]
    parser.error("the MODEL is missing: give it first")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    argv = _with_lists_joined(argv)
    if argv and argv[0] in _COMMANDS:
        summary, usage, add_arguments, handler = _COMMANDS[argv[0]]
        parser = _Parser(argv[0], usage, summary[0].upper() + summary[1:] + ".")
        add_arguments(parser)
        parser.set_defaults(handler=handler)
        arguments = parser.parse_intermixed_args(argv[1:])
    else:
        parser = _main_job()
        is_word = bool(argv) and argv[0].isalpha() and not Path(argv[0]).exists()
        if is_word and (close := difflib.get_close_matches(argv[0], _COMMANDS, 1, 0.65)):
            parser.error(f"{argv[0]!r} is not a file or a command (did you mean {close[0]}?)")
        if is_word and argv[0] == "compile":
            parser.error("compiling needs no command word: leave out 'compile'")
        arguments = parser.parse_args(["--help"] if list(argv) in ([], ["help"]) else argv)
        arguments.model = arguments.model or _model_after_data(parser, arguments, argv)
    if "target" in arguments and arguments.target is None:
        if getattr(arguments, "board", None) not in BOARDS:
            parser.error(f"--target is required: one of {', '.join(TARGETS)}")
        arguments.target = BOARDS[arguments.board].target
    return arguments
