"""What the Verilator bench records beside the outputs, and how its builds are shared."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler import isa
from qcompile.compiler.driver import compile_graph
from qcompile.compiler.encoding import decode
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Window
from qcompile.sim import rtl_build, runner
from qcompile.sim.rtl import BenchOptions
from qcompile.sim.rtl_build import Build, build_bench
from tests.graphs import Builder, random_inputs

TARGET = TARGETS["zynq7010"]


@pytest.fixture(scope="module")
def job():
    """A layer that keeps the array busy, and one that waits for its weights."""
    b = Builder(seed=0, extreme=0)
    x = b.conv(b.image((3, 10, 10)), 32, Window((3, 3)))
    graph = b.finish(b.conv(x, 640, Window((8, 8))))
    return compile_graph(graph, TARGET, find_board(TARGET)).program, random_inputs(graph)


def test_the_counters_account_for_the_frame_and_name_the_cause_of_a_wait(job):
    result = runner.simulate(*job)
    first, second = result.profile
    assert 0.98 * result.cycles_per_frame < first.cycles + second.cycles <= result.cycles_per_frame
    assert second.steps == 8 * 8 * 32 * 640 / 256
    assert first.token_wait_cycles > 50 > first.weight_wait_cycles
    assert second.weight_wait_cycles > 10 * second.steps
    assert second.steps + second.weight_wait_cycles == pytest.approx(second.cycles, rel=0.02)


def test_the_traffic_and_the_time_are_those_of_the_board(job):
    program, _ = job
    result = runner.simulate(*job)
    assert result.ddr_written_bytes_per_frame == 640
    assert result.ddr_read_bytes_per_frame == pytest.approx(len(program.weights), rel=0.005)
    slow = runner.simulate(*job, board=replace(find_board(TARGET), ddr_bytes_per_second=1.6e9))
    assert slow.latency_ms / 1e3 == pytest.approx(slow.ddr_bytes_per_frame / 1.6e9, rel=0.02)


def test_the_cycles_do_not_depend_on_the_power_up_state(job):
    assert len({runner.simulate(*job, options=BenchOptions(seed=n)).cycles_per_frame for n in range(3)}) == 1


def test_the_timeline_shows_each_instruction_after_those_that_it_waits_for(job, tmp_path):
    program, _ = job
    result = runner.simulate(*job, options=BenchOptions(timeline=tmp_path / "t.json"))
    events = [item for item in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if "dur" in item]
    tracks = {engine: [item for item in events if item["tid"] == engine + 1] for engine in isa.Engine}
    instructions = list(decode(program.code, TARGET.lanes))
    for engine, track in tracks.items():
        for op, event in zip([op for op in instructions if engine == op.ENGINE], track, strict=True):
            for other in (isa.Engine.LOAD, isa.Engine.COMPUTE, isa.Engine.STORE):
                waited_for = tracks[other][: getattr(op, f"after_{other.name.lower()}")]
                assert all(item["ts"] + item["dur"] <= event["ts"] for item in waited_for)
    assert {item["name"] for item in tracks[isa.Engine.COMPUTE]} == set(program.layers)
    end_us = max(item["ts"] + item["dur"] for item in events)
    assert end_us == pytest.approx(1e3 * result.latency_ms, rel=0.01)


def test_the_waveform_has_the_cycles_asked_for_at_the_targets_clock(job, tmp_path):
    path = tmp_path / "w.vcd"
    runner.simulate(
        *job, options=BenchOptions(waveform=path, waveform_cycles=700, build=Build(optimise=False))
    )
    header, changes = path.read_text().split("$enddefinitions")

    def values(name):
        code = re.search(rf"\$var wire +\d+ (\S+) {name} ", header)[1]
        return re.findall(rf"^b?([01]+) ?{re.escape(code)}$", changes, re.M)

    times_ps = np.array(re.findall(r"^#(\d+)$", changes, re.M), int)
    assert np.ptp(times_ps) == pytest.approx(700 * 1e6 / TARGET.clock_mhz, rel=0.001)
    assert (values("clk").count("1"), values("clk2x").count("1")) == (700, 1400)
    assert len(set(values("m_axi_araddr"))) > 20


def test_builds_that_start_together_compile_once(tmp_path, monkeypatch):
    compiled = []

    def compile_slowly(command, sources, library):
        compiled.append(library)
        time.sleep(0.2)
        library.touch()

    monkeypatch.setenv("QCOMPILE_CACHE", str(tmp_path))
    monkeypatch.setattr(rtl_build, "_compile", compile_slowly)
    with ThreadPoolExecutor(4) as pool:
        libraries = set(pool.map(lambda _: build_bench(TARGET, Build()), range(4)))
    assert list(libraries) == compiled == list((tmp_path / "bench").iterdir())
    assert build_bench(TARGETS["zynq7020"], Build()) not in libraries


def test_a_build_that_fails_shows_why_and_leaves_no_library(tmp_path, monkeypatch):
    monkeypatch.setenv("QCOMPILE_CACHE", str(tmp_path))
    (tmp_path / "qc_overlay.v").write_text("module qc_overlay; wrong")
    with pytest.raises(UserError, match="syntax error"):
        build_bench(TARGET, Build(rtl_folder=tmp_path))
    assert not list(tmp_path.glob("bench/*.so"))
