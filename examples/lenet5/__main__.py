"""Trains LeNet-5 on MNIST, compiles it for the Zynq-7010, and boots its card in QEMU."""

import gzip
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.datasets import MNIST
from torchvision.datasets.utils import download_url
from tqdm import tqdm

from bench.networks import LeNet5
from examples import steps

EPOCHS = 5
BATCH = 128
CALIBRATION_DIGITS = 1000
DIGITS_ON_THE_CARD = 4


def read_digits(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)
        for name, header_bytes in ((f"{part}-images-idx3-ubyte.gz", 16), (f"{part}-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 28, 28), labels


def train(images: np.ndarray, labels: np.ndarray) -> LeNet5:
    torch.manual_seed(0)
    inputs, targets = torch.tensor(images)[:, None] / 255, torch.tensor(labels).long()
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(inputs)).split(BATCH)]
    model = LeNet5().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, len(batches))
    for rows in tqdm(batches, "Training", leave=False, disable=None):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = steps.new_parser(__doc__, "lenet5")
    parser.add_argument("mnist", type=Path, help="a folder with MNIST's four .gz files")
    parser.add_argument("--download", action="store_true", help="fetch them from torchvision's mirror first")
    arguments = parser.parse_args()
    data, output = arguments.mnist, arguments.output
    for name, checksum in MNIST.resources:
        if arguments.download:
            download_url(MNIST.mirrors[0] + name, data, md5=checksum)
        if not (data / name).is_file():
            parser.error(f"{data / name} does not exist: add --download to fetch it")

    images, labels = read_digits(data, "train")
    print(f"Training LeNet-5 on {len(images):,} digits", flush=True)
    started = time.monotonic()
    model = steps.save_weights(train(images, labels), (1, 1, 28, 28), output / "lenet5.pt")
    print(f"Trained in {time.monotonic() - started:.0f} s")
    np.save(output / "calib.npy", images[:CALIBRATION_DIGITS])
    digits, answers = (values[:DIGITS_ON_THE_CARD] for values in read_digits(data, "t10k"))
    pictures = [output / f"test{index}-is-{answer}.png" for index, answer in enumerate(answers)]
    for digit, path in zip(digits, pictures, strict=True):
        Image.fromarray(digit).save(path)

    test_set, compiled = data / "t10k-images-idx3-ubyte.gz", output / "compiled"
    settings = ("--target", "zynq7010", "--mean", 0, "--std", 1, "--calib", output / "calib.npy")
    steps.qcompile(*model, *settings, "--eval", test_set, "-o", compiled)
    steps.qcompile("run", compiled, pictures[0], "--on", "rtl")
    steps.qcompile("sd", compiled, "--image", output / "card.img", "--input", *pictures, "--boot", "rtl")


if __name__ == "__main__":
    main()
