"""Builds a board's firmware on first use, and keeps it in the cache."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from qcompile import firmware
from qcompile.compiler import bundle
from qcompile.compiler.c_header import board_macro
from qcompile.compiler.targets import TARGETS, Board
from qcompile.quantizer.errors import UserError
from qcompile.sim.card import self_test
from qcompile.sim.programs import DEBIAN_PACKAGES, cache_folder, require

FOLDER = Path(firmware.__file__).parent
LOG_TAIL_LINES = 20

# A fused multiply-add rounds once where the host's operators round twice.
C_FLAGS = ("-std=c11", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra")


@dataclass(frozen=True)
class Cpu:
    folder: str  # in firmware/board
    compiler: str
    flags: tuple[str, ...]


CPUS = {
    "zynq7000": Cpu(
        "a9", "arm-none-eabi-gcc", ("-mcpu=cortex-a9", "-marm", "-mfpu=neon", "-mfloat-abi=hard")
    ),
    "zynqmp": Cpu(
        "a53",
        "aarch64-linux-gnu-gcc",
        ("-mcpu=cortex-a53", "--specs=picolibc.specs", "-fno-pie", "-no-pie", "-fno-stack-protector"),
    ),
}


def self_test_files(board: Board) -> dict[str, bytes]:
    """What `app/self_test.S` embeds."""
    names = ("self_test" + bundle.PROGRAM_SUFFIX, "self_test" + bundle.WEIGHTS_SUFFIX)
    return dict(zip(names, bundle.to_bytes(self_test.program(TARGETS[board.target])), strict=True))


def build_firmware(board: Board, progress: Callable[[str, int, int], None] | None = None) -> Path:
    """The path of the ELF file, which is the same for the board and for QEMU.

    A later compiler's new warning must not stop a user, so warnings go to a `.log` file beside it.
    """
    cpu = CPUS[TARGETS[board.target].family]
    compiler = require(cpu.compiler).resolve()
    parts = ("include", "lib", "app", "board", f"board/{cpu.folder}")
    paths = [path for part in parts for path in sorted((FOLDER / part).iterdir()) if path.is_file()]
    sources = {path.relative_to(FOLDER).as_posix(): path.read_bytes() for path in paths}
    sources |= self_test_files(board)
    command = [
        *(str(compiler), *cpu.flags, *C_FLAGS, "-O2", "-ffunction-sections", "-fdata-sections"),
        *(f"-DBOARD={board_macro(board.name)}", *(f"-I{part}" for part in parts)),
    ]
    key = hashlib.sha256(repr((compiler.stat().st_mtime, command, sources)).encode())
    elf = cache_folder() / "firmware" / f"{board.name}-{key.hexdigest()[:16]}.elf"
    if not elf.exists():
        elf.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=elf.parent) as work:
            stage = f"Building the {board.name} firmware (once)"
            log = _compile(
                cpu, command, sources, Path(work), lambda *done: progress and progress(stage, *done)
            )
            elf.with_suffix(".log").write_text(log)
            Path(work, "firmware.elf").replace(elf)
    return elf


def _compile(
    cpu: Cpu, command: list[str], sources: dict[str, bytes], work: Path, report: Callable[[int, int], object]
) -> str:
    def run(*arguments: str) -> str:
        done = subprocess.run([*command, *arguments], cwd=work, capture_output=True, text=True)
        if done.returncode:
            log = "\n".join(done.stderr.splitlines()[-LOG_TAIL_LINES:])
            raise UserError(
                f"{cpu.compiler} could not build the firmware. It needs its C library too "
                f"(sudo apt-get install {DEBIAN_PACKAGES[cpu.compiler]}):\n{log}"
            )
        return done.stderr

    for name, content in sources.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    units = [name for name in sources if name.endswith((".c", ".S"))]
    logs = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for log in pool.map(lambda name: run("-c", name, "-o", f"{name}.o"), units):
            logs.append(log)
            report(len(logs), len(units))
    linking = (
        "-nostartfiles",
        "-static",
        "-Tboard/image.ld",
        "-Wl,--gc-sections,--build-id=none,-znoexecstack",
    )
    return "".join(logs) + run(*linking, *(f"{name}.o" for name in units), "-lm", "-o", "firmware.elf")
