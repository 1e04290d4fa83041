"""Gives a place in DDR to the inputs, to what the ARM reads and writes, and to the maps that are spilled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from qcompile.compiler.allocation import Request, allocate
from qcompile.compiler.isa import WORD_BYTES, Region
from qcompile.compiler.layers import Map, ceil_div
from qcompile.compiler.lowering import Lowered
from qcompile.compiler.packing import WeightImage, pack_map
from qcompile.compiler.planning import Phase, Stage, TiledStage
from qcompile.compiler.program import Placement
from qcompile.compiler.registers import REGION_ALIGNMENT
from qcompile.compiler.transfers import Home, frame_bytes
from qcompile.quantizer import video
from qcompile.quantizer.graph import Input, ToMap
from qcompile.quantizer.int_graph import IntGraph

_ADDRESS_SPACE = 1 << 62  # the driver checks the total against the board


@dataclass(frozen=True)
class DdrLayout:
    homes: Mapping[Map, Home]
    placements: Mapping[str, Placement]
    sizes: Mapping[Region, int]


def lay_out(
    graph: IntGraph, lowered: Lowered, plans: Sequence[Sequence[Phase]], batch: int, image: WeightImage
) -> DdrLayout:
    """Adds the constant maps to `image`."""
    sizes = dict.fromkeys((Region.INPUT, Region.OUTPUT, Region.SCRATCH), 0)

    def reserve(region: Region, size_bytes: int) -> Home:
        home = Home(region, sizes[region], _aligned(size_bytes))
        sizes[region] += batch * home.frame_bytes
        return home

    placements, images = {}, {}
    for item in graph.inputs:
        if item.pixels is not None:
            tensor = graph.maps[item.name]
            row_bytes, size_bytes = _image_bytes(item, tensor.shape)
            home = images[item.name] = reserve(Region.INPUT, size_bytes)
            layout: Literal["pixels", "video"] = "pixels" if item.video is None else "video"
            placements[item.name] = Placement(
                tensor, layout, home.region, home.offset, home.frame_bytes, row_bytes
            )

    homes = {
        map: Home(Region.WEIGHTS, image.add(pack_map(values, map.dtype)), 0)
        for map, values in lowered.constants.items()
    }
    early = {step.output for step in lowered.arm_steps[0] if isinstance(step, ToMap)}
    late = {step.inputs[0] for step in lowered.arm_steps[-1] if step.inputs}
    for name, (map, tensor) in lowered.shared.items():
        if map not in homes:
            region = Region.INPUT if name in early else Region.OUTPUT if name in late else Region.SCRATCH
            homes[map] = reserve(region, frame_bytes(map))
        home, line_bytes = homes[map], map.width * WORD_BYTES
        placements[name] = Placement(
            tensor,
            "blocks",
            home.region,
            home.offset,
            home.frame_bytes,
            row_bytes=map.row_words * WORD_BYTES,
            block_bytes=map.planes * line_bytes,
            plane_bytes=line_bytes * (map.planes - 1),
        )

    lives = _lives(plans, batch)
    homes |= {map: images[map.pixels.image.name] for map in lives if map.pixels}
    spilled = {
        map: Request(frames * _aligned(frame_bytes(map)), life, life)
        for map, (life, frames) in lives.items()
        if map not in homes
    }
    offsets = allocate(spilled, _ADDRESS_SPACE)
    assert offsets is not None
    start = sizes[Region.SCRATCH]
    for map, offset in offsets.items():
        # A map that is alive for one frame at a time has the same place for each.
        homes[map] = Home(Region.SCRATCH, start + offset, _aligned(frame_bytes(map)) * (lives[map][1] > 1))
        sizes[Region.SCRATCH] = max(sizes[Region.SCRATCH], start + offset + spilled[map].size)
    return DdrLayout(homes, placements, sizes)


def _aligned(size_bytes: int) -> int:
    return ceil_div(size_bytes, REGION_ALIGNMENT) * REGION_ALIGNMENT


def _image_bytes(item: Input, shape: tuple[int, int, int]) -> tuple[int, int]:
    """Of a row, and of a frame."""
    if item.video is not None:
        return item.video.stride_bytes, video.frame_bytes(item.video)
    channels, height, width = shape
    return width * channels, height * width * channels


def _lives(plans: Sequence[Sequence[Phase]], batch: int) -> dict[Map, tuple[range, int]]:
    """For each map that passes through DDR: the stages in which it is alive, and how many of its frames."""
    uses: dict[Map, list[tuple[int, range, int]]] = {}
    time = 0
    for phase in (phase for plan in plans for phase in plan):
        times = range(time, time + len(phase.stages))
        for time, stage in zip(times, phase.stages, strict=True):
            for map in _moved_maps(stage):
                uses.setdefault(map, []).append((time, times, phase.frames))
        time = times.stop

    lives = {}
    for map, ((first, first_phase, frames), *others) in uses.items():
        last, last_phase, _ = others[-1] if others else (first, first_phase, frames)
        if first_phase == last_phase:
            lives[map] = range(first, last + 1), frames
        else:  # a phase that repeats must not reuse the place for its next frame
            lives[map] = range(first_phase.start, last_phase.stop), batch
    return lives


def _moved_maps(stage: Stage) -> list[Map]:
    if isinstance(stage, TiledStage):
        return [span.map for layer in stage.layers for span in (*layer.reads, layer.dst)]
    return [use.map for use in stage.uses.values() if use.loaded or use.stored]
