"""Our quantizer beside AMD Quark, Sony MCT and onnxruntime, on the same images in one run.

    python bench/quantization.py IMAGENET [--models resnet18.tv_in1k ...] [--tools qcompile mct ...]

IMAGENET holds `calib/` (photos, resized to 256 and cropped to 224) and `val/` (images cropped to 224 as they
are, with `labels.csv`). The peers are `pip install amd-quark model-compression-toolkit`; `--peer-python`
names another environment that has them. Each tool runs in a process of its own. Its clock covers loading
the model and quantizing it, from images that are already decoded; importing and scoring are not timed.
On a busy machine, give `--threads 1` and compare CPU seconds.
"""

import argparse
import csv
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from timeit import timeit

import numpy as np
from quantization_peers import PEERS, Classifier, onnx_classifier

MODELS = (
    "resnet18.tv_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
)
LIBRARIES = {
    "qcompile": ("qcompile.quantizer.quantize", "qcompile.quantizer.importer", "qcompile.quantizer.data"),
    "quark": ("quark.onnx",),
    "mct": ("model_compression_toolkit",),
    "onnxruntime": ("onnxruntime.quantization",),
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS", "NUMBA_NUM_THREADS")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalise(pixels: np.ndarray) -> np.ndarray:
    scaled = (pixels / np.float32(255) - np.float32(MEAN)) / np.float32(STD)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))


def logits_of(classifier: Classifier, pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([classifier(normalise(pixels[i : i + 16])) for i in range(0, len(pixels), 16)])


def decode_images(imagenet: Path, work: Path) -> None:
    from PIL import Image
    from torchvision.transforms.functional import center_crop, resize

    with (imagenet / "val" / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    calib = (resize(Image.open(path).convert("RGB"), 256) for path in sorted((imagenet / "calib").iterdir()))
    val = (Image.open(imagenet / "val" / row["file"]).convert("RGB") for row in rows)
    np.save(work / "calib.npy", np.stack([center_crop(image, 224) for image in calib]))
    np.save(work / "val.npy", np.stack([center_crop(image, 224) for image in val]))
    np.save(work / "labels.npy", [int(row["label"]) for row in rows])


def prepare_model(name: str, folder: Path) -> None:
    import timm
    import torch

    folder.mkdir(exist_ok=True)
    model = timm.create_model(name, pretrained=True).eval()
    torch.save(model, folder / "model.pt")
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, folder / "model.onnx", input_names=["input"], dynamo=False)
    classifier = onnx_classifier(folder / "model.onnx")
    np.save(folder / "fp32.npy", logits_of(classifier, np.load(folder.parent / "val.npy")))


def run_qcompile(folder: Path) -> Classifier:
    from qcompile.quantizer import storage
    from qcompile.quantizer.data import open_dataset
    from qcompile.quantizer.importer import ImportOptions, load_model
    from qcompile.quantizer.quantize import quantize
    from qcompile.quantizer.reference import Reference

    graph = load_model(folder / "model.onnx", ImportOptions(mean=MEAN, std=STD)).graph
    quantized = quantize(graph, open_dataset(folder.parent / "calib.npy", graph.inputs)).graph
    storage.save(quantized, folder / "qcompile.safetensors")
    reference = Reference(quantized)
    return lambda pixels: reference.run({graph.inputs[0].name: pixels})[graph.outputs[0]][:, 0]


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # this process and its children


def run_tool(tool: str, folder: Path) -> None:
    """The child process: writes the tool's logits and costs into the model's folder."""
    for library in LIBRARIES[tool]:
        importlib.import_module(library)
    images = None if tool == "qcompile" else normalise(np.load(folder.parent / "calib.npy"))
    start, cpu_start = time.perf_counter(), cpu_seconds()
    classifier = run_qcompile(folder) if images is None else PEERS[tool](folder, images)
    costs = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": cpu_seconds() - cpu_start,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }
    val = np.load(folder.parent / "val.npy")
    np.save(folder / f"{tool}.npy", classifier(val) if images is None else logits_of(classifier, val))
    (folder / f"{tool}.json").write_text(json.dumps(costs))


def table_row(tool: str, folder: Path) -> str:
    from scipy.special import log_softmax

    labels = np.load(folder.parent / "labels.npy")
    exact, rough = (log_softmax(np.load(folder / f"{x}.npy").astype(float), axis=1) for x in ("fp32", tool))
    kl = (np.exp(exact) * (exact - rough)).sum(axis=1).mean()
    change = 100 * (np.mean(rough.argmax(axis=1) == labels) - np.mean(exact.argmax(axis=1) == labels))
    costs = " | ".join(f"{x:.1f}" for x in json.loads((folder / f"{tool}.json").read_text()).values())
    return f"| {folder.name} | {tool} | {kl:.3g} | {change:+.2f} | {costs} |"


def scoring_row(folder: Path) -> str:
    """CPU milliseconds an image on one thread: the best of five turns each."""
    import onnxruntime

    from qcompile.quantizer import storage
    from qcompile.quantizer.reference import Reference

    pixels = np.load(folder.parent / "val.npy")[:32]
    images, options = normalise(pixels), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    reference = Reference(storage.load(folder / "qcompile.safetensors"), threads=1)
    jobs = (
        lambda: reference.run({"input": pixels}),
        lambda: [session.run(None, {"input": image[None]}) for image in images],
    )
    seconds = np.min([[timeit(job, timer=time.process_time, number=1) for job in jobs] for _ in range(5)], 0)
    return f"| {folder.name} | {' | '.join(f'{1000 * x / len(pixels):.1f}' for x in seconds)} |"


def compare(arguments: argparse.Namespace, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "labels.npy").exists():
        decode_images(arguments.imagenet, work)
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(arguments.threads))
    print("| Model | Tool | KL | Top-1 change | Seconds | CPU seconds | Peak GB |\n" + "|---" * 7 + "|")
    for name in arguments.models:
        folder = work / name
        if not (folder / "fp32.npy").exists():
            prepare_model(name, folder)
        for tool in arguments.tools:
            python = sys.executable if tool == "qcompile" else arguments.peer_python
            command = [python, Path(__file__).resolve(), folder, "--child", tool]
            child = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if child.returncode:
                print(f"| {name} | {tool} | failed |\n{child.stderr[-2000:]}", flush=True)
            else:
                print(table_row(tool, folder), flush=True)
    if "qcompile" in arguments.tools:
        print("\n| CPU milliseconds an image | Integer reference | onnxruntime, FP32 |\n|---|---|---|")
        for name in arguments.models:
            print(scoring_row(work / name), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("imagenet", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm names")
    parser.add_argument("--tools", nargs="*", default=list(LIBRARIES), choices=LIBRARIES)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every tool")
    parser.add_argument("--work", type=Path, help="keeps decoded images and FP32 logits between runs")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        run_tool(arguments.child, arguments.imagenet)
        return
    with tempfile.TemporaryDirectory() as temporary:
        compare(arguments, (arguments.work or Path(temporary)).resolve())


if __name__ == "__main__":
    main()
