"""Runs qcompile models on a PYNQ board. Copy this one file there: it needs only numpy and pynq.

    model = Overlay("qcompile.bit").load("sdcard/resnet18.qcp")
    outputs = model(pixels)

Inputs and outputs have a leading frame axis. An image is uint8 RGB (frames, height, width, channels) at the
model's size, a video frame is uint8 (frames, bytes), and everything else is float32 as in the source model.
"""

from __future__ import annotations

import math
import platform
import time
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import numpy as np
import pynq

# This file stands alone, so it repeats the formats. qcompile's tests compare these with their source.
OVERLAY_ID, FORMAT_VERSION = 0x51434F56, 1
ID, ISA_VERSION, TARGET, GEOMETRY, CONTROL, STATUS = range(0x00, 0x18, 4)
SEGMENT_OFFSET, SEGMENT_BYTES, ERROR_CODE, ERROR_ADDRESS, CYCLES = range(0x20, 0x34, 4)
REGION_BASE, REGION_BYTES = 0x40, 0x44
START, RESET = 1, 4
BUSY, DONE, ERROR = 1, 2, 4
FAULTS = ("NONE", "BAD_OPCODE", "OUT_OF_REGION", "BUS_ERROR", "STALL")
SEGMENT, TO_MAP, TO_ARRAY, HOST = range(4)
ARRAY, PIXELS, VIDEO = range(3)
INTEGER, REAL, BOOLEAN, TEXT = range(4)
BLOCKS, HWC, REQUIRED = 2, 1, 1
ELEMENTS = (np.uint8, np.int8, np.int16)
SECTIONS = (b"MODL", b"DATA", b"CODE", b"WGHT")


def _layout(fields: str) -> np.dtype:
    """A field is a uint32; with * a span (offset, count) of the DATA section; with + a uint64."""
    kinds = {"*": "(2,)<u4", "+": "<u8"}
    return np.dtype([(name.lstrip("*+"), kinds.get(name[0], "<u4")) for name in fields.split()])


RECORDS = {
    "FileHeader": _layout("magic crc file_bytes format_version isa_version target geometry sections"),
    "SectionRecord": _layout("type flags offset bytes"),
    "AttributeRecord": _layout("*name type sequence *values"),
    "ArrayRecord": _layout("*name *shape elements constant offset"),
    "InputRecord": _layout("*name *source_shape kind index frame_bytes *pixels *video"),
    "MapRecord": _layout(
        "*name channels height width element layout region offset frame_bytes row_bytes block_bytes "
        "plane_bytes *scale *zero_point"
    ),
    "StepRecord": _layout(
        "kind order code_offset code_bytes +estimated_cycles *name *operation *inputs *attributes output "
        "reserved"
    ),
    "ModelRecord": _layout(
        "*name batch scratch_bytes input_bytes output_bytes arena_bytes weights_crc *inputs *outputs *steps "
        "*maps *arrays *layers *classes"
    ),
}


class OverlayError(Exception):
    """A model file was refused, or the overlay failed."""


def _records(data: bytes, kind: str, offset: int = 0, count: int = 1) -> list[Any]:
    rows = np.frombuffer(data, RECORDS[kind], count, offset)
    return [SimpleNamespace(**{name: row[name].tolist() for name in row.dtype.names}) for row in rows]


