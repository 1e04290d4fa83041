from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from qcompile.compiler import limits
from qcompile.compiler.driver import compile_graph
from qcompile.compiler.isa import TOKEN_BITS, Load
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.quantizer import float_graph
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Window
from tests.compiler.compiling import ROOMY, SMALL, builder, checked, compiled


def test_every_layer_past_a_limit_is_named_with_its_remedy():
    b = builder()
    x = b.features((32, 40, 40))
    linear = b.conv(x, 1, Window((40, 40)))
    sparse = b.conv(x, 1, Window((1, 1), (300, 1), pads=(1, 0, 0, 0)))
    with pytest.raises(UserError) as caught:
        compiled(b.finish(linear, sparse), SMALL)
    lines = str(caught.value).splitlines()[1:]
    assert [line.split(":")[0].strip() for line in lines] == [linear, sparse]
    assert "feature memory; use a smaller" in lines[0] and "stride of at most 255" in lines[1]


@pytest.mark.parametrize(
    "window",
    [
        Window((1, 2), (1, 255), (1, 255), (0, 2048, 0, 0)),
        Window((9, 1), (1, 1), (255, 1), (2048, 0, 0, 0)),
        Window((1, 1), (1, 600)),
    ],
)
def test_windows_at_the_limits_run(window):
    b = builder()
    checked(b.finish(b.conv(b.features((2, 2, 700 if window.stride[1] > 1 else 2)), 2, window)), batch=4)


def test_a_float_graph_can_be_checked_before_calibration():
    weight = np.zeros((10, 64, 56, 56), np.float32)
    node = float_graph.Conv(
        name="fc", inputs=("x",), output="y", weight=weight, bias=np.zeros(10), window=Window((56, 56))
    )
    graph = float_graph.FloatGraph("net", (), (), (node,), {"x": (64, 56, 56), "y": (10, 1, 1)}, {})
    assert [each.layer for each in limits.check(graph, TARGETS["zynq7010"])] == ["fc"]
    assert limits.check(graph, TARGETS["zynq7020"]) == []


def test_video_needs_the_video_unit():
    b = builder()
    with pytest.raises(UserError, match="image0: video input needs a target with the video unit"):
        compiled(b.finish(b.conv(b.video(8, 8), 4)), TARGETS["zynq7010"])


@pytest.mark.parametrize("batch", [0, 5])
def test_batch_sizes(batch):
    b = builder()
    with pytest.raises(UserError, match=f"1 to 4 frames, not {batch}"):
        compiled(b.finish(b.features((1, 1, 1))), batch=batch)


def test_the_model_must_fit_in_ddr():
    b = builder()
    graph = b.finish(b.conv(b.image((3, 512, 512)), 16))
    with pytest.raises(UserError, match="needs 5 MB of DDR and the z-turn has 2 MB"):
        compile_graph(graph, ROOMY, replace(find_board(ROOMY), ddr_megabytes=66))


def test_token_counts_must_fit():
    limits.require_tokens([[Load()] * ((1 << TOKEN_BITS) - 1)], ROOMY)
    with pytest.raises(UserError, match="cut too finely"):
        limits.require_tokens([[Load()] * (1 << TOKEN_BITS)], ROOMY)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs/compiler.md").read_text().lower()
    for rule in (*(limit.rule for limit in limits.LIMITS), *limits.PROGRAM_LIMITS):
        assert rule.lower() in manual
