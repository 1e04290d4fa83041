"""What the examples share. Each is a few `qcompile` commands, which are printed as they run."""

import argparse
import shlex
import sys
from importlib import resources
from pathlib import Path

import torch

from bench import networks
from qcompile.cli import main

PHOTOS = Path(str(resources.files("qcompile.calib_data")))


def new_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default=Path("out", name), help="default: %(default)s")
    return parser


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calib", type=Path, help="photos to calibrate on (default: the built-in ones)")
    parser.add_argument("--eval", type=Path, help="other photos to score on")


def data_flags(arguments: argparse.Namespace) -> list[object]:
    given = {"--calib": arguments.calib, "--eval": arguments.eval}
    return [word for flag, path in given.items() if path for word in (flag, path)]


def qcompile(*words: object) -> None:
    command = list(map(str, words))
    print(f"\n$ {shlex.join(['qcompile', *command])}", flush=True)
    if status := main(command):
        sys.exit(status)


def save_weights(model: torch.nn.Module, shape: networks.Shape, path: Path) -> list[object]:
    """Saves a network of `bench/networks.py`, and returns the words that give it to `qcompile`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), path)
    architecture = f"{networks.__file__}:{type(model).__name__}"
    return [path, "--arch", architecture, "--input-shape", ",".join(map(str, shape))]


def save_seeded(name: str, folder: Path) -> list[object]:
    print(f"The weights of {name} are seeded, not trained: its speed is real, and its answers mean nothing.")
    model, shape = networks.build(name)
    return [
        *save_weights(model, shape, folder / f"{name}.pt"),
        "--mean",
        networks.MEAN,
        "--std",
        networks.STD,
    ]