class Overlay:
    """Loads the bitstream, with its `.hwh` beside it. Give the registers' `address` if you moved them."""

    def __init__(self, bitstream: str | Path, address: int | None = None) -> None:
        pynq.Overlay(str(bitstream))
        pynq.Clocks.fclk0_mhz = 100
        time.sleep(0.01)  # the MMCM locks, and the overlay leaves reset
        default_address = 0x8000_0000 if platform.machine() == "aarch64" else 0x4000_0000
        self.registers = pynq.MMIO(address or default_address, 4096)
        if self.registers.read(ID) != OVERLAY_ID:
            raise OverlayError(f"{bitstream} is not a qcompile overlay")

    def load(self, path: str | Path) -> Model:
        """`path` is a model's `.qcp` file, with its `.qcw` beside it. Several models can be held at once."""
        path = Path(path)
        _, sections = self._read_file(path.with_suffix(".qcp"), b"QCPG")
        header, weights = self._read_file(path.with_suffix(".qcw"), b"QCWT")
        if _records(sections[b"MODL"], "ModelRecord")[0].weights_crc != header.crc:
            raise OverlayError(f"the two files of {path.stem} are from different compiles: copy both again")
        return Model(self, {**sections, **weights})

    def _read_file(self, path: Path, magic: bytes) -> tuple[Any, dict[bytes, bytes]]:
        file = path.read_bytes()
        header_bytes = RECORDS["FileHeader"].itemsize
        if len(file) < header_bytes or file[:4] != magic:
            raise OverlayError(f"{path} is damaged, or is not a qcompile model")
        header = _records(file, "FileHeader")[0]
        if header.file_bytes != len(file) or header.crc != zlib.crc32(memoryview(file)[8:]):
            raise OverlayError(f"{path} is damaged: its checksum is wrong; copy it again")
        for field, wanted in (
            ("format_version", FORMAT_VERSION),
            ("isa_version", self.registers.read(ISA_VERSION)),
            ("target", self.registers.read(TARGET)),
            ("geometry", self.registers.read(GEOMETRY)),
        ):
            if getattr(header, field) != wanted:
                raise OverlayError(
                    f"{path} has {field} {getattr(header, field):#x}; this board has {wanted:#x}"
                )
        sections = {}
        for section in _records(file, "SectionRecord", header_bytes, header.sections):
            tag = section.type.to_bytes(4, "little")
            if tag not in SECTIONS and section.flags & REQUIRED:
                raise OverlayError(
                    f"{path} has a section {tag!r}, which needs a later version of this driver"
                )
            sections[tag] = file[section.offset : section.offset + section.bytes]
        return header, sections

    def run_segment(self, regions: list[Any], offset: int, size_bytes: int, estimated_cycles: int) -> int:
        """Returns the cycles that it took."""
        for index, region in enumerate(regions):
            self.registers.write(REGION_BASE + 8 * index, region.device_address)
            self.registers.write(REGION_BYTES + 8 * index, region.nbytes)
        self.registers.write(SEGMENT_OFFSET, offset)
        self.registers.write(SEGMENT_BYTES, size_bytes)
        try:
            self.registers.write(CONTROL, START)
            if self._wait(lambda status: status & (DONE | ERROR), 2 + estimated_cycles / 1e6) & ERROR:
                fault, address = FAULTS[self.registers.read(ERROR_CODE)], self.registers.read(ERROR_ADDRESS)
                raise OverlayError(f"the overlay stopped with {fault} at instruction {address:#x}")
        except BaseException:  # also an interrupted cell: the overlay must stop writing to the buffers
            self.registers.write(CONTROL, RESET)
            self._wait(lambda status: not status & BUSY, 1)
            raise
        return self.registers.read(CYCLES)

    def _wait(self, ready: Callable[[int], int], seconds: float) -> int:
        deadline = time.monotonic() + seconds
        while True:
            late = time.monotonic() > deadline
            status = self.registers.read(STATUS)
            if ready(status):
                return status
            if late:
                raise OverlayError(
                    f"the overlay is still busy after {seconds:.0f} s: load the bitstream again"
                )


