"""The outside programs that some commands need, and the folder where their builds are kept."""

import os
import shutil
from pathlib import Path

from qcompile.quantizer.errors import UserError

DEBIAN_PACKAGES = {
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu picolibc-aarch64-linux-gnu",
    "aarch64-linux-gnu-objcopy": "gcc-aarch64-linux-gnu",
    "arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "arm-none-eabi-objcopy": "gcc-arm-none-eabi",
    "bootgen": "xilinx-bootgen",
    "fsck.vfat": "dosfstools",
    "g++": "g++",
    "gcc": "gcc libc6-dev",
    "git": "git",
    "iverilog": "iverilog",
    "make": "make",
    "mcopy": "mtools",
    "mdel": "mtools",
    "mdir": "mtools",
    "mmd": "mtools",
    "mformat": "mtools",
    "mkfs.vfat": "dosfstools",
    "mshowfat": "mtools",
    "qemu-system-aarch64": "qemu-system-arm",
    "qemu-system-arm": "qemu-system-arm",
    "tclsh": "tcl",
    "verilator": "verilator g++ make",
    "vvp": "iverilog",
    "yosys": "yosys",
}


def _find(name: str) -> str | None:
    # Debian keeps the FAT tools in sbin, which is not on an ordinary user's PATH.
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def require(name: str) -> Path:
    """The path of a program in `DEBIAN_PACKAGES`, or an error that says how to install it."""
    found = _find(name)
    if found is None:
        raise UserError(
            f"this needs the program {name}, which is not on your PATH. "
            f"On Debian or Ubuntu, install it with: sudo apt-get install {DEBIAN_PACKAGES[name]}"
        )
    return Path(found)


def missing_packages() -> list[str]:
    """What `scripts/test` has to install."""
    return sorted(
        {item for name, line in DEBIAN_PACKAGES.items() if not _find(name) for item in line.split()}
    )


def cache_folder() -> Path:
    """Where builds that can be made again are kept: $QCOMPILE_CACHE, or qcompile in the user's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("QCOMPILE_CACHE") or user_cache / "qcompile").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot make the cache folder {folder} ({error.strerror}): set QCOMPILE_CACHE to a writable one"
        ) from error
    return folder
