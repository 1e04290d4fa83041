"""A Program as two files, `NAME.qcp` (instructions and tables) and `NAME.qcw` (weights), and back."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from ctypes import sizeof
from pathlib import Path
from typing import Any

import numpy as np

from qcompile.compiler import container
from qcompile.compiler.isa import Element, Region
from qcompile.compiler.program import KnownAnswer, Placement, Program, Segment, Step
from qcompile.compiler.records import (
    ARRAY_ALIGNMENT,
    ArrayRecord,
    AttributeRecord,
    FileHeader,
    InputKind,
    InputRecord,
    KnownAnswerRecord,
    Layout,
    Magic,
    MapRecord,
    ModelRecord,
    Order,
    Record,
    SectionType,
    Span,
    StepKind,
    StepRecord,
    ValueType,
)
from qcompile.compiler.targets import TARGETS, Target
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Host, Input, Pixels, ToArray, ToMap, Video
from qcompile.quantizer.int_graph import Tensor
from qcompile.quantizer.video import frame_bytes

PROGRAM_SUFFIX = ".qcp"
WEIGHTS_SUFFIX = ".qcw"
CARD_FOLDER = "sdcard"
MAX_STEM_CHARACTERS = 48


def file_stem(name: str) -> str:
    """A model's name, cut down to what is safe on any card."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:MAX_STEM_CHARACTERS].strip("._-") or "model"


def to_bytes(program: Program) -> tuple[bytes, bytes]:
    """The program file and the weight file."""
    weights = container.pack(Magic.WEIGHTS, program.target, {SectionType.WEIGHTS: program.weights})
    sections = _Writer(program).sections(FileHeader.from_buffer_copy(weights).crc)
    return container.pack(Magic.PROGRAM, program.target, sections), weights


def write(program: Program, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / (file_stem(program.name) + suffix) for suffix in (PROGRAM_SUFFIX, WEIGHTS_SUFFIX)]
    for path, content in zip(paths, to_bytes(program), strict=True):
        path.write_bytes(content)
    return paths


def find(path: Path) -> Path:
    """The program file that `path` means: itself, or the only one in it or in its `sdcard` folder."""
    if path.is_file():
        return path.with_suffix(PROGRAM_SUFFIX) if path.suffix == WEIGHTS_SUFFIX else path
    if not path.is_dir():
        raise UserError(f"{path} does not exist")
    folder = path / CARD_FOLDER if (path / CARD_FOLDER).is_dir() else path
    found = sorted(file for file in folder.glob("*" + PROGRAM_SUFFIX) if not file.name.startswith("."))
    if not found:
        raise UserError(f"{path} holds no compiled model: give the folder that qcompile wrote")
    if len(found) > 1:
        raise UserError(f"{folder} holds several models: name one of {', '.join(f.name for f in found)}")
    return found[0]


def read(path: Path, target: Target | None = None) -> Program:
    """Reads the model that `find` finds. With `target`, a model for any other is refused."""
    path = find(path)
    weights_path = path.with_suffix(WEIGHTS_SUFFIX)
    try:
        header, sections = container.unpack(path.read_bytes(), Magic.PROGRAM, str(path))
        target = _check_target(header, target, path)
        weights_header, weights = container.unpack(
            weights_path.read_bytes(), Magic.WEIGHTS, str(weights_path)
        )
        reader = _Reader(sections)
        if reader.model.weights_crc != weights_header.crc:
            raise UserError(f"{weights_path} is from another compile than {path.name}: copy both again")
        return reader.program(target, weights[SectionType.WEIGHTS])
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is malformed ({error}): compile it again") from error


def _check_target(header: FileHeader, wanted: Target | None, path: Path) -> Target:
    named = next((target for target in TARGETS.values() if target.code == header.target), None)
    target = wanted or named
    if target is None or target.code != header.target:
        found = named.name if named else hex(header.target)
        raise UserError(f"{path} has target {found}, not {wanted.name if wanted else ', '.join(TARGETS)}")
    if target.geometry != header.geometry:
        raise UserError(
            f"{path} has geometry {header.geometry:#x}, and {target.name} has {target.geometry:#x}: "
            "compile it again"
        )
    return target


