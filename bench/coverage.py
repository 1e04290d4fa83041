"""Compiles one network of each family for two targets, and checks the emulator against the reference.

    python -m bench.coverage [NAME...] [--keep FOLDER]

Prints the table of docs/models.md. Exits with status 1 if any bytes differ, or a network is far from FP32.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from bench import networks
from qcompile.compiler.driver import compile_graph
from qcompile.compiler.program import Segment
from qcompile.compiler.targets import find_board, find_target
from qcompile.quantizer import host, storage
from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.graph import Host
from qcompile.quantizer.quantize import quantize
from qcompile.quantizer.reference import Reference
from qcompile.sim.runner import emulate

TARGETS = ("zynq7045", "zynq7020")
CALIBRATION_FRAMES = 16
LEAST_DB = 10  # seeded networks amplify rounding noise; a wrong layer gives about 0
NAMES = (
    *("squeezenet1_1", "shufflenet_v2_x0_5", "mobilenet_v3_small", "googlenet", "efficientnet_b0"),
    *("densenet121", "unet", "lraspp", "yolov3_tiny_decoded", "yolov8", "mobilenet_v2", "mnasnet0_5"),
    *("regnet_y_400mf", "resnet18", "inception_v3", "resnext50_32x4d", "alexnet", "wide_resnet50_2"),
    *("vgg11", "convnext_tiny", "vit_b_32"),
)


def _decibels(exact: dict[str, np.ndarray], rounded: dict[str, np.ndarray]) -> float:
    """The signal-to-noise ratio of the worst output."""
    return min(
        20 * np.log10(np.linalg.norm(x) / np.linalg.norm(x - rounded[name])) for name, x in exact.items()
    )


def measure(name: str, keep: Path | None) -> bool:
    imported = networks.load(name)
    (entry,) = imported.graph.inputs
    photos = networks.photos(entry.source_shape, CALIBRATION_FRAMES + 1)
    frame = {entry.name: photos[-1:]}
    quantized = quantize(imported.graph, open_dataset(photos[:-1], (entry,)))
    if keep:
        storage.save(quantized.graph, keep / f"{name}.safetensors")
    expected = Reference(quantized.graph).run(frame)

    equal = []
    for target in map(find_target, TARGETS):
        program = compile_graph(quantized.graph, target, find_board(target)).program
        outputs = emulate(program, frame).outputs
        equal.append(all(np.array_equal(outputs[output], values) for output, values in expected.items()))
    checks = [_decibels(imported.run_source(frame), expected) > LEAST_DB, *equal]
    cells = (
        name,
        "x".join(map(str, entry.source_shape[2:])),
        str(sum(isinstance(step, Segment) for step in program.steps)),
        f"{sum(host.operations(step) for step in program.steps if isinstance(step, Host)):,}",
        *("yes" if passed else "NO" for passed in checks),
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return all(checks)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="a network of bench/networks.py, or any of torchvision's")
    parser.add_argument("--keep", type=Path, help="a folder for the integer graphs")
    arguments = parser.parse_args()
    header = ["Network", "Input", "Overlay segments", "ARM operations", "Follows FP32"]
    header += [f"Byte-equal, {target}" for target in TARGETS]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    passed = [measure(name, arguments.keep) for name in arguments.names or NAMES]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
