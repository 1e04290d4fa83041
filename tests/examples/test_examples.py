"""LeNet-5 runs whole, on a toy data set. The others take minutes, so only their commands are checked."""

import gzip
import re
import runpy
import sys

import numpy as np
import pytest

from qcompile.cli import arguments


def run(name, monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_module(f"examples.{name}", run_name="__main__")


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


def test_lenet5_trains_compiles_and_boots(tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(0)
    for part, count in (("train", 2000), ("t10k", 50)):
        labels, images = np.arange(count) % 10, random.integers(0, 60, (count, 28, 28))
        images[np.arange(count), 4 + 2 * labels] = 255  # the class is the height of a line
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
    run("lenet5", monkeypatch, tmp_path, "-o", tmp_path / "out")
    printed = capsys.readouterr().out
    assert "FP32 100.00%, quantized 100.00%" in printed
    assert re.search(r"test3-is-3\.png.*?\n.*?class 3", printed.partition("--boot")[2])


@pytest.mark.parametrize(("name", "commands"), [("yolov3_tiny", 4), ("video", 7), ("face_embedder", 2)])
def test_the_commands_are_valid_and_seeded_weights_are_declared(
    name, commands, tmp_path, monkeypatch, capsys
):
    parsed = []
    monkeypatch.setattr("examples.steps.main", lambda words: parsed.append(arguments.parse(words)))
    run(name, monkeypatch, "-o", tmp_path)
    assert len(parsed) == commands and "seeded, not trained" in capsys.readouterr().out
