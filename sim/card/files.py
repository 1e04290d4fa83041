"""The files on a card, other than the models: settings, inputs and results. See docs/formats.md."""

import math
from collections.abc import Mapping, Sequence
from ctypes import sizeof
from dataclasses import astuple, dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np

from qcompile.compiler import bundle, container
from qcompile.compiler.program import Program
from qcompile.compiler.records import FileHeader, FrameRecord, Magic, OutputRecord, SectionType
from qcompile.compiler.targets import Target

SETTINGS = "qcompile.txt"
INPUT_SUFFIX = ".qci"
VIDEO_SUFFIX = ".yuv"
VIDEO_CHECKSUMS_SUFFIX = ".qcv"
MAX_INPUTS = 30_000  # of one model: a FAT folder holds 65,536 entries, and a name can take two
MAX_NAME_CHARACTERS = 60  # the firmware keeps 255 bytes of UTF-8


@dataclass(frozen=True)
class Origin:
    """The picture that a frame was made from, as `FrameRecord` describes it."""

    x_scale: float = 1
    x_offset: float = 0
    y_scale: float = 1
    y_offset: float = 0
    width: float = 0
    height: float = 0


def settings_text(settings: Mapping[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in settings.items())


def write_input(
    folder: Path, program: Program, number: int, name: str, frame: Mapping[str, np.ndarray], origin: Origin
) -> None:
    """`frame` holds one sample of each of the model's inputs. A long name keeps its end."""
    data = container.Data()
    contents = [
        np.asarray(frame[spec.name], np.uint8 if spec.pixels else "<f4").tobytes() for spec in program.inputs
    ]
    inputs = data.records([data.add(content, len(content)) for content in contents])
    record = FrameRecord(data.text(name[-MAX_NAME_CHARACTERS:]), inputs, number, *astuple(origin))
    sections = {SectionType.FRAME: bytes(record), SectionType.DATA: bytes(data)}
    folder.mkdir(exist_ok=True)
    (folder / f"{number:05}{INPUT_SUFFIX}").write_bytes(container.pack(Magic.INPUT, program.target, sections))


def write_model(card: Path, program: Program, inputs: Mapping[str, np.ndarray]) -> Path:
    """The model, and an input file for each row of `inputs`. Returns the path of the program file."""
    path, _ = bundle.write(program, card)
    for number, rows in enumerate(zip(*inputs.values(), strict=True)):
        write_input(
            path.with_suffix(""), program, number, "input", dict(zip(inputs, rows, strict=True)), Origin()
        )
    return path


def write_video_checksums(video: Path, target: Target, checksums: Sequence[int]) -> None:
    sections = {SectionType.FRAME_CHECKSUMS: np.array(checksums, "<u4").tobytes()}
    video.with_suffix(VIDEO_CHECKSUMS_SUFFIX).write_bytes(container.pack(Magic.VIDEO, target, sections))


def read_outputs(results: bytes, program: Program) -> dict[str, np.ndarray]:
    """One model's outputs in a `RESnnnn.BIN`, a row for each frame in the order of their numbers.

    `program` is the one on that card: `bundle.read` gives it.
    """
    model_crc = FileHeader.from_buffer_copy(bundle.to_bytes(program)[0]).crc
    frames: list[list[tuple[int, np.ndarray]]] = [[] for _ in program.outputs]
    position = 0
    while position < len(results):
        record = OutputRecord.from_buffer_copy(results, position)
        position += sizeof(record)
        if record.model_crc == model_crc:
            frames[record.output].append(
                (record.frame, np.frombuffer(results, "<f4", record.elements, position))
            )
        position += 4 * record.elements
    return {
        name: np.array([values for _, values in sorted(rows, key=itemgetter(0))], np.float32).reshape(
            -1, *program.arrays[name]
        )
        for name, rows in zip(program.outputs, frames, strict=True)
    }


def output_bytes(program: Program) -> int:
    """What one frame adds to that file."""
    return sum(sizeof(OutputRecord) + 4 * math.prod(program.arrays[name]) for name in program.outputs)
