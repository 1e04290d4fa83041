"""Builds the Verilator bench on first use, and keeps it in the cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from qcompile import rtl
from qcompile.compiler.isa import Region
from qcompile.compiler.registers import Control, Register, Status
from qcompile.compiler.targets import Target
from qcompile.quantizer.errors import UserError
from qcompile.sim.programs import cache_folder, require

RTL_FOLDER = Path(rtl.__file__).parent
BENCH_FOLDER = Path(__file__).parent / "bench"
LIBRARY = "bench.so"
LOG_TAIL_LINES = 40


@dataclass(frozen=True)
class Build:
    """What to build, beyond the target. Each variant has its own place in the cache."""

    rtl_folder: Path = RTL_FOLDER
    waveform: bool = False
    waveform_levels: int = 2  # the overlay and its engines; the lanes below them would take gigabytes
    coverage: bool = False
    optimise: bool = True  # without, it builds faster and runs slower


def build_bench(
    target: Target, build: Build, progress: Callable[[str, int, int], None] | None = None
) -> Path:
    """The path of the shared library."""
    verilator = require("verilator").resolve()
    paths = [*build.rtl_folder.glob("qc_*.v"), *build.rtl_folder.glob("qc_*.vh"), *BENCH_FOLDER.iterdir()]
    sources = {path.name: path.read_bytes() for path in sorted(paths, key=lambda path: path.name)}
    arguments = _arguments(target, build, list(sources))
    key = hashlib.sha256(repr((str(verilator), verilator.stat().st_mtime, arguments, sources)).encode())
    folder = cache_folder() / "bench"
    folder.mkdir(exist_ok=True)
    library = folder / f"{target.name}-{key.hexdigest()[:16]}.so"
    if library.exists():
        return library
    stage = f"Building the {target.name} simulator (once)"
    if progress:
        progress(stage, 0, 1)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            _compile([str(verilator), *arguments], sources, library)
            Path(lock.name).unlink()  # whoever comes later finds the library, and needs no lock
    if progress:
        progress(stage, 1, 1)
    return library


def _arguments(target: Target, build: Build, names: list[str]) -> list[str]:
    defines = {
        "BUS_BYTES": target.bus_bytes,
        "QUARTER_CYCLE_PS": round(250_000 / target.clock_mhz),
        "REGIONS": len(Region),
        "WRITABLE_REGIONS": 1 << Region.SCRATCH | 1 << Region.OUTPUT,
        "REGISTER_CONTROL": Register.CONTROL,
        "REGISTER_STATUS": Register.STATUS,
        "REGISTER_REGION_BASE": Register.REGION_BASE,
        "REGISTER_REGION_BYTES": Register.REGION_BYTES,
        "CONTROL_START": Control.START,
        "STATUS_DONE": Status.DONE,
    }
    flags = " ".join(["-fPIC -fvisibility=hidden -std=c++17", *(f"-D{k}={v:d}" for k, v in defines.items())])
    level = "-O2" if build.optimise else "-O0"
    return [
        *("--cc", "--exe", "--top-module", "qc_overlay", "--Mdir", ".", "-o", LIBRARY),
        *("-O3", "--x-assign", "unique", "--x-initial", "unique", "--timescale", "1ps/1ps"),
        *("--output-split", "100000", "--output-split-cfuncs", "2000"),
        *("-Wno-fatal", "-Wno-lint", "-Wno-style", "-CFLAGS", flags, "-LDFLAGS", "-shared"),
        *("--build", "-MAKEFLAGS", f"CXX=g++ LINK=g++ AR=ar OBJCACHE= OPT_GLOBAL=-O0 OPT_FAST={level}"),
        *(["--trace", "--trace-depth", str(build.waveform_levels)] if build.waveform else []),
        *(["--coverage-line"] if build.coverage else []),
        *(f"-G{name}={value}" for name, value in target.verilog_parameters().items()),
        *(name for name in names if name.endswith((".vlt", ".v", ".cpp"))),
    ]


def _compile(command: list[str], sources: dict[str, bytes], library: Path) -> None:
    require("g++"), require("make")
    # OMP_NUM_THREADS is how users, and `nproc`, say that a machine is shared.
    jobs = os.environ.get("OMP_NUM_THREADS") or str(os.cpu_count())
    command = [*command, "-j", jobs]
    # Make cannot work in a folder whose path has a space, as the cache's may.
    with tempfile.TemporaryDirectory(prefix="qcompile-bench-") as work:
        for name, content in sources.items():
            Path(work, name).write_bytes(content)
        done = subprocess.run(command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            log = "\n".join(done.stdout.decode(errors="replace").splitlines()[-LOG_TAIL_LINES:])
            raise UserError(f"Verilator (5.006 or later is needed) could not build the simulator:\n{log}")
        shutil.move(Path(work, LIBRARY), library.with_suffix(".part"))
    library.with_suffix(".part").replace(library)
