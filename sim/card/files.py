"""The files on a card, other than the models: settings, inputs and results. See docs/formats.md."""

import math
from collections.abc import Mapping, Sequence
from ctypes import sizeof
from dataclasses import astuple, dataclass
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


def read_outputs(results: bytes, program: Program) -> tuple[list[int], dict[str, np.ndarray]]:
    """The numbers of one model's frames in a `RESnnnn.BIN`, and its outputs with a row for each.

    `program` is the one on that card: `bundle.read` gives it. A frame that is cut short is left out.
    """
    model_crc = FileHeader.from_buffer_copy(bundle.to_bytes(program)[0]).crc
    numbers = []
    rows: list[list[np.ndarray]] = [[] for _ in program.outputs]
    position = 0
    while position + sizeof(OutputRecord) <= len(results):
        record = OutputRecord.from_buffer_copy(results, position)
        start = position + sizeof(record)
        position = start + 4 * record.elements
        if record.model_crc == model_crc and position <= len(results):
            rows[record.output].append(np.frombuffer(results, "<f4", record.elements, start))
            if record.output == len(rows) - 1:
                numbers.append(record.frame)
    return numbers, {
        name: np.array(values[: len(numbers)], np.float32).reshape(-1, *program.arrays[name])
        for name, values in zip(program.outputs, rows, strict=True)
    }


def output_bytes(program: Program) -> int:
    """What one frame adds to that file."""
    return sum(sizeof(OutputRecord) + 4 * math.prod(program.arrays[name]) for name in program.outputs)
