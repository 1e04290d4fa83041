"""A planned segment as instructions, in program order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from qcompile.compiler.buffers import Buffer
from qcompile.compiler.convolutions import Site, convolutions
from qcompile.compiler.isa import TABLE_SLOTS, LoadTable
from qcompile.compiler.layers import Box, Layer, Map, runs
from qcompile.compiler.operations import Operation, table_place, with_tokens
from qcompile.compiler.planning import Phase, StripedStage, TiledStage
from qcompile.compiler.targets import Target
from qcompile.compiler.transfers import Home, load, store
from qcompile.compiler.weight_queue import prefetched, with_weights


@dataclass(frozen=True)
class Surroundings:
    """What every segment of a program shares."""

    target: Target
    batch: int
    homes: Mapping[Map, Home]
    table_offsets: Mapping[bytes, int]
    profile_slots: Mapping[str, int]


def schedule(phases: Sequence[Phase], surroundings: Surroundings) -> list[Operation]:
    scheduler = _Scheduler(surroundings)
    operations: list[Operation] = []
    for phase in phases:
        for frame in range(0, surroundings.batch, phase.frames):
            for stage in phase.stages:
                if isinstance(stage, StripedStage):
                    ordered, holds = list(scheduler.striped(stage, frame)), stage.run.holds_weights
                else:
                    ordered, holds = list(scheduler.tiled(stage, frame)), False
                operations += with_weights(ordered, holds, surroundings.target.weight_rows)
    return list(with_tokens(prefetched(operations)))


@dataclass
class _Scheduler:
    around: Surroundings
    tables: dict[bytes, int] = field(default_factory=dict)  # their slots, least recently used first

    def striped(self, stage: StripedStage, frame: int) -> Iterator[Operation]:
        run, lanes = stage.run, self.around.target.lanes
        buffers = {map: use.buffer for map, use in stage.uses.items()}
        reader = {span.map: layer.name for layer in reversed(stage.layers) for span in layer.reads}
        done = [[0, *each.tolist()] for each in run.done]
        for layer in stage.layers:
            yield from self.table(layer)
        for stripe in range(run.stripes):
            for use in stage.uses.values():
                start = max(use.back[stripe], use.front[stripe - 1] if stripe else 0)
                rows = range(int(start), int(use.front[stripe]))
                for blocks in runs(use.loaded if rows else 0):
                    box, home = Box(rows, blocks, range(use.map.width)), self.around.homes[use.map]
                    name = reader.get(use.map, stage.layers[0].name)
                    yield from load(use.map, box, home, buffers[use.map], frame, lanes, name)
            for layer, ends in zip(stage.layers, done, strict=True):
                dst, rows = layer.dst, range(ends[stripe], ends[stripe + 1])
                if not rows:
                    continue
                box = Box(rows, range(dst.start, dst.start + dst.blocks), range(dst.map.width))
                sources = [buffers[span.map] for span in layer.reads]
                yield from self.compute(layer, box, sources, buffers[dst.map], run.holds_weights)
                for blocks in runs(stage.uses[dst.map].stored & dst.mask):
                    home, part = self.around.homes[dst.map], replace(box, blocks=blocks)
                    yield from store(dst.map, part, home, buffers[dst.map], frame, lanes, layer.name)

    def tiled(self, stage: TiledStage, frame: int) -> Iterator[Operation]:
        (layer,), tiling = stage.layers, stage.tiling
        homes, lanes = self.around.homes, self.around.target.lanes
        maps = [span.map for span in (*layer.reads, layer.dst)]
        bases = [0, *accumulate(tiling.copies * buffer.size for buffer in tiling.buffers)]
        buffers = list(tiling.buffers)
        held: list[Box | None] = [None] * len(maps)
        fills = [0] * len(maps)
        yield from self.table(layer)
        for boxes in tiling.tiles(layer):
            for n, box in enumerate(boxes):
                if box == held[n]:
                    continue
                base = bases[n] + fills[n] % tiling.copies * buffers[n].size
                corner = box.rows.start, box.blocks.start, box.columns.start
                buffers[n], held[n] = replace(buffers[n], base=base, corner=corner), box
                fills[n] += 1
                if n < len(layer.reads):
                    yield from load(maps[n], box, homes[maps[n]], buffers[n], frame, lanes, layer.name)
            yield from self.compute(layer, boxes[-1], buffers[:-1], buffers[-1], holds_weights=False)
            yield from store(maps[-1], boxes[-1], homes[maps[-1]], buffers[-1], frame, lanes, layer.name)

    def table(self, layer: Layer) -> Iterator[Operation]:
        if layer.table is None:
            return
        if layer.table in self.tables:
            self.tables[layer.table] = self.tables.pop(layer.table)
            return
        slot = (
            len(self.tables) if len(self.tables) < TABLE_SLOTS else self.tables.pop(next(iter(self.tables)))
        )
        self.tables[layer.table] = slot
        instruction = LoadTable(offset=self.around.table_offsets[layer.table], slot=slot)
        yield Operation(instruction, layer.name, writes=[table_place(slot)])

    def compute(
        self, layer: Layer, box: Box, sources: list[Buffer], dst: Buffer, holds_weights: bool
    ) -> Iterator[Operation]:
        site = Site(
            src=sources[0],
            dst=dst,
            operand=sources[1] if layer.operand else None,
            profile_slot=self.around.profile_slots[layer.name],
            table_slot=0 if layer.table is None else self.tables[layer.table],
            holds_weights=holds_weights,
        )
        return convolutions(layer, box, site, self.around.target)
