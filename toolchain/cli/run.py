"""`qcompile run`."""

import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from qcompile import answers, dense, drawing, running
from qcompile.cli import console
from qcompile.folder import check_file, replacing_file
from qcompile.model import CompiledModel
from qcompile.quantizer.data import Dataset, frames, open_dataset
from qcompile.quantizer.data.arrays import Spool
from qcompile.quantizer.errors import UserError
from qcompile.running import Run
from qcompile.sim.rtl import BenchOptions
from qcompile.sim.runner import Result

_FLAGS_OF = {"rtl": ("profile", "waveform", "waveform_cycles", "timeline"), "qemu": ("overlay", "uart")}
_STILLS_PER_SECOND = 30
_LISTED_IN_FULL = 8  # with more inputs than this, each gets one line
_SHOWN_VALUES = 8


def main(arguments: Namespace) -> int:
    _check_flags(arguments)
    model = CompiledModel(arguments.folder)
    dataset = open_dataset(arguments.inputs, model.program.inputs, labels=False)
    dataset = dataset.subset(range(min(arguments.limit or len(dataset), len(dataset))))
    runs = []
    with ExitStack() as stack:
        save = stack.enter_context(_saving(arguments.save)) if arguments.save else None
        draw = stack.enter_context(_drawing(arguments, model, dataset)) if arguments.draw else None
        setup = running.Setup(arguments.on, _bench_options(arguments, stack), arguments.overlay or "emulator")
        progress = stack.enter_context(console.progress(quiet_seconds=2))
        for run in running.run_batches(model, dataset, setup, progress):
            if save:
                save(run.outputs)
            if draw:
                draw(run)
            if not arguments.json:
                _show(run, arguments.uart, brief=len(dataset) > _LISTED_IN_FULL)
            runs.append(replace(run, outputs={}))

    whole = running.join(runs)
    if arguments.json:
        console.say_json(_as_json(whole, model, arguments))
    else:
        _summarise(whole, model, arguments)
    if whole.matches_reference is False:
        console.error(
            f"the outputs on {arguments.on} differ from the integer reference's. Unless files in "
            f"{arguments.folder} come from different compiles, that is a fault in qcompile"
        )
    return int(whole.matches_reference is False)


def _check_flags(arguments: Namespace) -> None:
    for executor, flags in _FLAGS_OF.items():
        for flag in flags:
            if getattr(arguments, flag) and arguments.on != executor:
                raise UserError(f"--{flag.replace('_', '-')} needs --on {executor}")
    inputs = {path.resolve() for path in arguments.inputs}
    for flag in ("save", "draw", "waveform", "timeline"):
        path = getattr(arguments, flag)
        if path and (path.resolve() in inputs or (path.is_file() and inputs & set(path.resolve().parents))):
            raise UserError(f"--{flag} {path} would write over the inputs: choose another name")
    if arguments.save and arguments.save.suffix != ".npz":
        raise UserError(f"--save writes an .npz file, and {arguments.save} is not named as one")


def _bench_options(arguments: Namespace, stack: ExitStack) -> BenchOptions:
    waveform, timeline = (
        stack.enter_context(replacing_file(path)) if path else None
        for path in (arguments.waveform, arguments.timeline)
    )
    cycles = arguments.waveform_cycles or BenchOptions.waveform_cycles
    return BenchOptions(waveform=waveform, waveform_cycles=cycles, timeline=timeline)


@contextmanager
def _saving(path: Path) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Rows wait on disk, since a video's dense outputs can be larger than memory."""
    check_file(path)
    spools: dict[str, Spool] = {}

    def add(outputs: Mapping[str, np.ndarray]) -> None:
        for name, rows in outputs.items():
            if name not in spools:
                spools[name] = Spool(name)
            spools[name].append(rows)

    yield add
    # Not numpy.savez, which takes an output called "file" for its own argument.
    with replacing_file(path) as staged, zipfile.ZipFile(staged, "w") as archive:
        for name, spool in spools.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, spool.finish().view())


@contextmanager
def _drawing(arguments: Namespace, model: CompiledModel, dataset: Dataset) -> Iterator[Callable[[Run], None]]:
    spec, output = answers.image_input(model.program.inputs), model.program.outputs[0]
    blank = np.broadcast_to(0, model.program.arrays[output])
    if spec is None or not (model.classes.count or dense.as_map(blank, spec) is not None):
        raise UserError(
            "--draw needs a model from images to classes, to a map such as a mask, or to boxes "
            "(compile a detector with --detect)"
        )
    videos = [path for path in arguments.inputs if path.suffix.lower() in frames.VIDEO_SUFFIXES]
    rate = frames.VideoFile(videos[0]).frames_per_second if videos else _STILLS_PER_SECOND
    indices = iter(range(len(dataset)))
    with drawing.open_sink(arguments.draw, dataset, rate) as sink:

        def draw(run: Run) -> None:
            for guesses, values, index in zip(run.answers, run.outputs[output], indices, strict=False):
                picture = dataset.picture(index)
                assert picture is not None
                if guesses is not None:
                    sink(index, drawing.draw(picture, guesses))
                elif (layout := dense.as_map(values.reshape(blank.shape), spec)) is not None:
                    sink(index, dense.draw(picture, layout, spec))

        yield draw


