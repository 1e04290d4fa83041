"""Times the commands, at a usual size and at ten times that, and tries the limits under a memory cap.

    python -m bench.commands [growth] [refusals] [times]

Prints the tables of docs/limits.md, in CPU seconds and peak memory. It needs GNU time.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from qcompile import calib_data

MEMORY_CAP_BYTES = 2 << 30
PHOTO = Path(calib_data.__file__).with_name("chelsea.jpg")
FLAGS = "--target zynq7020 --mean 0.5 --std 0.25"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    message: str

    def __str__(self) -> str:
        return f"{self.seconds:.{1 if self.seconds > 1 else 2}f} s, {self.megabytes:,.0f} MB"


def qcompile(line: str, status: int = 0, capped: bool = False) -> Cost:
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2) if capped else None
    # GNU time, since a child of this process would report at least its peak.
    command = ["/usr/bin/time", "-f", "%U %S %M", sys.executable, "-m", "qcompile", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    *lines, figures = result.stderr.splitlines()
    if result.returncode != status:
        sys.exit(f"qcompile {line} ended with status {result.returncode}:\n{result.stderr}")
    user, system, kilobytes = map(float, figures.split())
    return Cost(user + system, kilobytes / 1024, next((x for x in lines if x.startswith("error:")), ""))


def network(layers: int = 10, side: int = 64) -> str:
    """A classifier of residual 3x3 convolutions, 16 channels wide."""
    random, path = np.random.default_rng(0), f"net-{layers}-{side}.onnx"
    weights = {"first": random.normal(0, 0.2, (16, 3, 3, 3)), "last": random.normal(0, 0.3, (16, 10))}
    nodes = [helper.make_node("Conv", ["x", "first"], ["x0"], strides=[2, 2])]
    for n in range(layers):
        weights[f"w{n}"] = random.normal(0, 0.1 / layers, (16, 16, 3, 3))
        nodes += [
            helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"], pads=[1] * 4),
            helper.make_node("Add", [f"c{n}", f"x{n}"], [f"s{n}"]),
            helper.make_node("Relu", [f"s{n}"], [f"x{n + 1}"]),
        ]
    nodes += [
        helper.make_node("ReduceMean", [f"x{layers}"], ["mean"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "last"], ["y"]),
    ]
    ends = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", (1, 3, side, side)), ("y", (1, 10)))
    )
    constants = [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "net", next(ends), next(ends), constants)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def crops(count: int, seed: int) -> Iterator[Image.Image]:
    photo = Image.open(PHOTO)
    for left, top in np.random.default_rng(seed).integers(0, 160, (count, 2)).tolist():
        yield photo.crop((left, top, left + 160, top + 120))


def photos(count: int, seed: int = 0) -> str:
    """Ten class folders."""
    folder = Path(f"photos-{count}-{seed}")
    for index, crop in enumerate(() if folder.exists() else crops(count, seed)):
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        crop.save(folder / str(index % 10) / f"{index}.jpg")
    return str(folder)


def video(frames: int) -> str:
    with av.open(f"clip-{frames}.mp4", "w") as container:
        stream = container.add_stream("h264", 30)
        stream.codec_context.width, stream.codec_context.height = 160, 120
        for crop in crops(frames, 0):
            container.mux(stream.encode(av.VideoFrame.from_image(crop)))
        container.mux(stream.encode())
    return f"clip-{frames}.mp4"


def compiling(model: str, calibration_photos: int = 100, output: str = "other") -> str:
    return f"{model} {FLAGS} --calib {photos(calibration_photos)} -o {output}"


def growth() -> Iterator[Sequence[object]]:
    jobs: dict[str, tuple[int, Callable[[int], str]]] = {
        "Compile, by calibration images": (500, lambda n: compiling(network(), n)),
        "Compile, by layers": (50, lambda n: compiling(network(layers=n))),
        "Compile, by input pixels": (224**2, lambda n: compiling(network(side=round(n**0.5)), 32)),
        "`eval`, by images": (1000, lambda n: f"eval model {photos(n, 1)}"),
        "`run --draw --save`, by video frames": (
            300,
            lambda n: f"run model {video(n)} --draw a.mp4 --save a.npz",
        ),
    }
    yield "Job", "Usual size", "Cost", "At ten times the size"
    for title, (size, command) in jobs.items():
        yield title, f"{size:,}", qcompile(command(size)), qcompile(command(10 * size))


def refusals() -> Iterator[Sequence[object]]:
    for name, size_bytes in (("huge.onnx", 5 << 30), ("huge.csv", 1 << 30)):
        Path(name).write_bytes(b"\x08")
        os.truncate(name, size_bytes)
    Image.new("1", (20_000, 20_000)).save("huge.png")
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 100 << 30
    jobs = {
        "A 5 GiB model file": f"huge.onnx {FLAGS}",
        "60,000 operators": f"{network(layers=20_000)} {FLAGS}",
        "An input of 100,000 pixels a side": f"{network(side=100_000)} {FLAGS}",
        "Inputs larger than the board's DDR": f"{network(side=8000)} --board zybo --batch 4 --mean 0 --std 1",
        "Video frames of 100,000 pixels a side": f"{network()} {FLAGS} --video 100000x100000",
        "An image of 400 million pixels": "run model huge.png",
        "An `.npz` that unpacks to 100 GiB": "run model huge.npz",
        "A label list of 1 GiB": f"eval model {photos(100)} --labels huge.csv",
    }
    yield "Past a limit", "Refused in"
    for title, line in jobs.items():
        cost = qcompile(line, status=2, capped=True)
        if "out of memory" in cost.message:
            sys.exit(f"qcompile {line} ran out of memory before it met a limit")
        yield title, cost


def times() -> Iterator[Sequence[object]]:
    lines = (
        *("--help", "targets", "overlay --target zynq7020 -o kit", f"inspect {network()}", "inspect model"),
        *(f"run model photo.jpg --on {name}" for name in ("reference", "emulator", "rtl", "qemu")),
        "sd model --image card.img --input photo.jpg",
    )
    Path("photo.jpg").write_bytes(PHOTO.read_bytes())
    yield "Command", "Cost"
    for line in lines:
        qcompile(line)  # builds what is cached
        yield f"`qcompile {line}`", qcompile(line)


def main() -> None:
    tables = {table.__name__: table for table in (growth, refusals, times)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}")
    chosen = [tables[name] for name in parser.parse_args().tables or tables]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        qcompile(compiling(network(), output="model"))
        for table in chosen:
            for number, row in enumerate(table()):
                print(f"| {' | '.join(map(str, row))} |", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")
            print()


if __name__ == "__main__":
    main()