class Model:
    """`inputs` gives each input's shape for one frame, and `preprocessing` how images were fitted to it."""

    def __init__(self, overlay: Overlay, sections: dict[bytes, bytes]) -> None:
        self._overlay = overlay
        self._data = sections[b"DATA"]
        model = _records(sections[b"MODL"], "ModelRecord")[0]
        self._maps = _records(self._data, "MapRecord", *model.maps)
        self._arrays = _records(self._data, "ArrayRecord", *model.arrays)
        self._steps = _records(self._data, "StepRecord", *model.steps)
        self._inputs = {
            self._text(item.name): item for item in _records(self._data, "InputRecord", *model.inputs)
        }
        self._outputs = {self._text(self._arrays[i].name): i for i in self._numbers(model.outputs).tolist()}

        self.name = self._text(model.name)
        self.batch = model.batch
        self.classes = self._texts(model.classes)
        self.inputs = {name: self._input_shape(item) for name, item in self._inputs.items()}
        self.preprocessing = {name: self._attributes(item.pixels) for name, item in self._inputs.items()}
        self.cycles = 0  # that the overlay took in the last call

        contents = [sections[b"CODE"], sections[b"WGHT"]]
        sizes = [*map(len, contents), model.scratch_bytes, model.input_bytes, model.output_bytes]
        self._regions = [pynq.allocate((max(size, 1),), np.uint8) for size in sizes]
        if any(region.device_address + region.nbytes > 1 << 32 for region in self._regions):
            raise OverlayError("pynq.allocate gave memory above 4 GB, which the overlay cannot address")
        for region, content in zip(self._regions, contents):
            region[: len(content)] = np.frombuffer(content, np.uint8)
        # The HP ports bypass the caches. These are the regions to flush, and those to invalidate.
        self._dirty = set(range(len(sizes)))
        self._stale: set[int] = set()

    def __call__(self, *positional: np.ndarray, **named: np.ndarray) -> dict[str, np.ndarray]:
        inputs = self._check_inputs(positional, named)
        frames = len(next(iter(inputs.values())))
        self.cycles = 0
        batches = []
        for first in range(0, frames, self.batch):
            chosen = np.minimum(np.arange(first, first + self.batch), frames - 1)
            batches.append(self._run_batch({name: value[chosen] for name, value in inputs.items()}))
        return {name: np.concatenate([batch[name] for batch in batches])[:frames] for name in self._outputs}

    def _check_inputs(self, positional: tuple, named: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        inputs = {name: np.asarray(value) for name, value in (*zip(self.inputs, positional), *named.items())}
        if set(inputs) != set(self.inputs) or len(positional) + len(named) != len(self.inputs):
            raise ValueError(f"{self.name} takes the inputs {', '.join(self.inputs)}")
        for name, value in inputs.items():
            shape, is_image = self.inputs[name], self._inputs[name].kind != ARRAY
            if value.shape == shape:
                inputs[name] = value = value[None]
            if value.shape[1:] != shape or not len(value) or (is_image and value.dtype != np.uint8):
                wanted = f"{'uint8' if is_image else 'float32'} (frames, {', '.join(map(str, shape))})"
                raise ValueError(f"{name} must be {wanted}, not {value.dtype} {value.shape}")
        if len({len(value) for value in inputs.values()}) > 1:
            raise ValueError("every input needs the same number of frames")
        return inputs

    def _run_batch(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = {
            index: np.broadcast_to(
                self._numbers((item.offset, item.elements), "<f4"), (self.batch, item.elements)
            )
            for index, item in enumerate(self._arrays)
            if item.constant
        }
        for name, item in self._inputs.items():
            if item.kind == ARRAY:
                arrays[item.index] = inputs[name].astype(np.float32)
            else:
                where = self._maps[item.index]
                strides = (1,) if item.kind == VIDEO else (where.row_bytes, where.channels, 1)
                self._view(where, self.inputs[name], strides, writing=True)[:] = inputs[name]

        for step in self._steps:
            sources = self._numbers(step.inputs).tolist()
            if step.kind == SEGMENT:
                self._run_segment(step)
            elif step.kind == TO_MAP:
                self._write_map(self._maps[step.output], arrays[sources[0]], step.order)
            elif step.kind == TO_ARRAY:
                arrays[step.output] = self._read_map(self._maps[sources[0]], step.order)
            else:
                operands = [arrays[index].reshape(self.batch, -1) for index in sources]
                settings = SimpleNamespace(**self._attributes(step.attributes))
                with np.errstate(all="ignore"):
                    frames = [OPERATORS[self._text(step.operation)](settings, *row) for row in zip(*operands)]
                arrays[step.output] = np.array(frames, np.float32)
        return {name: arrays[i].reshape(self.batch, *self._shape(i)) for name, i in self._outputs.items()}

    def _run_segment(self, step: Any) -> None:
        while self._dirty:
            self._regions[self._dirty.pop()].flush()
        self._stale.update(range(2, len(self._regions)))
        self.cycles += self._overlay.run_segment(
            self._regions, step.code_offset, step.code_bytes, step.estimated_cycles
        )

    def _view(self, where: Any, shape: tuple, strides: tuple, writing: bool = False) -> np.ndarray:
        region = self._regions[where.region]
        if where.region in self._stale:
            region.invalidate()
            self._stale.remove(where.region)
        if writing:
            self._dirty.add(where.region)
        return np.ndarray((self.batch, *shape), np.uint8, region, where.offset, (where.frame_bytes, *strides))

    def _blocks(self, where: Any, writing: bool = False) -> np.ndarray:
        """A map's bytes, shaped (frames, height, width, blocks, 16, bytes of a value)."""
        shape = (where.height, where.width, -(-where.channels // 16), 16, ELEMENTS[where.element]().itemsize)
        return self._view(
            where, shape, (where.row_bytes, 16, where.block_bytes, 1, where.plane_bytes), writing
        )

    def _read_map(self, where: Any, order: int) -> np.ndarray:
        size = (where.height, where.width)
        if where.layout == BLOCKS:
            values = self._blocks(where).copy().view(ELEMENTS[where.element]).reshape(self.batch, *size, -1)
        else:
            values = self._view(where, (*size, where.channels), (where.row_bytes, where.channels, 1))
        floats = (values[..., : where.channels] - self._numbers(where.zero_point, "<i8")).astype(np.float32)
        floats *= self._numbers(where.scale, "<f8").astype(np.float32)
        return floats if order == HWC else floats.transpose(0, 3, 1, 2)

    def _write_map(self, where: Any, floats: np.ndarray, order: int) -> None:
        size, element = (where.height, where.width), ELEMENTS[where.element]
        if order != HWC:
            floats = floats.reshape(self.batch, where.channels, *size).transpose(0, 2, 3, 1)
        with np.errstate(over="ignore"):
            steps = floats.reshape(self.batch, *size, -1) / self._numbers(where.scale, "<f8").astype(
                np.float32
            )
        values = np.nan_to_num(np.rint(steps)).astype(np.float64) + self._numbers(where.zero_point, "<i8")
        blocks = self._blocks(where, writing=True)
        padded = np.zeros((self.batch, *size, blocks.shape[3] * 16), element)
        padded[..., : where.channels] = values.clip(np.iinfo(element).min, np.iinfo(element).max)
        blocks[:] = padded.view(np.uint8).reshape(blocks.shape)

    def _input_shape(self, item: Any) -> tuple[int, ...]:
        if item.kind == ARRAY:
            return self._shape(item.index)
        where = self._maps[item.index]
        return (item.frame_bytes,) if item.kind == VIDEO else (where.height, where.width, where.channels)

    def _shape(self, array: int) -> tuple[int, ...]:
        return tuple(self._numbers(self._arrays[array].shape).tolist())

    def _numbers(self, span: Any, dtype: str = "<u4") -> np.ndarray:
        return np.frombuffer(self._data, dtype, span[1], span[0])

    def _text(self, span: Any) -> str:
        return self._numbers(span, "u1").tobytes().decode()

    def _texts(self, span: Any) -> list[str]:
        return [self._text(item) for item in self._numbers(span, "(2,)<u4").tolist()]

    def _attributes(self, span: Any) -> dict[str, Any]:
        settings = {}
        for item in _records(self._data, "AttributeRecord", *span):
            dtype = "<f8" if item.type == REAL else "<i8"
            values = (
                self._texts(item.values) if item.type == TEXT else self._numbers(item.values, dtype).tolist()
            )
            settings[self._text(item.name)] = tuple(values) if item.sequence else values[0]
        return settings


# The operators that run on the ARM. Each takes its settings `s` and one frame's flat inputs.

UNARY: dict[str, Callable] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh", "floor", "round", "sin")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}
BINARY: dict[str, Callable] = {
    **{name: getattr(np, name) for name in ("add", "less", "equal")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "mask": lambda a, b: np.where(b != 0, a, 0),
}


def _axis(s: Any, x: np.ndarray) -> np.ndarray:
    return x.reshape(s.outer, s.size, s.inner)


def _copy(s: Any, x: np.ndarray) -> np.ndarray:
    steps = np.ix_(*(np.arange(count) * stride for count, stride in zip(s.counts, s.strides)))
    return x[s.offset + sum(steps)]


def _softmax(s: Any, x: np.ndarray) -> np.ndarray:
    powers = np.exp(_axis(s, x) - _axis(s, x).max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _gather(s: Any, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    inside = (index >= 0) & (index < s.size)
    return np.where(inside[:, None], _axis(s, x)[:, np.where(inside, index, 0).astype(int)], 0)


def _nms(s: Any, corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    low, high = corners.reshape(-1, 4)[:, :2], corners.reshape(-1, 4)[:, 2:]
    areas = (high - low).prod(axis=1)
    table, rows = np.full((s.classes * s.per_class, 3), -1), 0
    for label, score in enumerate(scores.reshape(s.classes, -1)):
        ranked = np.argsort(-score, kind="stable")
        waiting = ranked[score[ranked] > np.float32(s.score_threshold)]
        last_row = rows + s.per_class
        while waiting.size and rows < last_row:
            box, waiting = waiting[0], waiting[1:]
            table[rows], rows = (0, label, box), rows + 1
            sides = np.minimum(high[box], high[waiting]) - np.maximum(low[box], low[waiting])
            shared = sides.clip(0).prod(axis=1)
            waiting = waiting[
                ~(shared / (areas[box] + areas[waiting] - shared) > np.float32(s.iou_threshold))
            ]
    return table


OPERATORS: dict[str, Any] = {
    "copy": _copy,
    "concat": lambda s, *parts: np.hstack([part.reshape(s.outer, -1) for part in parts]),
    "unary": lambda s, x: UNARY[s.op](x),
    "binary": lambda s, a, b: BINARY[s.op](a.reshape(s.a_shape), b.reshape(s.b_shape)),
    "reduce": lambda s, x: getattr(np, s.op)(_axis(s, x), axis=1),
    "softmax": _softmax,
    "topk": lambda s, x: np.argsort(-_axis(s, x), axis=1, kind="stable")[:, : s.count],
    "gather": _gather,
    "matmul": lambda s, a, b: a.reshape(s.batch, s.rows, -1) @ b.reshape(s.batch, -1, s.columns),
    "nms": _nms,
}
