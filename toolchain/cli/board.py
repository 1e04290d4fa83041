"""The commands about the hardware: `targets`, `overlay`, `synth` and `sd`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qcompile.cli import console
from qcompile.compiler.targets import BOARDS, TARGETS, Board, find_board, find_target
from qcompile.quantizer.errors import UserError


def targets(arguments: Namespace) -> None:
    boards = {name: [board for board in BOARDS.values() if board.target == name] for name in TARGETS}
    if arguments.json:
        console.say_json(
            {
                name: {
                    **asdict(target),
                    "macs_per_cycle": target.macs_per_cycle,
                    "boards": list(map(asdict, boards[name])),
                }
                for name, target in TARGETS.items()
            }
        )
        return
    console.table(
        (
            "Target",
            "Boards (the first is the default)",
            "Video input",
            "Clock, MHz",
            "MACs per cycle",
            "Peak GOP/s",
        ),
        (
            (
                name,
                ", ".join(dict.fromkeys([target.default_board, *(board.name for board in boards[name])])),
                "yes" if target.video else "no",
                target.clock_mhz,
                f"{target.macs_per_cycle:,}",
                f"{2 * target.macs_per_cycle * target.clock_mhz / 1000:,.0f}",
            )
            for name, target in TARGETS.items()
        ),
        left=3,
    )


def overlay(arguments: Namespace) -> None:
    from qcompile.folder import replacing_folder
    from qcompile.overlay_kit import write_kit

    target = find_target(arguments.target)
    board = find_board(target, arguments.board)
    with replacing_folder(arguments.output, "an overlay kit", keep_edits=True) as staged:
        write_kit(target, board, staged)
    console.field(
        "Wrote", f"{arguments.output}: the {target.name} overlay for the {board.name}; see its README.md"
    )
    if (arguments.output / "out").exists():
        console.warn(
            f"{arguments.output / 'out'} is from an earlier build, and is out of date until you build again"
        )
    console.next_command(f"{console.command('cd', arguments.output)} && vivado -mode batch -source build.tcl")


def synth(arguments: Namespace) -> int:
    from qcompile.synth import synthesize

    target = find_target(arguments.target)
    with console.progress() as progress:
        result = synthesize(target, progress)
    if arguments.json:
        console.say_json(result.to_json())
    else:
        console.table(
            ("Module", "Instances", "LUT", "FF", "BRAM36", "DSP"),
            (
                (name, instances, *(f"{count:,g}" for count in asdict(resources).values()))
                for name, instances, resources in (
                    *((module.name, module.instances, module.resources) for module in result.modules),
                    ("total", "", result.resources),
                    ("limit", "", result.limits),
                )
            ),
        )
        console.say()
        for title, path in (("Fabric", result.fabric), ("DSP clock", result.doubled_clock)):
            console.field(
                title, f"{path.delay_ns:.2f} ns of {path.limit_ns} allowed, {path.start} to {path.end}"
            )
        console.say(f"Measured by Yosys {result.yosys_version}, without routing: this is no proof of timing.")
    for problem in result.problems:
        console.warn(problem)
    return int(bool(result.problems))


def sd(arguments: Namespace) -> int:
    from qcompile.card import make_card
    from qcompile.model import Settings

    if arguments.boot and not arguments.image:
        raise UserError("--boot needs --image")
    # The firmware depends on the board, so by default it is the one that the models were compiled for.
    named = (arguments.board or Settings.load(folder).board for folder in arguments.folders)
    boards = {name for name in named if name}
    if len(boards) > 1 and len({BOARDS[name].target for name in boards if name in BOARDS}) == 1:
        raise UserError("the models were compiled for different boards: choose one with --board")

    with console.progress(quiet_seconds=1) as progress:
        card = make_card(
            arguments.folders,
            to=arguments.to,
            image=arguments.image,
            inputs=arguments.input,
            board=min(boards, default=None),
            fsbl=arguments.fsbl,
            bitstream=arguments.bitstream,
            pmufw=arguments.pmufw,
            check=arguments.check,
            arm_only=arguments.arm_only,
            compare_arm=arguments.compare_arm,
            frame_rate=arguments.frame_rate,
            switch_frames=arguments.switch_frames,
            progress=progress,
        )
    console.field("Wrote", f"{arguments.to or arguments.image}: {len(card.files)} files")
    for note in card.notes:
        console.field("Note", note)
    return (
        _boot(arguments.image, card.board, "none" if arguments.arm_only else arguments.boot)
        if arguments.boot
        else 0
    )


def _boot(image: Path, board: Board, overlay: Any) -> int:
    from qcompile.sim.qemu import boot_card

    with console.progress(quiet_seconds=1) as progress:
        progress("Running the firmware in QEMU", 0, 1)
        console.say()
        text = boot_card(image, board, overlay, progress, on_text=lambda line: console.say(line.rstrip()))
    console.say()
    if overlay == "rtl":
        console.field(
            "Note", "The overlay's times are simulated cycles. All other times in QEMU mean nothing."
        )
    else:
        console.field("Note", "These times mean nothing. To count the overlay's cycles, use --boot rtl.")
    return int(any(line.startswith("error: ") for line in text.splitlines()))
