"""The compiler, stage by stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qcompile.compiler import limits
from qcompile.compiler.costs import Machine
from qcompile.compiler.ddr import lay_out
from qcompile.compiler.encoding import assemble
from qcompile.compiler.estimate import Estimate, estimate
from qcompile.compiler.isa import Region
from qcompile.compiler.layers import Layer, Map
from qcompile.compiler.lowering import Lowered, lower
from qcompile.compiler.packing import WeightImage
from qcompile.compiler.planning import plan_segment
from qcompile.compiler.program import Program, Segment, Step
from qcompile.compiler.scheduling import Surroundings, schedule
from qcompile.compiler.targets import Board, Target
from qcompile.compiler.timeline import play
from qcompile.quantizer.int_graph import IntGraph


@dataclass(frozen=True, eq=False)
class Compiled:
    program: Program
    estimate: Estimate


def compile_graph(graph: IntGraph, target: Target, board: Board, batch: int = 1) -> Compiled:
    """Raises `UserError` if the graph is past a limit of the target or the board."""
    limits.require(graph, target, batch)
    machine = Machine(target, board)
    image = WeightImage()
    lowered = lower(graph, target, image)
    plans = [
        plan_segment(layers, needed, batch, machine)
        for layers, needed in zip(lowered.segments, _needed_after(lowered), strict=True)
    ]
    ddr = lay_out(graph, lowered, plans, batch, image)

    layers = [layer for segment in lowered.segments for layer in segment]
    tables = {table: image.add(table) for table in dict.fromkeys(layer.table for layer in layers) if table}
    names, slots = _profile_slots(layers, target)
    weights = image.to_bytes()
    limits.require_ddr(len(weights) + sum(ddr.sizes.values()), board)
    segments = [schedule(plan, Surroundings(target, batch, ddr.homes, tables, slots)) for plan in plans]
    limits.require_tokens([[operation.instruction for operation in segment] for segment in segments], target)
    timelines = [play(segment, machine) for segment in segments]

    code = b""
    steps: list[Step] = list(lowered.arm_steps[0])
    for segment, timeline, arm_steps in zip(segments, timelines, lowered.arm_steps[1:], strict=True):
        encoded = assemble((operation.instruction for operation in segment), target.lanes, len(code))
        steps += [Segment(len(code), len(encoded), timeline.cycles), *arm_steps]
        code += encoded

    program = Program(
        name=graph.name,
        target=target,
        batch=batch,
        code=code,
        weights=weights,
        scratch_bytes=ddr.sizes[Region.SCRATCH],
        input_bytes=ddr.sizes[Region.INPUT],
        output_bytes=ddr.sizes[Region.OUTPUT],
        inputs=graph.inputs,
        outputs=graph.outputs,
        steps=tuple(steps),
        placements=ddr.placements,
        arrays=graph.arrays,
        layers=names,
        constants={name: value for name, value in graph.constants.items() if name not in graph.maps},
    )
    return Compiled(program, estimate(graph, segments, timelines, ddr.placements, machine, batch))


def _needed_after(lowered: Lowered) -> Iterator[dict[Map, int]]:
    """For each segment, the blocks that the ARM or a later segment reads."""
    for number in range(len(lowered.segments)):
        needed = {map: (1 << map.blocks) - 1 for map, _ in lowered.shared.values()}
        for layer in (layer for segment in lowered.segments[number + 1 :] for layer in segment):
            for span in layer.reads:
                needed[span.map] = needed.get(span.map, 0) | span.mask
        yield needed


def _profile_slots(layers: Sequence[Layer], target: Target) -> tuple[tuple[str, ...], dict[str, int]]:
    """The name of each slot, and the slot of each layer. Layers past the last slot share it."""
    names = list(dict.fromkeys(layer.name for layer in layers))
    last = target.profile_slots - 1
    slots = {name: min(number, last) for number, name in enumerate(names)}
    if len(names) > target.profile_slots:
        names[last:] = [f"{names[last]} and {len(names) - last - 1} later layers"]
    return tuple(names), slots
