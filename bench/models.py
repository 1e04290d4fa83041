"""Compiles other people's models unedited, scores them, and checks the Verilog against the reference.

    python -m bench.models DATA [NAME...] [--on emulator] [--keep FOLDER]

DATA holds `models/` and the data sets, laid out as the paths below say. Prints the table of docs/data.md,
and exits with status 1 if a model loses more than it may or the outputs differ.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import qcompile
from qcompile.quantizer.data import open_dataset

TITLES = ("Model", "Target", "Samples", "FP32", "Change", "SQNR, dB", "RTL, ms", "On the ARM", "Byte-equal")
FRAMES_ON_THE_CHIP = 1
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
UNIT = {"mean": 0, "std": 1}
MNIST = ("mnist/train-images-idx3-ubyte.gz", "mnist/t10k-images-idx3-ubyte.gz")
CIFAR = ("cifar10/train2000.npz", "cifar10/test.npz")
COCO = ("coco/calib", "coco/val")
KEYWORDS = "kws/kws01.npz"
KEYWORDS_FOR_CALIBRATION = 5  # one in this many; the rest are the test set


@dataclass(frozen=True)
class Model:
    file: str
    target: str
    data: tuple[str, str]  # to calibrate on, and to score on
    options: dict[str, Any]
    allowed_points: float | None = None


FASTESTDET = "fastestdet/FastestDet.onnx"
RESNET20 = {"arch": f"{Path(__file__).with_name('networks.py')}:ResNet20", "input_shape": (1, 3, 32, 32)}
MODELS = {
    "mnist": Model("mnist/mnist-8.onnx", "zynq7010", MNIST, UNIT, 0.1),
    "resnet20": Model("resnet20/resnet20-12fca82f.th", "zynq7020", CIFAR, IMAGENET | RESNET20, 0.2),
    "tiny-ic": Model("mlperf_tiny/model_ic.onnx", "zynq7010", CIFAR, IMAGENET, 0.5),
    "tiny-kws": Model("mlperf_tiny/model_kws.onnx", "zynq7010", (KEYWORDS, KEYWORDS), {}, 0.5),
    "fastestdet": Model(FASTESTDET, "zynq7020", COCO, UNIT | {"bgr": True}, 1.0),
    "fastestdet-1080p": Model(
        FASTESTDET, "zynq7045", COCO, UNIT | {"bgr": True, "video": qcompile.VideoInput(1920, 1080)}, 1.0
    ),
    "ultraface": Model(
        "ultraface/version-RFB-320.onnx", "zynq7020", COCO, {"mean": 127 / 255, "std": 128 / 255}
    ),
    "espcn": Model("espcn/super_resolution.onnx", "zynq7020", COCO, UNIT),
}


def sources(model: Model, data: Path) -> tuple[Any, Any]:
    if model.data[0] != KEYWORDS:
        return data / model.data[0], data / model.data[1]
    stored = np.load(data / KEYWORDS)
    features = (stored["features"].astype(np.float32) - 83) * np.float32(0.5847)
    chosen = np.arange(len(features)) % KEYWORDS_FOR_CALIBRATION == 0
    return features[chosen], {"features": features[~chosen], "labels": stored["labels"][~chosen]}


def measure(name: str, data: Path, folder: Path, executor: Any) -> bool:
    model = MODELS[name]
    calib, test = sources(model, data)
    labels = False if model.allowed_points is None else None  # COCO's boxes are not a face detector's
    compiled = qcompile.compile(
        data / "models" / model.file,
        model.target,
        folder / name,
        calib=calib,
        eval=test,
        labels=labels,
        **model.options,
    )
    scores = compiled.report.evaluation
    run = compiled.run(
        open_dataset(test, compiled.program.inputs, labels=False, limit=FRAMES_ON_THE_CHIP), executor
    )

    change = scores.top1 or scores.map50
    within = change is None or model.allowed_points is None or change.points >= -model.allowed_points - 1e-9
    if change:
        title = "top-1" if scores.top1 else "mAP50"
        accuracy = f"{title} {change.fp32:.2%} | {change.points:+.2f}{'' if within else ' (MISSED)'}"
    else:
        accuracy = "no labels | "
    cells = (
        name,
        model.target,
        f"{scores.samples:,}",
        accuracy,
        f"{min(output.sqnr_db for output in scores.outputs):.1f}",
        f"{run.timing.latency_ms:.3g}" if run.timing else "",
        ", ".join(compiled.arm_operators),
        "yes" if run.matches_reference else "NO",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return within and bool(run.matches_reference)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--on", choices=("rtl", "emulator", "qemu"), default="rtl")
    parser.add_argument("--keep", type=Path, help="a folder for the compiled models and their reports")
    arguments = parser.parse_args()
    print(f"| {' | '.join(TITLES)} |\n{'|---' * len(TITLES)}|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        passed = [measure(name, arguments.data, folder, arguments.on) for name in arguments.names or MODELS]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
