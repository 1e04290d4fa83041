"""No unknown value reaches a result or a handshake, and an AXI library that we did not write accepts us."""

from dataclasses import replace

from tests.rtl.peer import run_under_icarus
from tests.rtl.streams import SMALL, random_stream

ONE_LANE = replace(SMALL, lanes=1)


def test_streams_are_exact_from_an_unknown_state_against_cocotbext_axi(tmp_path):
    streams = [random_stream(level, 0, ONE_LANE) for level in ("finishes", "video")]
    assert run_under_icarus(streams, tmp_path)