def input_frame_bytes(program: Program, source: Input) -> int:
    """The size of one frame of an input as the user holds it: pixels, a YUV frame or float32 values."""
    if source.video:
        return frame_bytes(source.video)
    if source.pixels:
        placement = program.placements.get(source.name)
        return math.prod(placement.tensor.shape if placement else source.source_shape)
    return 4 * math.prod(program.arrays[source.name])


def plan_arena(program: Program) -> tuple[dict[str, int], int]:
    """Gives each array that is not constant its offset in one frame's working memory, and the total."""
    born, last_use = {}, {}
    for index, step in enumerate(program.steps):
        if not isinstance(step, Segment):
            born[step.output] = index
            last_use.update(dict.fromkeys((step.output, *step.inputs), index))
    last_use.update(dict.fromkeys(program.outputs, len(program.steps)))

    offsets: dict[str, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last use
    total = 0
    for name in sorted(program.arrays, key=lambda name: born.get(name, -1)):
        if name in program.constants:
            continue
        size = math.ceil(4 * math.prod(program.arrays[name]) / ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT
        live = sorted(entry for entry in live if entry[2] >= born.get(name, -1))
        offset = 0
        for start, end, _ in live:
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[name] = offset
        live.append((offset, offset + size, last_use.get(name, -1)))
        total = max(total, offset + size)
    return offsets, total


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.data = container.Data()
        self.text, self.numbers, self.records = self.data.text, self.data.numbers, self.data.records
        self.shapes = {**program.arrays, **{name: value.shape for name, value in program.constants.items()}}
        self.array_index = {name: index for index, name in enumerate(self.shapes)}
        self.map_index = {name: index for index, name in enumerate(program.placements)}

    def sections(self, weights_crc: int) -> dict[SectionType, bytes]:
        program = self.program
        offsets, arena_bytes = plan_arena(program)
        model = ModelRecord(
            name=self.text(program.name),
            batch=program.batch,
            scratch_bytes=program.scratch_bytes,
            input_bytes=program.input_bytes,
            output_bytes=program.output_bytes,
            arena_bytes=arena_bytes,
            weights_crc=weights_crc,
            inputs=self.records(map(self.input, program.inputs)),
            outputs=self.numbers([self.array_index[name] for name in program.outputs], "<u4"),
            steps=self.records(map(self.step, program.steps)),
            maps=self.records(self.map(*item) for item in program.placements.items()),
            arrays=self.records(self.array(name, offsets) for name in self.shapes),
            layers=self.records(map(self.text, program.layers)),
            classes=self.records(map(self.text, program.classes)),
        )
        sections = {SectionType.MODEL: bytes(model), SectionType.CODE: program.code}
        if program.detection:
            settings = self.attributes(dataclasses.asdict(program.detection))
            sections[SectionType.DETECTION] = b"".join(map(bytes, settings))
        if answer := program.known_answer:
            record = KnownAnswerRecord(self.numbers(answer.checksums, "<u4"), answer.written_crc)
            sections[SectionType.KNOWN_ANSWER] = bytes(record)
        return {**sections, SectionType.DATA: bytes(self.data)}

    def attributes(self, settings: Mapping[str, Any]) -> list[AttributeRecord]:
        records = []
        for name, value in sorted(settings.items()):
            if value is None:
                continue
            sequence = np.ndim(value) == 1
            values = list(value) if sequence else [value]
            match np.asarray(values).dtype.kind:
                case "U":
                    kind, span = ValueType.TEXT, self.records(map(self.text, values))
                case "f":
                    kind, span = ValueType.REAL, self.numbers(values, "<f8")
                case "b":
                    kind, span = ValueType.BOOLEAN, self.numbers(values, "<i8")
                case _:
                    kind, span = ValueType.INTEGER, self.numbers(values, "<i8")
            records.append(AttributeRecord(self.text(name), kind, sequence, span))
        return records

    def input(self, source: Input) -> InputRecord:
        kind = InputKind.VIDEO if source.video else InputKind.PIXELS if source.pixels else InputKind.ARRAY
        index = (self.map_index if source.pixels else self.array_index).get(source.name)
        pixels, video = (dataclasses.asdict(part) if part else {} for part in (source.pixels, source.video))
        return InputRecord(
            name=self.text(source.name),
            source_shape=self.numbers(source.source_shape, "<u4"),
            kind=InputKind.UNUSED if index is None else kind,
            index=index or 0,
            frame_bytes=input_frame_bytes(self.program, source),
            pixels=self.records(self.attributes(pixels)),
            video=self.records(self.attributes(video)),
        )

    def map(self, name: str, placement: Placement) -> MapRecord:
        tensor = placement.tensor
        return MapRecord(
            self.text(name),
            *tensor.shape,
            element=Element[tensor.dtype.upper()],
            layout=Layout[placement.layout.upper()],
            region=placement.region,
            offset=placement.offset,
            frame_bytes=placement.frame_bytes,
            row_bytes=placement.row_bytes,
            block_bytes=placement.block_bytes,
            plane_bytes=placement.plane_bytes,
            scale=self.numbers(tensor.scale, "<f8"),
            zero_point=self.numbers(tensor.zero_point, "<i8"),
        )

    def array(self, name: str, offsets: Mapping[str, int]) -> ArrayRecord:
        constant = name in self.program.constants
        offset = self.numbers(self.program.constants[name], "<f4").offset if constant else offsets[name]
        shape = self.shapes[name]
        return ArrayRecord(self.text(name), self.numbers(shape, "<u4"), math.prod(shape), constant, offset)

    def step(self, step: Step) -> StepRecord:
        if isinstance(step, Segment):
            nothing = self.text("")
            return StepRecord(
                StepKind.SEGMENT, 0, step.offset, step.size_bytes, step.estimated_cycles, nothing, nothing
            )
        sources = self.map_index if isinstance(step, ToArray) else self.array_index
        record = StepRecord(
            name=self.text(step.name),
            operation=self.text(step.kind if isinstance(step, Host) else ""),
            inputs=self.numbers([sources[name] for name in step.inputs], "<u4"),
            output=(self.map_index if isinstance(step, ToMap) else self.array_index)[step.output],
        )
        if isinstance(step, Host):
            record.kind = StepKind.HOST
            record.attributes = self.records(self.attributes(step.attributes))
        else:
            record.kind = StepKind.TO_MAP if isinstance(step, ToMap) else StepKind.TO_ARRAY
            record.order = Order[step.order.upper()]
        return record


class _Reader:
    def __init__(self, sections: Mapping[SectionType, bytes]) -> None:
        self.sections = sections
        self.data = sections[SectionType.DATA]
        self.model = ModelRecord.from_buffer_copy(sections[SectionType.MODEL])
        self.arrays = self.records(self.model.arrays, ArrayRecord)
        self.maps = self.records(self.model.maps, MapRecord)

    def program(self, target: Target, weights: bytes) -> Program:
        model = self.model
        return Program(
            name=self.text(model.name),
            target=target,
            batch=model.batch,
            code=self.sections[SectionType.CODE],
            weights=weights,
            scratch_bytes=model.scratch_bytes,
            input_bytes=model.input_bytes,
            output_bytes=model.output_bytes,
            inputs=tuple(map(self.input, self.records(model.inputs, InputRecord))),
            outputs=tuple(self.text(self.arrays[index].name) for index in self.integers(model.outputs)),
            steps=tuple(map(self.step, self.records(model.steps, StepRecord))),
            placements={self.text(record.name): self.placement(record) for record in self.maps},
            arrays={self.text(record.name): self.integers(record.shape) for record in self.arrays},
            layers=self.texts(model.layers),
            constants={self.text(item.name): self.constant(item) for item in self.arrays if item.constant},
            classes=self.texts(model.classes),
            detection=self.detection(),
            known_answer=self.known_answer(),
        )

    def text(self, span: Span) -> str:
        return self.numbers(span, "u1").tobytes().decode()

    def texts(self, span: Span) -> tuple[str, ...]:
        return tuple(map(self.text, self.records(span, Span)))

    def numbers(self, span: Span, dtype: str) -> np.ndarray:
        return np.frombuffer(self.data, dtype, span.count, span.offset).copy()

    def integers(self, span: Span) -> tuple[int, ...]:
        return tuple(self.numbers(span, "<u4").tolist())

    def records[R: Record](self, span: Span, kind: type[R]) -> list[R]:
        return [kind.from_buffer_copy(self.data, span.offset + i * sizeof(kind)) for i in range(span.count)]

    def attributes(self, records: Iterable[AttributeRecord]) -> dict[str, Any]:
        settings = {}
        for record in records:
            values: tuple[Any, ...]
            match ValueType(record.type):
                case ValueType.TEXT:
                    values = self.texts(record.values)
                case ValueType.REAL:
                    values = tuple(self.numbers(record.values, "<f8").tolist())
                case ValueType.BOOLEAN:
                    values = tuple(map(bool, self.numbers(record.values, "<i8")))
                case ValueType.INTEGER:
                    values = tuple(self.numbers(record.values, "<i8").tolist())
            settings[self.text(record.name)] = values if record.sequence else values[0]
        return settings

    def input(self, record: InputRecord) -> Input:
        pixels, video = (
            self.attributes(self.records(span, AttributeRecord)) for span in (record.pixels, record.video)
        )
        return Input(
            self.text(record.name),
            self.integers(record.source_shape),
            Pixels(**pixels) if pixels else None,
            Video(**video) if video else None,
        )

    def placement(self, record: MapRecord) -> Placement:
        tensor = Tensor(
            (record.channels, record.height, record.width),
            _word(Element(record.element)),
            self.numbers(record.scale, "<f8"),
            self.numbers(record.zero_point, "<i8"),
        )
        strides = record.frame_bytes, record.row_bytes, record.block_bytes, record.plane_bytes
        return Placement(tensor, _word(Layout(record.layout)), Region(record.region), record.offset, *strides)

    def constant(self, record: ArrayRecord) -> np.ndarray:
        return self.numbers(Span(record.offset, record.elements), "<f4").reshape(self.integers(record.shape))

    def step(self, record: StepRecord) -> Step:
        kind = StepKind(record.kind)
        if kind == StepKind.SEGMENT:
            return Segment(record.code_offset, record.code_bytes, record.estimated_cycles)
        sources: Sequence[Record] = self.maps if kind == StepKind.TO_ARRAY else self.arrays
        results: Sequence[Record] = self.maps if kind == StepKind.TO_MAP else self.arrays
        name = self.text(record.name)
        inputs = tuple(self.text(sources[index].name) for index in self.integers(record.inputs))
        output = self.text(results[record.output].name)
        if kind == StepKind.HOST:
            attributes = self.attributes(self.records(record.attributes, AttributeRecord))
            operation = self.text(record.operation)
            return Host(name=name, inputs=inputs, output=output, kind=operation, attributes=attributes)
        node = ToMap if kind == StepKind.TO_MAP else ToArray
        return node(name=name, inputs=inputs, output=output, order=_word(Order(record.order)))

    def detection(self) -> Detection | None:
        if (section := self.sections.get(SectionType.DETECTION)) is None:
            return None
        count = len(section) // sizeof(AttributeRecord)
        return Detection(**self.attributes((AttributeRecord * count).from_buffer_copy(section)))

    def known_answer(self) -> KnownAnswer | None:
        if SectionType.KNOWN_ANSWER not in self.sections:
            return None
        record = KnownAnswerRecord.from_buffer_copy(self.sections[SectionType.KNOWN_ANSWER])
        return KnownAnswer(self.integers(record.checksums), record.written_crc)


def _word(member: Element | Layout | Order) -> Any:
    """The string literal that the graphs use for a member."""
    return member.name.lower()
