"""`qcompile sd`: firmware, models and inputs, in a folder or in a card image."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from qcompile import card_boot, card_inputs
from qcompile.compiler import bundle
from qcompile.compiler.program import Program
from qcompile.compiler.targets import Board, find_board
from qcompile.folder import check_file, check_folder, replacing_file, replacing_folder
from qcompile.quantizer.errors import UserError
from qcompile.sim.card import files
from qcompile.sim.card import image as fat
from qcompile.sim.card.firmware import build_firmware
from qcompile.sim.card.known_answer import with_known_answer

Progress = Callable[[str, int, int], None]
PathLike = str | os.PathLike[str]

FIRMWARE = "firmware.elf"
MAX_MODELS = 32  # as firmware/app/app.h has it

_KIND = "a card's files"
_FIRMWARE_DDR_BYTES = 5 << 20
_ARM_DEVICE_DDR_BYTES = 17 << 20
_SPARE_IMAGE_BYTES = 16 << 20


@dataclass(frozen=True)
class Card:
    board: Board
    files: tuple[str, ...]
    notes: tuple[str, ...]  # what the card lacks, and what the user should know about it


def make_card(
    folders: Sequence[PathLike],
    *,
    to: PathLike | None = None,
    image: PathLike | None = None,
    inputs: Sequence[PathLike] = (),
    board: str | None = None,
    fsbl: PathLike | None = None,
    bitstream: PathLike | None = None,
    pmufw: PathLike | None = None,
    check: bool = False,
    arm_only: bool = False,
    compare_arm: bool = False,
    frame_rate: float = 0,
    switch_frames: int = 0,
    progress: Progress | None = None,
) -> Card:
    """Fills the folder `to`, or the card image `image`, with compiled models and with inputs for them.

    The models and inputs of an earlier call are replaced. Its BOOT.BIN, and all other files, are kept.
    """
    if (to is None) == (image is None):
        raise UserError("give either a folder or a card image to fill")
    if arm_only and compare_arm:
        raise UserError("--compare-arm needs the overlay, which --arm-only leaves out: choose one")
    programs = _read_models([Path(folder) for folder in folders])
    chosen = find_board(programs[0].target, board)
    _check_ddr(programs, chosen, arm_only or compare_arm)
    kit = card_boot.Kit(*(None if path is None else Path(path) for path in (fsbl, bitstream, pmufw)))
    card_boot.check_kit(kit, chosen, arm_only)
    feeds, notes = card_inputs.open_feeds(programs, [Path(path) for path in inputs])
    settings = {
        "device": "arm" if arm_only else "both" if compare_arm else "overlay",
        "check": "yes" if check else "no",
        "frame_rate": max(round(frame_rate), int(frame_rate > 0)),
        "switch_frames": switch_frames,
    }
    spare_bytes = _SPARE_IMAGE_BYTES + sum(feed.result_bytes for feed in feeds)

    with _unpacked(Path(image), spare_bytes, progress) if image else nullcontext(Path(to or "")) as card:
        check_folder(card, kind=_KIND)
        card_boot.disown_if_replaced(card)
        with replacing_folder(card, _KIND) as staged:
            card_inputs.check_room(feeds, staged)
            shutil.copyfile(build_firmware(chosen, progress), staged / FIRMWARE)
            notes += card_boot.provide(kit, chosen, arm_only, staged / FIRMWARE, card)
            (staged / files.SETTINGS).write_text(_merged(settings, card / files.SETTINGS), "utf-8")
            for count, program in enumerate(programs):
                if check and progress:
                    progress("Computing each layer's checksum", count, len(programs))
                bundle.write(with_known_answer(program) if check else program, staged)
            card_inputs.write_feeds(feeds, staged, progress)
            names = sorted(
                path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()
            )
            retired = [path.with_suffix("") for path in card.glob("*" + bundle.PROGRAM_SUFFIX)]
        for folder in retired:
            with suppress(OSError):  # it is missing, or still holds files
                folder.rmdir()
    return Card(chosen, tuple(names), tuple(notes))


def _read_models(folders: Sequence[Path]) -> list[Program]:
    """Models with one name, such as two compiles of one network, are numbered."""
    if not 0 < len(folders) <= MAX_MODELS:
        raise UserError(f"a card holds 1 to {MAX_MODELS} models, not {len(folders)}")
    programs: dict[str, Program] = {}
    for folder in folders:
        program = bundle.read(folder)
        first = next(iter(programs.values()), program)
        if program.target != first.target:
            raise UserError(
                f"{folder} has target {program.target.name} and {folders[0]} has {first.target.name}: "
                "the models on one card need the same"
            )
        name, number = program.name, 1
        while bundle.file_stem(name).lower() in programs:
            number += 1
            name = f"{bundle.file_stem(program.name)[: bundle.MAX_STEM_CHARACTERS - 3]}-{number}"
        programs[bundle.file_stem(name).lower()] = replace(program, name=name)
    return list(programs.values())


def _check_ddr(programs: Sequence[Program], board: Board, uses_arm: bool) -> None:
    jobs = (
        each.scratch_bytes + each.input_bytes + each.output_bytes + each.batch * bundle.plan_arena(each)[1]
        for each in programs
    )
    needed = sum(len(each.code) + len(each.weights) for each in programs) + max(jobs)
    needed += _FIRMWARE_DDR_BYTES + uses_arm * _ARM_DEVICE_DDR_BYTES
    if needed > board.ddr_megabytes << 20:
        raise UserError(
            f"the models need {needed >> 20:,} MiB of DDR together, and the {board.name} has "
            f"{board.ddr_megabytes:,}: put fewer on the card"
        )


def _merged(settings: Mapping[str, object], earlier: Path) -> str:
    """Lines that the user added, and that no option covers, are kept."""
    text = earlier.read_bytes().decode("utf-8-sig", "replace") if earlier.is_file() else ""
    ours = re.compile(rf"\s*({'|'.join(settings)})\b", re.IGNORECASE)
    return files.settings_text(settings) + "".join(
        f"{line}\n" for line in text.splitlines() if not ours.match(line)
    )


@contextmanager
def _unpacked(image: Path, spare_bytes: int, progress: Progress | None) -> Iterator[Path]:
    """Yields a folder with the files of the image, if there is one yet, and then makes it of them anew."""
    check_file(image)
    if image.exists() and not fat.is_ours(image):
        raise UserError(f"{image} is not a card image that qcompile made: move it, or choose another name")
    with replacing_file(image) as staged, tempfile.TemporaryDirectory(dir=staged.parent) as work:
        if image.exists():
            fat.copy_out(image, Path(work))
        yield Path(work)
        if progress:
            progress("Making the image", 0, 1)
        fat.make_image(staged, Path(work), spare_bytes)
