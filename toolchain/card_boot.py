"""A card's BOOT.BIN: the FSBL, the bitstream and the firmware, packed by bootgen."""

import filecmp
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from qcompile.compiler.targets import TARGETS, Board
from qcompile.folder import MANIFEST
from qcompile.quantizer.errors import UserError
from qcompile.sim.programs import require

BOOT_IMAGE = "BOOT.BIN"

_ARM, _AARCH64, _MICROBLAZE = 40, 183, 189  # ELF's e_machine
_PROCESSORS = {_ARM: "a Cortex-A9", _AARCH64: "a Cortex-A53", _MICROBLAZE: "the PMU"}
_HEADER_BYTES = 1024
_BIT_MAGIC = bytes.fromhex("00090ff00ff00ff00ff000")

# In the order of loading: the FSBL skips a bitstream that comes after the application.
_ATTRIBUTES = {
    "zynq7000": {"fsbl.elf": "bootloader", "overlay.bit": "checksum=md5", "firmware.elf": "checksum=md5"},
    "zynqmp": {
        "fsbl.elf": "bootloader, destination_cpu=a53-0",
        "pmufw.elf": "pmufw_image",
        "overlay.bit": "destination_device=pl, checksum=sha3",
        "firmware.elf": "destination_cpu=a53-0, exception_level=el-3, checksum=sha3",
    },
}
_ARCHITECTURES = {"zynq7000": "zynq", "zynqmp": "zynqmp"}


@dataclass(frozen=True)
class Kit:
    """What Vivado and Vitis make from the folder that `qcompile overlay` writes."""

    fsbl: Path | None
    bitstream: Path | None
    pmufw: Path | None


def _is_zynqmp(board: Board) -> bool:
    return TARGETS[board.target].family == "zynqmp"


def _flags(board: Board, arm_only: bool) -> list[str]:
    return ["fsbl", *["bitstream"] * (not arm_only), *["pmufw"] * _is_zynqmp(board)]


def _header(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _check_program(path: Path, flag: str, processor: int) -> None:
    header = _header(path)
    if not header.startswith(b"\x7fELF") or int.from_bytes(header[18:20], "little") != processor:
        raise UserError(f"--{flag} {path} is not an ELF file for {_PROCESSORS[processor]}")


def _check_bitstream(path: Path, board: Board) -> None:
    header = _header(path)
    part = re.search(rb"\0b\0.(?:xc)?([\w-]+)\0c", header, re.DOTALL)
    if not header.startswith(_BIT_MAGIC) or not part:
        raise UserError(f"--bitstream {path} is not a .bit file from Vivado")
    if not board.part.removeprefix("xc").startswith(part[1].decode()):
        raise UserError(f"{path} is for the part {part[1].decode()}, and the {board.name} has {board.part}")


def check_kit(kit: Kit, board: Board, arm_only: bool) -> None:
    """Bootgen packs almost anything, and a board with a bad BOOT.BIN only stays silent."""
    if kit.pmufw and not _is_zynqmp(board):
        raise UserError(f"the {board.name} has no PMU: leave out --pmufw")
    missing = [f"--{flag}" for flag in _flags(board, arm_only) if getattr(kit, flag) is None]
    if missing and any(vars(kit).values()):
        raise UserError(f"{BOOT_IMAGE} needs {' and '.join(missing)} too")
    if kit.fsbl:
        _check_program(kit.fsbl, "fsbl", _AARCH64 if _is_zynqmp(board) else _ARM)
    if kit.pmufw:
        _check_program(kit.pmufw, "pmufw", _MICROBLAZE)
    if kit.bitstream:
        _check_bitstream(kit.bitstream, board)


def _pack(kit: Kit, board: Board, firmware: Path, output: Path) -> None:
    family = TARGETS[board.target].family
    parts = {
        "fsbl.elf": kit.fsbl,
        "pmufw.elf": kit.pmufw,
        "overlay.bit": kit.bitstream,
        "firmware.elf": firmware,
    }
    with tempfile.TemporaryDirectory(prefix="qcompile-boot-") as work:
        lines = []
        for name, attributes in _ATTRIBUTES[family].items():
            if source := parts[name]:
                shutil.copyfile(source, Path(work, name))  # a .bif file cannot quote every path
                lines.append(f"    [{attributes}] {name}\n")
        Path(work, "boot.bif").write_text(f"qcompile:\n{{\n{''.join(lines)}}}\n")
        command = [
            str(require("bootgen")),
            "-arch",
            _ARCHITECTURES[family],
            "-image",
            "boot.bif",
            "-o",
            output.name,
        ]
        done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode or not Path(work, output.name).exists():
            reason = done.stdout.decode(errors="replace").strip().splitlines()[-1:]
            raise UserError(f"bootgen could not make {BOOT_IMAGE} of those files: {''.join(reason)}")
        shutil.copyfile(Path(work, output.name), output)


def _manifest(card: Path) -> dict[str, str]:
    return json.loads((card / MANIFEST).read_bytes()) if (card / MANIFEST).is_file() else {}


def disown_if_replaced(card: Path) -> None:
    """A BOOT.BIN that the user has put in the place of ours is theirs."""
    manifest, path = _manifest(card), card / BOOT_IMAGE
    digest = manifest.pop(BOOT_IMAGE, None)
    if digest and path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() != digest:
        (card / MANIFEST).write_text(json.dumps(manifest, indent=1))


def provide(kit: Kit, board: Board, arm_only: bool, firmware: Path, card: Path) -> list[str]:
    """Puts BOOT.BIN beside `firmware`: a new one, or the one made for `card` before. Returns any notes."""
    output, earlier = firmware.with_name(BOOT_IMAGE), card / BOOT_IMAGE
    if kit.fsbl:
        _pack(kit, board, firmware, output)
        return []
    remedy = (
        f"build the kit from `qcompile overlay --target {board.target} --board {board.name}`, and give "
        + " and ".join(f"--{flag}" for flag in _flags(board, arm_only))
    )
    if not earlier.is_file():
        return [f"The card has no {BOOT_IMAGE}, so a board cannot start from it yet: {remedy}"]
    if BOOT_IMAGE not in _manifest(card):
        return [
            f"The card's {BOOT_IMAGE} is not from qcompile, and is kept. To replace it, move it, {remedy}"
        ]
    shutil.copyfile(earlier, output)
    packed = card / firmware.name
    if packed.is_file() and filecmp.cmp(packed, firmware, shallow=False):
        return []
    if packed.is_file():  # so that the next call sees the difference too
        shutil.copyfile(packed, firmware)
    return [f"The card's {BOOT_IMAGE} has the firmware of another board or release. To renew it, {remedy}"]
