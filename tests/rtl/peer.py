"""The overlay under Icarus, whose registers start unknown, with cocotbext-axi on every port.

    python -m tests.rtl.peer --lanes 3 pools finishes

`run_under_icarus` starts the simulator, which imports this file again to run `streams_agree`.
"""

import argparse
import logging
import pickle
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cocotb
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, First, RisingEdge, Timer
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

from qcompile.sim.device import Device
from qcompile.sim.programs import require
from qcompile.sim.rtl_build import RTL_FOLDER
from tests.rtl import compare
from tests.rtl.streams import LEVELS, SMALL, random_stream

CYCLE_NS = 4
PORTS = 4
DDR_BYTES = 1 << 22


class IcarusDevice(Device):
    """Its methods block, so they run in a thread beside the simulator."""

    TIMED = False
    traffic_bytes = (0, 0)

    def __init__(self, top, target):
        super().__init__(target, bytearray(DDR_BYTES))
        self._top = top
        self._registers = AxiLiteMaster(AxiLiteBus.from_prefix(top, "s_axi"), top.clk, top.rst)
        for side in [self._registers, *map(self._memory_port, range(PORTS))]:
            reads, writes = side.read_if, side.write_if
            for channel in (
                reads.ar_channel,
                reads.r_channel,
                writes.aw_channel,
                writes.w_channel,
                writes.b_channel,
            ):
                channel.set_pause_generator(iter(lambda: random.random() < 0.2, None))

    def _memory_port(self, index):
        bus = AxiBus.from_prefix(self._top.port[index], "axi")
        return AxiRam(bus, self._top.clk, self._top.rst, mem=self.ddr.data)

    @resume
    async def read(self, address):
        return await self._registers.read_dword(int(address))

    @resume
    async def write(self, address, value):
        await self._registers.write_dword(int(address), int(value))

    @resume
    async def advance(self, cycles):
        await First(Timer(cycles * CYCLE_NS, "ns"), RisingEdge(self._top.irq))
        return cycles

    @property
    @resume
    async def interrupt(self):
        assert not self._top.unknown.value, "a handshake or the interrupt was unknown"
        return bool(self._top.irq.value)


@cocotb.test()
async def streams_agree(top):
    logging.getLogger("cocotb").setLevel(logging.WARNING)
    streams = pickle.loads(Path("streams.pickle").read_bytes())
    await ClockCycles(top.clk, 2)
    device = IcarusDevice(top, streams[0].target)
    await ClockCycles(top.clk, 14)
    top.rst.value = 0
    for stream in streams:
        outcome = await bridge(compare.run)(stream, device)
        difference = compare.first_difference(stream, compare.emulate(stream), outcome)
        assert difference is None, f"{stream.name}: {difference}"


def run_under_icarus(streams, folder):
    """Whether all the streams, run one after another from power-up, agree with the emulator."""
    require("iverilog")
    (folder / "streams.pickle").write_bytes(pickle.dumps(streams))
    runner = get_runner("icarus")
    runner.build(
        sources=[Path(__file__).with_name("peer_top.v"), *sorted(RTL_FOLDER.glob("qc_*.v"))],
        includes=[RTL_FOLDER],
        parameters=streams[0].target.verilog_parameters(),
        hdl_toplevel="peer_top",
        build_dir=folder,
    )
    results = runner.test(test_module="tests.rtl.peer", hdl_toplevel="peer_top", seed=1, test_dir=folder)
    return get_results(results) == (1, 0)


def main():
    parser = argparse.ArgumentParser(description="Runs a stream of each level under Icarus.")
    parser.add_argument("levels", nargs="+", choices=LEVELS, metavar="LEVEL")
    parser.add_argument("--lanes", type=int, default=SMALL.lanes)
    arguments = parser.parse_args()
    streams = [random_stream(level, 0, replace(SMALL, lanes=arguments.lanes)) for level in arguments.levels]
    with tempfile.TemporaryDirectory() as folder:
        return int(not run_under_icarus(streams, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