def _show(run: Run, uart: bool, brief: bool) -> None:
    lines = run.uart.splitlines() if uart else []
    for row, (name, guesses) in enumerate(zip(run.names, run.answers, strict=True)):
        if guesses is None:
            details = [_describe(output, values[row]) for output, values in run.outputs.items()]
        elif brief:
            shown = guesses if guesses and guesses[0].box else guesses[:1]
            details = [f"{guess.name.split(',')[0]} {guess.score:.1%}" for guess in shown]
        else:
            details = [
                f"{guess.score:6.1%}  {guess.name}"
                + ("  at ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*guess.box) if guess.box else "")
                for guess in guesses
            ]
        details = details or ["no boxes"]
        lines += [f"{name}: {'; '.join(details)}"] if brief else [name, *(f"  {line}" for line in details)]
    console.say_all(lines)


def _describe(name: str, values: np.ndarray) -> str:
    if values.size <= _SHOWN_VALUES:
        return f"{name} = {', '.join(f'{value:.6g}' for value in values.ravel())}"
    return (
        f"{name} {list(values.shape)} from {values.min():.4g} to {values.max():.4g}, mean {values.mean():.4g}"
    )


def _summarise(run: Run, model: CompiledModel, arguments: Namespace) -> None:
    timing = run.timing
    if timing and arguments.profile:
        console.say()
        _show_profile(timing)
    written = [
        str(path) for path in (arguments.save, arguments.draw, arguments.waveform, arguments.timeline) if path
    ]
    if timing or run.matches_reference or written:
        console.say()
    if timing:
        console.field(
            "Speed",
            f"{timing.fps:,.1f} fps, {timing.latency_ms:.4g} ms for a batch of {timing.batch}: "
            f"{timing.cycles_per_frame:,.0f} cycles a frame at {timing.clock_mhz} MHz, in simulation",
        )
        console.field("DDR", f"{timing.ddr_bytes_per_frame / 1e6:,.3f} MB a frame, on the {model.board.name}")
        if model.arm_operators:
            console.field("Not counted", f"the ARM's {', '.join(model.arm_operators)}")
    if run.matches_reference:
        console.field("Checked", f"the outputs on {arguments.on} match the integer reference")
    if written:
        console.field("Wrote", ", ".join(written))
    if model.program.detection and not arguments.draw:
        console.say("To see the boxes on the pictures, add --draw FOLDER")


def _show_profile(timing: Result) -> None:
    def row(name: str, cycles: float, *parts: float) -> tuple[str, ...]:
        shares = (f"{part / max(cycles, 1):.0%}" for part in parts)
        return name, f"{cycles:,.0f}", f"{cycles / timing.cycles_per_frame:.1%}", *shares

    counters = np.array(
        [
            (
                layer.cycles,
                layer.steps,
                layer.token_wait_cycles,
                layer.weight_wait_cycles,
                layer.bank_wait_cycles,
            )
            for layer in timing.profile
        ]
    ).reshape(-1, 5)
    console.table(
        ("Layer", "Cycles", "Of the frame", "Array busy", "Waits for data", "For weights", "For banks"),
        [
            *(row(layer.name, *counts) for layer, counts in zip(timing.profile, counters, strict=True)),
            row("all layers", *counters.sum(axis=0)),
        ],
    )


def _as_json(run: Run, model: CompiledModel, arguments: Namespace) -> dict[str, Any]:
    content: dict[str, Any] = {
        "model": model.program.name,
        "target": model.program.target.name,
        "board": model.board.name,
        "on": arguments.on,
        "frames": len(run.names),
        "matches_reference": run.matches_reference,
    }
    if timing := run.timing:
        figures = ("batch", "cycles_per_frame", "clock_mhz", "fps", "latency_ms", "ddr_bytes_per_frame")
        content |= {name: getattr(timing, name) for name in figures}
        content |= {"arm_operators": model.arm_operators, "profile": list(map(asdict, timing.profile))}
    if arguments.uart:
        content["uart"] = run.uart
    content["results"] = [
        {"input": name, "answers": None if guesses is None else list(map(asdict, guesses))}
        for name, guesses in zip(run.names, run.answers, strict=True)
    ]
    return content
