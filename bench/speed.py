"""Prints the tables of docs/benchmarks.md: frame rates by the cycle model, or counted on the Verilog.

    python -m bench.speed [JOB...] [--rtl] [--layers] [--cache FOLDER] [--data FOLDER]

A JOB is a glob over the tables, such as 'zynq7045/resnet*', or any TARGET/NETWORK/BATCH, where the network is
one of torchvision's or of networks.py. Weights are seeded, which changes no cycle count. With --rtl every
output is also compared with the integer reference. Exits with status 1 if a job misses its goal or differs.
"""

import argparse
import re
import sys
import time
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from qcompile.compiler.driver import Compiled, compile_graph
from qcompile.compiler.program import Program
from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.quantizer import storage, video
from qcompile.quantizer.graph import Host, Video
from qcompile.quantizer.int_graph import IntGraph
from qcompile.quantizer.reference import Reference
from qcompile.sim import runner

FASTESTDET = "models/fastestdet/FastestDet.onnx"
CALIBRATION_PIXELS = 2 * 224 * 224
LEAST_ROOFLINE_SHARE = 0.5
LARGEST_MODEL_ERROR = 0.05


@dataclass(frozen=True)
class Job:
    board: str
    network: str
    batch: int = 1
    fps: float | None = None
    milliseconds: float | None = None
    published: str = ""  # measured by others, on boards unless it says otherwise
    size: tuple[int, int] | None = None
    from_video: bool = False

    @property
    def graph_name(self) -> str:
        return self.network + ("-{}x{}".format(*self.size) if self.size else "")

    @property
    def name(self) -> str:
        target = TARGETS[BOARDS[self.board].target]
        place = target.name if self.board == target.default_board else self.board
        return f"{place}/{'video-' * self.from_video}{self.graph_name}/{self.batch}"


JOBS = (
    Job("zc706", "vgg16", 4, fps=24, published="11.8 fps (Spagnolo et al. 2020)"),
    Job("zc706", "resnet50", 4, fps=90, published="17 fps (Snowflake)"),
    Job("zc706", "resnet50", milliseconds=15),
    Job("zc706", "resnet18", 4, fps=200, published="196 fps (one DPU B4096 of a ZCU102)"),
    Job("zc706", "resnet18", milliseconds=6.5),
    Job("zc706", "mobilenet_v2", 4, fps=540, published="268 fps (one DPU B4096 of a ZCU102)"),
    Job("z-turn", "resnet50", fps=20, published="9.9 fps (DPU, ZedBoard)"),
    Job("pynq-z2", "resnet18", fps=45),
    Job("z-turn", "yolov3_tiny", milliseconds=34, published="68 ms (weak source)"),
    Job("z-turn", "resnet20", milliseconds=0.7, published="14 ms (Tensil, modelled)"),
    Job("zybo", "lenet5", milliseconds=0.1, published="18 fps (a whole camera system)"),
    Job("zcu102", "resnet50", 4, fps=350, published="173 fps (three DPU cores)"),
    Job("zc706", "one_layer", milliseconds=15, from_video=True),
    Job("zc706", "five_layers", milliseconds=16.6, from_video=True),
    Job("zc706", "yolov3_tiny", milliseconds=10, from_video=True),
    # These have no figure to beat. They must reach half of their roofline.
    Job("zc706", "densenet121"),
    Job("zc706", "googlenet"),
    Job("zc706", "squeezenet1_1"),
    Job("zc706", "efficientnet_b0"),
    Job("zc706", "efficientnet_b0", 4),
    Job("zc706", "fastestdet"),
    Job("zc706", "unet"),
    Job("zc706", "resnet18", size=(199, 301)),
    Job("z-turn", "mobilenet_v2", size=(157, 131)),
    Job("zc706", "five_layers_edge_padded", from_video=True),
)


def jobs_named(pattern: str) -> list[Job]:
    if listed := [job for job in JOBS if fnmatch(job.name, pattern)]:
        return listed
    places = {name: name for name in BOARDS} | {name: each.default_board for name, each in TARGETS.items()}
    if parts := re.fullmatch(rf"({'|'.join(places)})/([\w.]+)/([1-4])", pattern):
        return [Job(places[parts[1]], parts[2], int(parts[3]))]
    raise argparse.ArgumentTypeError(
        f"give TARGET/NETWORK/BATCH, or one of {', '.join(job.name for job in JOBS)}"
    )


