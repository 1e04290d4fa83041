"""A compiled model: everything that a board or a simulator needs to run it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from qcompile.compiler.isa import Region
from qcompile.compiler.targets import Target
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.graph import Host, Input, ToArray, ToMap
from qcompile.quantizer.int_graph import Tensor


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a map that the ARM reads or writes lies in DDR. Frame `f` starts at `offset + f * frame_bytes`.

    * "pixels": an image input as it comes. Channel `c` is at `y * row_bytes + x * channels + c`.
    * "video": a YUV420 frame, as the input's `Video` describes it.
    * "blocks": channel `c` is at `y * row_bytes + c // 16 * block_bytes + x * 16 + c % 16`. That is the low
      byte of an int16, whose high byte is `plane_bytes` further on. Writers zero a last block's spare bytes.
    """

    tensor: Tensor
    layout: Literal["pixels", "video", "blocks"]
    region: Region
    offset: int
    frame_bytes: int
    row_bytes: int
    block_bytes: int = 0
    plane_bytes: int = 0


@dataclass(frozen=True)
class Segment:
    """Instructions that run from one START to one DONE, for every frame of the batch."""

    offset: int
    size_bytes: int
    estimated_cycles: int


@dataclass(frozen=True)
class KnownAnswer:
    """What the segments alone, run in order, make of writable regions that start as a test pattern.

    No ARM step takes part, so the answer is exact.
    """

    checksums: tuple[int, ...]  # what each profile slot's CHECKSUM counter gains
    written_crc: int  # CRC-32 of the OUTPUT region afterwards


Step = Segment | ToMap | ToArray | Host


@dataclass(frozen=True, eq=False)
class Program:
    """Place the image inputs, run the steps in order (the ARM's once per frame), and read the output arrays.

    The INPUT region holds image inputs and maps made straight from other inputs; OUTPUT holds the maps that
    the last segment leaves for the ARM. So a driver with two of each can overlap successive batches.
    """

    name: str
    target: Target
    batch: int
    code: bytes  # the PROGRAM region
    weights: bytes  # the WEIGHTS region
    scratch_bytes: int
    input_bytes: int
    output_bytes: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    placements: Mapping[str, Placement]
    arrays: Mapping[str, tuple[int, ...]]
    layers: tuple[str, ...]  # the name of each profile slot, in the order of execution
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # float32 arrays for `Host` steps
    classes: tuple[str, ...] = ()
    detection: Detection | None = None
    known_answer: KnownAnswer | None = None  # for the firmware's check mode; `qcompile sd` adds it
