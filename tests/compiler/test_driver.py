import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from qcompile.compiler.isa import Region
from qcompile.compiler.program import Segment
from qcompile.compiler.targets import TARGETS
from qcompile.quantizer.graph import ToArray
from tests.compiler.compiling import ROOMY, SAME_3X3, SMALL, builder, checked, compiled
from tests.graphs import random_graph

CONFIGURATIONS = (*TARGETS.values(), SMALL, replace(ROOMY, lanes=5, bank_words=512, weight_rows=16))


@pytest.mark.parametrize("seed", range(48))
def test_random_graphs_give_the_reference_bytes(seed):
    target = CONFIGURATIONS[seed % len(CONFIGURATIONS)]
    checked(random_graph(seed, video=target.video and seed % 5 == 0), target, batch=seed // 6 % 4 + 1)


def test_another_process_makes_the_same_bytes():
    graphs = [random_graph(seed, layers=12) for seed in range(4)]
    script = (
        "import pickle, sys; from qcompile.compiler.driver import compile_graph;"
        "from qcompile.compiler.targets import find_board; graphs, target = pickle.load(sys.stdin.buffer);"
        "programs = [compile_graph(graph, target, find_board(target), 2).program for graph in graphs];"
        "pickle.dump([(each.code, each.weights) for each in programs], sys.stdout.buffer)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((graphs, SMALL)), capture_output=True, check=True
    )
    programs = [compiled(graph, SMALL, 2).program for graph in graphs]
    assert pickle.loads(run.stdout) == [(each.code, each.weights) for each in programs]


def test_the_arm_splits_the_program_and_independent_work_shares_a_segment():
    b = builder()
    x = b.features((8, 5, 5))
    first = b.conv(x, 8)
    back = b.to_map(b.to_array(first), (8, 5, 5))
    side = b.conv(x, 8, SAME_3X3)
    last = b.conv(back, 8, operand=side)
    program = checked(b.finish(last), batch=2).program

    kinds = [type(step).__name__ for step in program.steps]
    assert kinds == ["ToMap", "Segment", "ToArray", "ToMap", "Segment", "ToArray"]
    regions = {name: place.region for name, place in program.placements.items()}
    assert regions == {x: Region.INPUT, first: Region.SCRATCH, back: Region.SCRATCH, last: Region.OUTPUT}


def test_a_model_with_no_overlay_work_has_no_segment():
    b = builder()
    result = checked(b.finish(b.features((3, 2, 2))))
    assert not any(isinstance(step, Segment) for step in result.program.steps)
    assert result.estimate.cycles == 0


def test_an_image_or_a_constant_can_be_an_output():
    b = builder()
    program = checked(b.finish(b.image((3, 4, 7)), b.constant((20, 2, 3), "int16")), batch=2).program
    for step in program.steps:
        assert not isinstance(step, ToArray) or program.placements[step.inputs[0]].region == Region.OUTPUT


def test_layers_past_the_last_profile_slot_share_it():
    b = builder()
    x = b.features((4, 2, 2))
    for _ in range(6):
        x = b.conv(x, 4)
    result = checked(b.finish(x), replace(ROOMY, profile_slots=4))
    assert result.program.layers == ("conv1", "conv2", "conv3", "conv4 and 2 later layers")
    assert len(result.estimate.layers) == 6
