"""Small models, cards that hold them, and booting those on the host's model of a board."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.targets import find_board
from qcompile.quantizer.graph import Video, Window
from qcompile.sim import runner
from qcompile.sim.card import files, image
from tests.firmware.host_build import TARGET, execute, host_firmware
from tests.graphs import Builder, random_inputs

FILM_FRAMES = 24


@dataclass(frozen=True, eq=False)
class Model:
    program: object
    inputs: dict

    @property
    def expected(self):
        return runner.emulate(self.program, self.inputs).outputs

    def but(self, **changes):
        return Model(replace(self.program, **changes), self.inputs)


def compiled(graph, name, frames=3, target=TARGET, batch=1):
    program = compile_graph(replace(graph, name=name), target, find_board(target), batch).program
    return Model(program, random_inputs(graph, frames))


@cache
def classifier(name="first", seed=1, frames=3, target=TARGET, batch=1, side=16):
    """Three layers, and an output of 10 bytes."""
    b = Builder(seed, extreme=0)
    x = b.conv(b.image((3, side, side)), 8, Window((3, 3), (2, 2), pads=(1, 1, 1, 1)))
    x = b.conv(x, 16, Window((3, 3), (2, 2)))
    graph = b.finish(b.conv(x, 10, Window(b.shape(x)[1:]), dtype="int8"))
    return compiled(graph, name, frames, target, batch)


def second(target=TARGET):
    return classifier("second", 2, target=target)


@cache
def viewer(name, seed, layout="nv12"):
    b = Builder(seed, extreme=0)
    video = Video(64, 48, layout, 80, "bt709", False, crop=(0, 0, 48, 64), picture=(2, 0, 12, 16))
    graph = b.finish(b.conv(b.image((3, 16, 16), video), 10, Window((8, 8), (8, 8)), dtype="int8"))
    return compiled(graph, name, FILM_FRAMES)  # every one has the same random frames


@dataclass(frozen=True)
class Boot:
    console: str
    image: Path | None

    @property
    def errors(self):
        return re.findall(r"^error: (.*)", self.console, re.MULTILINE)

    def outputs(self, model):
        return files.read_outputs(image.read_file(self.image, "RES0001.BIN"), model.program)[1]

    def assert_exact(self, *models):
        for model in models:
            outputs = self.outputs(model)
            for name, values in model.expected.items():
                np.testing.assert_array_equal(outputs[name], values, err_msg=self.console, strict=True)

    def assert_one_error(self, pattern):
        assert len(self.errors) == 1 and re.search(pattern, self.errors[0]), self.console


class Card:
    """`folder` holds the files, which a test may change before it boots."""

    def __init__(self, root, *models, **settings):
        self.folder, self.image = root / "files", root / "card.img"
        self.folder.mkdir(parents=True)
        for model in models:
            files.write_model(self.folder, model.program, model.inputs)
        (self.folder / files.SETTINGS).write_text(files.settings_text(settings))

    def write(self, size_bytes=64 << 20, fat_bits=32):
        image.format_image(self.image, size_bytes, fat_bits)
        image.copy_in(self.image, self.folder)
        return self.image

    def boot(self, **settings):
        return boot(self.write(), **settings)


def boot(card, **settings):
    done = execute(host_firmware(), **({"card": card} if card else {}), **settings)
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
    return Boot(done.stdout, card)


def fragment(card, size_bytes, fat_bits):
    """Writes the card's files into the gaps between others, so that their clusters do not follow in a row."""
    image.format_image(card.image, size_bytes, fat_bits)
    crumbs = card.folder.with_name("crumbs")
    crumbs.mkdir()
    for number in range(80):
        (crumbs / f"{number:02}.{'ab'[number % 2]}").write_bytes(b"crumb")
    image.copy_in(card.image, crumbs)
    image.mtools("mdel", card.image, "::*.a")
    if fat_bits == 32:  # forget where the free clusters start, so that mtools looks from the first
        with card.image.open("r+b") as file:
            file.seek(image.PARTITION_BYTES + 512 + 492)
            file.write(b"\2\0\0\0")
    image.copy_in(card.image, card.folder)
    chains = image.mtools("mshowfat", card.image, "::*").decode().splitlines()
    assert any(line.count("<") > 1 for line in chains if ".qc" in line.lower()) or any(
        b"> <" in image.mtools("mshowfat", card.image, f"::{path.name}/*")
        for path in card.folder.iterdir()
        if path.is_dir()
    )
    return card.image


def printed_boxes(console, name, number):
    """Rows of score, left, top, right and bottom, and the class names."""
    lines = re.search(rf"^{re.escape(name)} #{number} .*\n((?:  .*\n)*)", console, re.MULTILINE)[1]
    rows = re.findall(r"([\d.]+)%  \[(\S+) (\S+) (\S+) (\S+)\]  (.*)", lines)
    return np.array([row[:5] for row in rows], float).reshape(-1, 5), [row[5] for row in rows]
