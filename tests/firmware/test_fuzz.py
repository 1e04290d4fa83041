"""A short, seeded run of the fuzzer. Set FUZZ_RATIO to make it that many times longer."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from qcompile.compiler import bundle
from qcompile.sim.card.known_answer import with_known_answer
from tests.firmware import arm_models
from tests.firmware.cards import Card, classifier, compiled, fragment
from tests.firmware.host_build import execute, fuzzer
from tests.graphs import random_graph

RATIO = int(os.environ.get("FUZZ_RATIO", "1"))


def fuzz(target, count, *paths):
    """Some mutations must be refused and some must go all the way, or little was tested."""
    done = execute(fuzzer(), target, RATIO, count * RATIO, *paths, seconds=300 * RATIO)
    assert done.returncode == 0, done.stderr
    assert 0.05 < int(done.stdout) / (count * RATIO) < 0.95


@pytest.mark.parametrize("seed", range(12))
def test_models_for_the_overlay(tmp_path, seed):
    graph = random_graph(seed, layers=3, side=5, budget_macs=8000, video=True)
    fuzz("model", 150, *bundle.write(with_known_answer(compiled(graph, "m", batch=2).program), tmp_path))


def test_models_for_the_arm(tmp_path):
    fuzz("model", 2000, *bundle.write(arm_models.operators().program, tmp_path))
    for model in arm_models.detectors():
        fuzz("model", 2000, *bundle.write(model.program, tmp_path))


@pytest.mark.parametrize(("megabytes", "fat_bits"), [(16, 16), (64, 32)])
def test_file_systems(tmp_path, megabytes, fat_bits):
    card = Card(tmp_path, classifier("a model with a long name", side=32))
    fuzz("fat", 10_000, fragment(card, megabytes << 20, fat_bits))


def test_the_fuzzer_finds_a_missing_check(tmp_path):
    model = bundle.write(arm_models.operators().program, tmp_path)
    careless = fuzzer(("model.c", "array->offset + elements * sizeof(float) <= room", "room"))
    assert "Sanitizer" in execute(careless, "model", 1, 2000, *model).stderr
    careless = fuzzer(("fat_volume.c", "sectors > room ||", "(room && 0) ||"))
    assert (
        "left the partition" in execute(careless, "fat", 1, 10_000, Card(tmp_path).write(16 << 20, 16)).stderr
    )


def test_input_files(tmp_path):
    card, rng = Card(tmp_path, classifier(frames=1)), np.random.default_rng(RATIO)
    good = (card.folder / "first/00000.qci").read_bytes()
    words = [*range(2, 16), *range(64, 76), *range(len(good) // 4 - 6, len(good) // 4)]  # all but the pixels
    count = min(400 * RATIO, 5000)
    for number in range(count):
        file = bytearray(good)
        view = np.frombuffer(file, "<u4", len(file) // 4)
        view[rng.choice(words, 2)] = rng.choice([0, 1, 8, 256, 768, 776, 784, 1 << 31, (1 << 32) - 8], 2)
        view[1] = zlib.crc32(file[8:])
        Path(card.folder, f"first/{number:05}.qci").write_bytes(file)
    booted = card.boot()
    assert len(booted.errors) + booted.console.count("first #") == count
    assert 0.05 < len(booted.errors) / count < 0.95
