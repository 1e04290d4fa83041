"""One small classifier, its data and its compiled folder, shared by the tests of the commands."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from qcompile.cli import main
from tests.samples import MEAN, PREPROCESSING, STD, classifier, photo


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """The test images' labels are FP32's answers, except for the first four."""
    import torch

    root = tmp_path_factory.mktemp("my project")
    network = classifier()
    torch.save(network, root / "net.pt")
    pixels = np.stack([np.asarray(photo(32, 32, seed)) for seed in range(104)])
    floats = ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    with torch.no_grad():
        logits = network(torch.from_numpy(floats[64:])).numpy()
    labels = (logits.argmax(axis=1) + (np.arange(40) < 4)) % 8
    np.save(root / "calib.npy", pixels[:64])
    (root / "val").mkdir()
    for index in range(40):
        photo(32, 32, 64 + index).save(root / "val" / f"{index:02}.png")
    (root / "val" / "labels.csv").write_text(
        "".join(f"{i:02}.png,{label}\n" for i, label in enumerate(labels))
    )
    (root / "classes.txt").write_text("".join(f"<b>[red]kind {index}\n" for index in range(8)))
    flags = [
        "--target",
        "zynq7010",
        *PREPROCESSING,
        "--calib",
        root / "calib.npy",
    ]
    return SimpleNamespace(
        root=root,
        network=network,
        floats=floats,
        logits=logits,
        labels=labels,
        val=root / "val",
        command=[root / "net.pt", *flags],
    )


@pytest.fixture(scope="session")
def compiled(project):
    folder = project.root / "out"
    words = [*project.command, "--eval", project.val, "--classes", project.root / "classes.txt", "-o", folder]
    assert main([str(word) for word in words]) == 0
    return folder
