"""Reference, exported ONNX, emulator and RTL give the same bytes. `bench/campaign.py` runs many more."""

from dataclasses import replace

import pytest

from qcompile.compiler.targets import TARGETS
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Conv
from tests.differential import agreement
from tests.differential.cases import random_case
from tests.graphs import Builder, random_inputs
from tests.rtl.streams import SMALL


@pytest.mark.parametrize("target", [SMALL, *TARGETS.values()], ids=lambda target: target.name)
@pytest.mark.parametrize("tens", range(4))
def test_on_the_emulator(target, tens):
    first = 1000 * target.lanes + target.weight_rows + 10 * tens
    for seed in range(first, first + 10):
        case = random_case(seed, target, onnx=seed % 2 == 0)
        assert agreement.disagreement(case) is None, f"seed {seed}:\n{agreement.describe(case.graph)}"


@pytest.mark.parametrize("target", [SMALL, TARGETS["zynq7010"]], ids=lambda target: target.name)
@pytest.mark.parametrize("seed", range(16))
def test_on_the_rtl(target, seed):
    case = random_case(100 * target.lanes + seed, target, rtl=True, large_chance=0)
    assert agreement.disagreement(case) is None, agreement.describe(case.graph)


def test_a_wrong_layer_is_found_and_cut_out_of_its_graph(monkeypatch):
    def compile_wrongly(graph, *arguments, **options):
        nodes = [
            replace(node, shift=node.shift + 1)
            if isinstance(node, Conv) and node.window.kernel == (2, 2)
            else node
            for node in graph.nodes
        ]
        return compile_graph(replace(graph, nodes=tuple(nodes)), *arguments, **options)

    compile_graph = agreement.compile_graph
    monkeypatch.setattr(agreement, "compile_graph", compile_wrongly)
    b = Builder(seed=0, extreme=0)
    guilty = b.conv(b.conv(b.image((3, 8, 8)), 8), 8, Window((2, 2)))
    graph = b.finish(b.conv(b.conv(guilty, 8), 8))
    case = agreement.Case(graph, random_inputs(graph), SMALL)
    assert "the emulator differs" in agreement.fault(case)
    assert [node.name for node in agreement.shrink(case).graph.nodes if isinstance(node, Conv)] == [guilty]