def quantized(job: Job, data: Path) -> IntGraph:
    import torch
    from torch import nn

    from bench import networks
    from qcompile.quantizer.data import open_dataset
    from qcompile.quantizer.importer import ImportOptions, load_model
    from qcompile.quantizer.quantize import quantize

    def full_hd(*layers: nn.Module) -> tuple[nn.Module, networks.Shape]:
        return networks.bring_to_life(nn.Sequential(*layers), (1, 3, 136, 240)), (1, 3, 1080, 1920)

    torch.manual_seed(0)
    block, pool = networks.block, nn.MaxPool2d(2)
    source: nn.Module | Path
    if job.network == "fastestdet":
        source, shape = data / FASTESTDET, (1, 3, 352, 352)
    elif job.network == "one_layer":
        source, shape = full_hd(block(3, 64, 3), pool)
    elif job.network.startswith("five_layers"):
        early = block(3, 16, 3), pool, block(16, 32, 3), pool, block(32, 64, 3), pool
        source, shape = full_hd(*early, block(64, 64, 3), block(64, 64, 3))
        for layer in source.modules():
            if isinstance(layer, nn.Conv2d) and job.network.endswith("edge_padded"):
                layer.padding_mode = "replicate"
    else:
        source, shape = networks.build(job.network, job.size and (1, 3, *job.size))
    mean, std = (0.0, 1.0) if isinstance(source, Path) else (networks.MEAN, networks.STD)
    graph = load_model(source, ImportOptions(input_shapes=(shape,), mean=(mean,), std=(std,))).graph
    photos = networks.photos(shape, int(np.clip(CALIBRATION_PIXELS // (shape[2] * shape[3]), 2, 32)))
    result = quantize(graph, open_dataset(photos, graph.inputs))
    return result.unpromoted or result.graph  # seeded weights can look collapsed, and the tables are of INT8


def graph_for(job: Job, data: Path, cache: Path | None) -> IntGraph:
    path = cache and cache / f"{job.graph_name}.safetensors"
    if path and path.exists():
        graph = storage.load(path)
    else:
        graph = quantized(job, data)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            storage.save(graph, path)
    if not job.from_video:
        return graph
    (image,) = graph.inputs
    picture = (0, 0, *graph.maps[image.name].shape[1:])
    frames = Video(1920, 1080, "nv12", 1920, "bt709", False, crop=(0, 0, 1080, 1920), picture=picture)
    return replace(graph, inputs=(replace(image, video=frames),))


def noise(graph: IntGraph, frames: int) -> dict[str, np.ndarray]:
    (image,) = graph.inputs
    channels, height, width = graph.maps[image.name].shape
    shape = (video.frame_bytes(image.video),) if image.video else (height, width, channels)
    return {image.name: np.random.default_rng(0).integers(0, 256, (frames, *shape), np.uint8)}


def arm_operators(program: Program) -> str:
    return ", ".join(dict.fromkeys(step.kind for step in program.steps if isinstance(step, Host)))


def measure(job: Job, graph: IntGraph, on_rtl: bool, by_layer: bool) -> tuple[dict[str, str], bool]:
    """A row of the table, and whether it is as it should be."""
    board = BOARDS[job.board]
    target = TARGETS[board.target]
    started = time.process_time()
    compiled = compile_graph(graph, target, board, job.batch)
    compile_seconds = time.process_time() - started
    estimate, result, checks = compiled.estimate, None, {}
    passed = True
    if on_rtl:
        inputs = noise(graph, job.batch)
        result = runner.simulate(compiled.program, inputs, board)
        expected = Reference(graph).run(inputs)
        equal = all(np.array_equal(result.outputs[name], expected[name]) for name in expected)
        error = estimate.cycles_per_frame / result.cycles_per_frame - 1
        checks = {"Model error": f"{error:+.1%}", "Bytes": "equal" if equal else "DIFFER"}
        passed = equal and abs(error) <= LARGEST_MODEL_ERROR
    if by_layer:
        print_layers(compiled, result)

    figures = result or estimate
    share = estimate.roofline_cycles / figures.cycles_per_frame
    if job.fps:
        goal, met = f"{job.fps} fps", figures.fps >= job.fps
    elif job.milliseconds:
        goal, met = f"{job.milliseconds} ms", figures.latency_ms <= job.milliseconds
    else:
        goal, met = "half of roofline", share >= LEAST_ROOFLINE_SHARE
    row = {
        "Job": f"`{job.name}`",
        "Cycles a frame": f"{figures.cycles_per_frame:,.0f}",
        "fps": f"{figures.fps:,.1f}",
        "Latency, ms": f"{figures.latency_ms:.3g}",
        "Goal": goal + ("" if met else " (missed)"),
        "MAC use": f"{estimate.macs / target.macs_per_cycle / figures.cycles_per_frame:.0%}",
        "DDR, MB": f"{figures.ddr_bytes_per_frame / 1e6:.2f}",
        "Of roofline": f"{share:.0%}",
        **checks,
        "Compile, s": f"{compile_seconds:.1f}",
        "On the ARM": arm_operators(compiled.program),
        "Best published": job.published,
    }
    return row, passed and met


def print_layers(compiled: Compiled, result: runner.Result | None) -> None:
    counted = {layer.name: layer for layer in result.profile} if result else {}
    titles = ["roofline", "model", *(["RTL", "steps", "tokens", "weights", "banks"] if result else [])]
    print(f"{'':48}", *(f"{title:>9}" for title in titles), file=sys.stderr)
    for layer in compiled.estimate.layers:
        cycles = [layer.roofline_cycles, layer.cycles]
        if real := counted.get(layer.name):
            cycles += [real.cycles, real.steps, real.token_wait_cycles]
            cycles += [real.weight_wait_cycles, real.bank_wait_cycles]
        print(f"{layer.name[-48:]:48}", *(f"{each:9.0f}" for each in cycles), file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", type=jobs_named, metavar="JOB")
    parser.add_argument("--rtl", action="store_true", help="count cycles in Verilator: minutes a job")
    parser.add_argument("--layers", action="store_true", help="also print each layer's cycles")
    parser.add_argument("--cache", type=Path, help="keep the quantized graphs here, and reuse them")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help=f"holds {FASTESTDET}")
    arguments = parser.parse_args()
    jobs = dict.fromkeys(job for named in arguments.jobs or [JOBS] for job in named)

    print(
        "Counted on the RTL, in simulation." if arguments.rtl else "Estimated by the cycle model.", end="\n\n"
    )
    outcomes: list[bool] = []
    for job in jobs:
        if job.network == "fastestdet" and not (arguments.data / FASTESTDET).exists():
            print(f"{job.name} is left out: there is no {arguments.data / FASTESTDET}", file=sys.stderr)
            continue
        graph = graph_for(job, arguments.data, arguments.cache)
        row, passed = measure(job, graph, arguments.rtl, arguments.layers)
        if not outcomes:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)
        outcomes.append(passed)
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
