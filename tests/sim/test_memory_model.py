"""Every frame rate rests on the memory model, so it is measured here by itself, as a ZC706 at 200 MHz."""

import subprocess
from pathlib import Path

import pytest

from qcompile.sim.programs import require
from qcompile.sim.rtl_build import BENCH_FOLDER

CLOCK_GHZ = 0.2


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "memory_probe"
    source = Path(__file__).with_name("memory_probe.cpp")
    subprocess.run([require("g++"), "-std=c++17", f"-I{BENCH_FOLDER}", source, "-o", program], check=True)
    return lambda *arguments: subprocess.check_output([program, *map(str, arguments)], text=True)


@pytest.mark.parametrize(
    ("read_ports", "write_ports", "beats", "offset", "gigabytes_per_second"),
    [
        pytest.param(0b0001, 0, 16, 0, 1.6, id="one port is as fast as its width"),
        pytest.param(0b0011, 0, 16, 0, 2.84, id="two ports share a controller port"),
        pytest.param(0b1111, 0, 16, 0, 3.2, id="all ports share the DDR"),
        pytest.param(0b0101, 0b1010, 16, 0, 3.2, id="reads and writes share the DDR"),
        pytest.param(0b1111, 0, 14, 8, 3.2 * 112 / 128, id="a burst is charged in whole units"),
        pytest.param(0b1111, 0, 12, 8, 3.2 * 96 / 128, id="the units are aligned"),
        pytest.param(0b0001, 0, 1, 0, 8 * 8 / 51 * CLOCK_GHZ, id="short bursts wait for the latency"),
    ],
)
def test_bandwidth(probe, read_ports, write_ports, beats, offset, gigabytes_per_second):
    bytes_per_cycle = float(probe("rate", read_ports, write_ports, beats, offset).split()[0])
    assert bytes_per_cycle * CLOCK_GHZ == pytest.approx(gigabytes_per_second, rel=0.005)


def test_the_first_beat_takes_250_ns_and_eight_bursts_may_be_outstanding(probe):
    _, latency_cycles, outstanding = probe("rate", 1, 0, 16, 0).split()
    assert (int(latency_cycles) / CLOCK_GHZ, int(outstanding)) == (250, 8)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("unaligned", "not aligned"),
        ("boundary", "4 KB"),
        ("stray-read", "outside the regions"),
        ("stray-write", "outside the writable regions"),
        ("withdrawn-read", "before ARREADY"),
        ("changed-write", "before AWREADY"),
        ("changed-data", "before WREADY"),
        ("early-last", "WLAST"),
    ],
)
def test_a_master_that_breaks_a_rule_fails(probe, rule, message):
    assert message in probe("break", rule)
