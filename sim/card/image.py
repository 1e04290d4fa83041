"""Card images: an MBR and one FAT partition, made and read with dosfstools and mtools, with no mounting."""

import os
import struct
import subprocess
from pathlib import Path

from qcompile.quantizer.errors import UserError
from qcompile.sim.programs import require

SECTOR_BYTES = 512
PARTITION_BYTES = 1 << 20  # where the partition starts
SMALLEST_BYTES = 64 << 20
SIGNATURE = b"QCMP"  # the MBR's disk identifier

_SIGNATURE_OFFSET = 440
_PARTITION_TYPES = {16: 0x0E, 32: 0x0C}
_FILES_PER_COMMAND = 500
_CLUSTER_BYTES = 4096  # up to 8 GiB
_TABLES_RATIO = 1.05


def _run(program: str, *arguments: str | Path) -> bytes:
    # mtools reads long names in the locale's encoding.
    environment = os.environ | {"LC_ALL": "C.UTF-8", "MTOOLS_SKIP_CHECK": "1"}
    done = subprocess.run(
        [require(program), *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=environment
    )
    if done.returncode:
        raise UserError(f"{program} failed on the card image: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def mtools(program: str, image: Path, *arguments: str | Path) -> bytes:
    return _run(program, "-i", f"{image.absolute()}@@{PARTITION_BYTES}", *arguments)


def size_for(folder: Path, spare_bytes: int) -> int:
    """A power of two, since QEMU takes no other size."""
    content = sum(path.stat().st_size + _CLUSTER_BYTES for path in folder.rglob("*"))
    needed = int((content + spare_bytes) * _TABLES_RATIO) + 2 * PARTITION_BYTES
    return max(SMALLEST_BYTES, 1 << (needed - 1).bit_length())


def format_image(image: Path, size_bytes: int, fat_bits: int = 32) -> None:
    first, sectors = PARTITION_BYTES // SECTOR_BYTES, (size_bytes - PARTITION_BYTES) // SECTOR_BYTES
    use_lba = b"\xfe\xff\xff"
    partition = struct.pack("<B3sB3sII", 0x80, use_lba, _PARTITION_TYPES[fat_bits], use_lba, first, sectors)
    with image.open("wb") as file:
        file.write(bytes(_SIGNATURE_OFFSET) + SIGNATURE + bytes(2) + partition.ljust(64, b"\0") + b"\x55\xaa")
        file.truncate(size_bytes)
    layout = ("-F", str(fat_bits), "--offset", str(first), "-h", str(first))
    _run("mkfs.vfat", *layout, "-n", "QCOMPILE", "--invariant", image.absolute())


def copy_in(image: Path, folder: Path, inside: str = "::") -> None:
    """Everything in `folder`, in the order of its names, which is the order that the firmware takes."""
    entries = sorted(folder.absolute().iterdir())
    plain = [path for path in entries if not path.is_dir()]
    for start in range(0, len(plain), _FILES_PER_COMMAND):
        mtools("mcopy", image, "-Q", "-m", *plain[start : start + _FILES_PER_COMMAND], inside)
    for path in entries:
        if path.is_dir():
            mtools("mmd", image, f"{inside}/{path.name}")
            copy_in(image, path, f"{inside}/{path.name}")


def copy_out(image: Path, folder: Path) -> None:
    mtools("mcopy", image, "-s", "-Q", "-m", "::*", folder.absolute())


def make_image(image: Path, folder: Path, spare_bytes: int) -> None:
    format_image(image, size_for(folder, spare_bytes))
    copy_in(image, folder)


def is_ours(image: Path) -> bool:
    with image.open("rb") as file:
        return file.read(SECTOR_BYTES)[_SIGNATURE_OFFSET:].startswith(SIGNATURE)


def read_file(image: Path, name: str) -> bytes:
    return mtools("mcopy", image, f"::{name}", "-")
