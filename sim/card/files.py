"""The files on a card, other than the models: settings, inputs and results. See docs/formats.md."""

import math
from collections.abc import Mapping, Sequence
from ctypes import sizeof
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from qcompile.compiler import container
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
    """Column `x` of the model's input is column `x * x_scale + x_offset` of the picture it was made from."""

    x_scale: float = 1
    x_offset: float = 0
    y_scale: float = 1
    y_offset: float = 0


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


def write_video_checksums(video: Path, target: Target, checksums: Sequence[int]) -> None:
    sections = {SectionType.FRAME_CHECKSUMS: np.array(checksums, "<u4").tobytes()}
    video.with_suffix(VIDEO_CHECKSUMS_SUFFIX).write_bytes(container.pack(Magic.VIDEO, target, sections))


def read_outputs(results: bytes, program: Program, program_file: bytes) -> dict[int, dict[str, np.ndarray]]:
    """One model's outputs in a `RESnnnn.BIN`, by frame. `program_file` is the `.qcp` file on the card."""
    model_crc = FileHeader.from_buffer_copy(program_file).crc
    frames: dict[int, dict[str, np.ndarray]] = {}
    position = 0
    while position < len(results):
        record = OutputRecord.from_buffer_copy(results, position)
        position += sizeof(record)
        if record.model_crc == model_crc:
            name = program.outputs[record.output]
            values = np.frombuffer(results, "<f4", record.elements, position)
            frames.setdefault(record.frame, {})[name] = values.reshape(program.arrays[name])
        position += 4 * record.elements
    return frames


def output_bytes(program: Program) -> int:
    """What one frame adds to that file."""
    return sum(sizeof(OutputRecord) + 4 * math.prod(program.arrays[name]) for name in program.outputs)
