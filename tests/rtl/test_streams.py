"""The RTL gives the emulator's bytes and counts for random legal instruction streams."""

import pytest

from qcompile.compiler.targets import TARGETS
from qcompile.sim.rtl import BenchOptions, Hostility
from tests.rtl.compare import check
from tests.rtl.streams import LEVELS, SMALL, WIDE, random_stream


@pytest.mark.parametrize("hostility", [None, Hostility()], ids=["memory model", "hostile bus"])
@pytest.mark.parametrize("level", LEVELS)
def test_three_lanes(level, hostility):
    first = 100 if hostility else 0
    for seed in range(first, first + (3 if level in ("mixed", "long") else 8)):
        options = BenchOptions(seed=seed, hostility=hostility)
        assert check(random_stream(level, seed, SMALL), options, runs=1 + (seed % 4 == 1)) is None


@pytest.mark.parametrize(
    ("target", "level"),
    [
        pytest.param(target, level, id=f"{target.name}-{level}")
        for target in (TARGETS["zynq7010"], WIDE)
        for level in LEVELS
        if target.video or level != "video"
    ],
)
def test_other_configurations(target, level):
    for seed in range(200, 203):
        options = BenchOptions(seed=seed, hostility=Hostility() if seed % 2 else None)
        assert check(random_stream(level, seed, target), options) is None
