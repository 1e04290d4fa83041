"""Runs a dataset, a batch at a time, on the integer reference or on one of the simulations of the chip."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from qcompile import answers
from qcompile.compiler.program import Program, Segment
from qcompile.evaluation import batch_size
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Host
from qcompile.sim import runner
from qcompile.sim.rtl import BenchOptions
from qcompile.sim.runner import LayerProfile, Result

if TYPE_CHECKING:
    from qcompile.model import CompiledModel

Executor = Literal["reference", "emulator", "rtl", "qemu"]
Progress = Callable[[str, int, int], None]

_PROGRESS_STEPS = 1000  # for each batch
# The firmware's exp and division round differently from numpy's.
_ARM_TOLERANCE = 1e-4
_REQUANTIZED_TOLERANCE = 0.02  # where such a float goes back to the overlay, it can round to another integer


@dataclass(frozen=True)
class Setup:
    on: Executor = "reference"
    bench: BenchOptions = field(default_factory=BenchOptions)  # for "rtl"; only the first batch is recorded
    overlay: Literal["emulator", "rtl"] = "emulator"  # what is behind the registers for "qemu"


@dataclass(frozen=True, eq=False)
class Run:
    """What some inputs gave."""

    names: tuple[str, ...]
    outputs: dict[str, np.ndarray]  # named and laid out as the source model's, with a row for each input
    answers: tuple[tuple[answers.Guess, ...] | None, ...]  # each input's best classes, or its boxes
    timing: Result | None  # cycles and DDR traffic, from the RTL only
    matches_reference: bool | None  # None on the reference itself, or if the folder holds none
    uart: str = ""  # what the firmware printed, on "qemu"


def run_batches(
    model: CompiledModel, dataset: Dataset, setup: Setup, progress: Progress | None = None
) -> Iterator[Run]:
    if setup.on not in get_args(Executor):
        raise UserError(f"cannot run on {setup.on!r}: choose one of {', '.join(get_args(Executor))}")
    program = model.program
    size = batch_size(program.inputs, [program.arrays[name] for name in program.outputs])
    size += -size % program.batch
    count = -(-len(dataset) // size)
    for number, batch in enumerate(dataset.batches(size)):

        def report(stage: str, done: int, total: int, number: int = number) -> None:
            if progress:
                steps = number * _PROGRESS_STEPS + done * _PROGRESS_STEPS // max(total, 1)
                progress(stage, steps, count * _PROGRESS_STEPS if total > 1 or count > 1 else 1)

        outputs, timing, uart = _execute(model, batch, setup, report)
        setup = replace(setup, bench=BenchOptions())
        matches = None
        if setup.on != "reference" and model.has_reference:
            matches = _same(program, outputs, model.reference.run(batch), setup.on)
        indices = range(number * size, min((number + 1) * size, len(dataset)))
        guesses = []
        for row, index in enumerate(indices):
            picture_size = dataset.picture_size(index) if program.detection else None
            frame = {name: values[row] for name, values in outputs.items()}
            guesses.append(answers.interpret(program, frame, picture_size) if model.classes.count else None)
        # The source model's batch axis, of length 1, is the axis of the inputs here.
        rows = {name: x[:, 0] if x.shape[1:2] == (1,) else x for name, x in outputs.items()}
        yield Run(dataset.names[indices.start : indices.stop], rows, tuple(guesses), timing, matches, uart)


def _execute(
    model: CompiledModel, batch: Batch, setup: Setup, progress: Progress
) -> tuple[Batch, Result | None, str]:
    match setup.on:
        case "reference":
            progress("Running", 0, 1)
            return model.reference.run(batch), None, ""
        case "emulator":
            return runner.emulate(model.program, batch, progress).outputs, None, ""
        case "rtl":
            result = runner.simulate(model.program, batch, model.board, setup.bench, progress)
            return result.outputs, replace(result, outputs={}), ""
        case "qemu":
            from qcompile.sim import qemu

            booted = qemu.run(model.program, batch, setup.overlay, model.board, progress)
            return booted.outputs, None, booted.console


def _firmware_tolerance(program: Program) -> float:
    from_first_float = list(dropwhile(lambda step: not isinstance(step, Host), program.steps))
    if any(isinstance(step, Segment) for step in from_first_float):
        return _REQUANTIZED_TOLERANCE
    return _ARM_TOLERANCE if from_first_float else 0


def _same(program: Program, actual: Batch, expected: Batch, on: Executor) -> bool:
    tolerance = _firmware_tolerance(program) if on == "qemu" else 0
    return all(
        np.allclose(actual[name], values, tolerance, tolerance * np.abs(values).max(), equal_nan=True)
        for name, values in expected.items()
    )


def _mean[Counters: (Result, LayerProfile)](parts: Sequence[Counters], weights: Sequence[int]) -> Counters:
    means: dict[str, Any] = {
        item.name: float(np.average([getattr(part, item.name) for part in parts], weights=weights))
        for item in fields(parts[0])
        if item.type is float
    }
    return replace(parts[0], **means)


def mean_timing(runs: Sequence[Run]) -> Result | None:
    timings = [run.timing for run in runs if run.timing]
    if not timings:
        return None
    weights = [len(run.names) for run in runs]
    layers = zip(*(timing.profile for timing in timings), strict=True)
    profile = tuple(
        replace(_mean(parts, weights), checksum=sum(part.checksum for part in parts) % (1 << 32))
        for parts in layers
    )
    return replace(_mean(timings, weights), profile=profile)


def join(runs: Sequence[Run]) -> Run:
    return Run(
        names=tuple(name for run in runs for name in run.names),
        outputs={name: np.concatenate([run.outputs[name] for run in runs]) for name in runs[0].outputs},
        answers=tuple(answer for run in runs for answer in run.answers),
        timing=mean_timing(runs),
        matches_reference=runs[0].matches_reference and all(run.matches_reference for run in runs),
        uart="".join(run.uart for run in runs),
    )
