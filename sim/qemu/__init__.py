"""Runs a model as a board would: the board's own firmware, booted in QEMU from a FAT image."""

import mmap
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from qcompile.compiler.program import Program, Segment
from qcompile.compiler.targets import TARGETS, Board, find_board
from qcompile.quantizer.errors import UserError
from qcompile.sim.card import files, image
from qcompile.sim.card.firmware import build_firmware
from qcompile.sim.device import Device
from qcompile.sim.emulator import Emulator
from qcompile.sim.qemu.session import boot
from qcompile.sim.rtl import RtlDevice
from qcompile.sim.runner import Progress

Overlay = Literal["emulator", "rtl", "none"]

_STAGE = "Running the firmware in QEMU"
_LOG_BYTES_PER_FRAME = 16384


@dataclass(frozen=True, eq=False)
class Booted:
    outputs: dict[str, np.ndarray]  # as the firmware saved them on the card, with a leading frame axis
    console: str


class _Meter:
    """Progress in frames and, on the RTL, where a frame takes long, in the cycles between them."""

    def __init__(self, program: Program, frames: int, timed: bool, progress: Progress | None) -> None:
        per_batch = sum(step.estimated_cycles for step in program.steps if isinstance(step, Segment))
        self._total = per_batch * -(-frames // program.batch) if timed else frames
        self._lead, self._timed, self._progress, self._done = f"{program.name} #", timed, progress, 0

    def _add(self, amount: int) -> None:
        self._done += amount
        if self._progress:
            self._progress(_STAGE, min(self._done, self._total), self._total)

    def on_cycles(self, cycles: int) -> None:
        self._add(cycles if self._timed else 0)

    def on_text(self, line: str) -> None:
        self._add(not self._timed and line.startswith(self._lead))


def _device(overlay: Overlay, board: Board, progress: Progress | None, ddr: mmap.mmap) -> Device:
    target = TARGETS[board.target]
    return (
        RtlDevice(target, ddr, board=board, progress=progress) if overlay == "rtl" else Emulator(target, ddr)
    )


def boot_card(
    card: Path,
    board: Board,
    overlay: Overlay = "emulator",
    progress: Progress | None = None,
    on_text: Callable[[str], None] = lambda line: None,
) -> str:
    """Boots an image that `qcompile sd` made, and returns the console's text. Results are saved in it.

    `on_text` gets each line, with its newline, as it appears.
    """
    make = None if overlay == "none" else partial(_device, overlay, board, progress)
    return boot(build_firmware(board, progress), board, card, make, on_text=on_text)


def run(
    program: Program,
    inputs: Mapping[str, np.ndarray],
    overlay: Literal["emulator", "rtl"] = "emulator",
    board: Board | None = None,
    progress: Progress | None = None,
) -> Booted:
    """Inputs have a leading frame axis. `overlay` is what stands behind the registers."""
    board = board or find_board(program.target)
    elf = build_firmware(board, progress)
    frames = len(inputs[program.inputs[0].name])
    meter = _Meter(program, frames, overlay == "rtl", progress)
    with tempfile.TemporaryDirectory(prefix="qcompile-card-") as work:
        folder, card = Path(work, "files"), Path(work, "card.img")
        files.write_model(folder, program, inputs)
        (folder / files.SETTINGS).write_text(files.settings_text({"profile": "no"}))
        image.make_image(card, folder, frames * (files.output_bytes(program) + _LOG_BYTES_PER_FRAME))
        console = boot(
            elf,
            board,
            card,
            partial(_device, overlay, board, progress),
            meter.on_cycles,
            meter.on_text,
        )
        if errors := [line for line in console.splitlines() if line.startswith("error: ")]:
            raise UserError(f"the firmware reports: {errors[0].removeprefix('error: ')}")
        _, outputs = files.read_outputs(image.read_file(card, "RES0001.BIN"), program)
    return Booted(outputs, console)
