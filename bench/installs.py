"""Installs the last commit as a user would, outside the checkout, then runs and times each command.

    python bench/installs.py [--source wheel|git] [--model MODEL] [--target T]

Each source gets a new virtual environment and an empty cache. The programs of `scripts/test` must be there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


def requirement(source: str, folder: Path) -> str:
    url = f"git+{ROOT.as_uri()}"
    if source == "git":
        return f"qcompile-fpga[timm] @ {url}"
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, url], check=True)
    return f"{next(folder.glob('*.whl'))}[timm]"


def check_install(source: str, model: str, target: str, folder: Path) -> dict[str, float]:
    """The seconds that each step took."""
    venv.create(folder / "venv", with_pip=True)
    environment = {**os.environ, "QCOMPILE_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
    seconds = {}

    def step(title: str, program: str, *arguments: str | Path) -> None:
        print(f"{source}: {title}", file=sys.stderr)
        command = [folder / "venv/bin" / program, *arguments]
        started = time.monotonic()
        run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds[title] = time.monotonic() - started
        if run.returncode:
            sys.exit(f"{title} failed with status {run.returncode}:\n{run.stdout}{run.stderr}")

    step("pip install", "pip", "install", requirement(source, folder))
    photo = min(folder.glob("venv/lib/*/site-packages/qcompile/calib_data/**/*.jpg"))
    step("--help", "qcompile", "--help")
    step("targets", "qcompile", "targets")
    step("inspect MODEL", "qcompile", "inspect", model, "--target", target)
    step("the main job", "qcompile", model, "--target", target, "-o", "model")
    step("inspect DIR", "qcompile", "inspect", "model")
    step("eval", "qcompile", "eval", "model", photo.parent)
    executors = ("reference", "emulator", "rtl", "qemu")
    for executor in executors:
        step(
            f"run --on {executor}",
            "qcompile",
            "run",
            "model",
            photo,
            "--on",
            executor,
            "--save",
            f"{executor}.npz",
        )
    step("sd", "qcompile", "sd", "model", "--image", "card.img", "--input", photo)
    step("overlay", "qcompile", "overlay", "--target", target, "-o", "kit")

    expected, *others = (dict(np.load(folder / f"{executor}.npz")) for executor in executors)
    for outputs in others:
        np.testing.assert_equal(outputs, expected)
    if absent := [
        name for name in ("card.img", "kit/build.tcl", "kit/rtl/qc_overlay.v") if not (folder / name).exists()
    ]:
        sys.exit(f"no command wrote {', '.join(absent)}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", choices=("wheel", "git"), action="append", help="default: both")
    parser.add_argument("--model", default="timm/resnet18.tv_in1k", help="a hub name or an absolute path")
    parser.add_argument("--target", default="zynq7045")
    arguments = parser.parse_args()

    columns = {}
    for source in arguments.source or ("wheel", "git"):
        with tempfile.TemporaryDirectory(prefix="qcompile-install-") as folder:
            columns[source] = check_install(source, arguments.model, arguments.target, Path(folder))

    print(f"| Seconds | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for title in next(iter(columns.values())):
        print(f"| {title} | {' | '.join(f'{seconds[title]:.2f}' for seconds in columns.values())} |")


if __name__ == "__main__":
    main()
