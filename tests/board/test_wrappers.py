"""The Verilog around the overlay, against the vendor's primitives as Yosys lists them."""

import fnmatch
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from qcompile import rtl
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.overlay_kit import write_kit
from qcompile.sim.programs import require
from tests.board.netlist import read_json

HERE = Path(__file__).parent
BOARD_RTL = Path(rtl.__file__).parent / "board"
PRIMITIVES = "read_verilog -lib +/xilinx/cells_sim.v +/xilinx/cells_xtra.v"
FAMILIES = ["zynq7045", "zcu102"]


def kit(folder, name):
    write_kit(TARGETS[name], find_board(TARGETS[name]), folder)
    return folder / "rtl"


@pytest.mark.parametrize("name", FAMILIES)
def test_each_axi_signal_joins_the_overlay_to_its_hp_port(tmp_path, name):
    target = TARGETS[name]
    modules = read_json(
        kit(tmp_path, name),
        f"{PRIMITIVES}; read_verilog -lib qc_overlay.v; read_verilog qc_board_overlay.v; proc; opt",
    )
    ports = modules["qc_board_overlay"]["ports"]
    overlay = modules["qc_board_overlay"]["cells"]["overlay"]
    inner = overlay["connections"]
    assert {key: int(value, 2) for key, value in overlay["parameters"].items()} == target.verilog_parameters()
    assert set(inner) == set(modules["qc_overlay"]["ports"])
    for signal in (signal for signal in inner if not signal.startswith("m_axi") and signal != "rst"):
        assert ports[signal]["bits"] == inner[signal]
        assert ports[signal]["direction"] == modules["qc_overlay"]["ports"][signal]["direction"]

    constants = {
        "size": target.bus_bytes.bit_length() - 1,
        "burst": 1,
        "cache": 3,
        "lock": 0,
        "prot": 0,
        "qos": 0,
    }
    for index in range(4):
        ps, prefix = ("PS8", f"SAXIGP{index + 2}") if name == "zcu102" else ("PS7", f"SAXIHP{index}")
        slave = {
            pin.removeprefix(prefix).lower(): port
            for pin, port in modules[ps]["ports"].items()
            if pin.startswith(prefix) and not re.search("CLK|RESETN|COUNT|ISSUECAP|USER", pin)
        }
        master = {pin.split("_")[-1]: port for pin, port in ports.items() if f"_hp{index}_" in pin}
        assert set(master) == set(slave)
        for signal, port in master.items():
            bits = port["bits"]
            assert port["direction"] != slave[signal]["direction"]
            # Vivado's PS wrapper has the usual 3-bit size, and zero-extends an address.
            assert len(bits) == {"size": 3, "addr": 32}.get(signal[2:], len(slave[signal]["bits"]))
            if signal == "wstrb":
                assert set(bits) == {"1"}
            elif signal[2:] in constants:
                assert int("".join(reversed(bits)), 2) == constants[signal[2:]]
            else:
                vector = inner["m_axi_" + ("awid" if signal == "wid" else signal)]
                width = len(vector) // 4
                assert bits == vector[index * width : (index + 1) * width] + ["0"] * (len(bits) - width)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_clock_primitives_exist_and_the_constraints_find_them(tmp_path, name):
    clocks = read_json(
        kit(tmp_path, name),
        f"{PRIMITIVES}; read_verilog qc_mmcm.v qc_board_clocks.v; hierarchy -check -top qc_board_clocks; "
        "proc; flatten",
    )["qc_board_clocks"]
    assert clocks["cells"]["mmcm.mmcm"]["type"] == ("MMCME4_BASE" if name == "zcu102" else "MMCME2_BASE")

    # Vivado names a register after its signal.
    names = [f"/{cell.replace('.', '/')}" for cell in clocks["cells"]]
    names += [f"/{net}_reg" for net, wire in clocks["netnames"].items() if "ASYNC_REG" in wire["attributes"]]
    constraints = "".join(path.read_text() for path in (tmp_path / "constraints").iterdir())
    patterns = re.findall(r"NAME =~ (\S+?)(?:\[.\])?/\w+}", constraints)
    assert len(patterns) == (4 if name == "zcu102" else 3)
    assert all(fnmatch.filter(names, pattern) for pattern in patterns)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_kit_uses_its_familys_dsp_with_every_input_driven(tmp_path, name):
    modules = read_json(
        kit(tmp_path, name), f"{PRIMITIVES}; read_verilog qc_dsp_chain.v; hierarchy -check -top qc_dsp_chain"
    )
    cells = modules["qc_dsp_chain"]["cells"].values()
    primitive = "DSP48E2" if name == "zcu102" else "DSP48E1"
    assert [cell["type"] for cell in cells] == [primitive] * 4
    inputs = {pin for pin, port in modules[primitive]["ports"].items() if port["direction"] == "input"}
    assert all(inputs <= set(cell["connections"]) for cell in cells)


@pytest.mark.parametrize("macro", ["QC_TWIN", "QC_MMCME2", "QC_MMCME4"])
def test_the_clocks_are_aligned_and_reset_follows_the_lock(tmp_path, macro):
    vco_mhz, divide, units_per_ns = 1025, 3, 4100  # whole units in half a period
    sources = [HERE / "clocks_bench.v", HERE / "mmcm_models.v", BOARD_RTL / "qc_mmcm.v"]
    options = [f"-D{macro}", f"-DUNITS_PER_NS={units_per_ns}", "-s", "clocks_bench", "-o", tmp_path / "bench"]
    options += [f"-Pclocks_bench.VCO_MHZ={vco_mhz}", f"-Pclocks_bench.DIVIDE={divide}"]
    subprocess.run([require("iverilog"), *options, *sources, BOARD_RTL / "qc_board_clocks.v"], check=True)
    times = defaultdict(list)
    for line in subprocess.check_output([require("vvp"), "-n", tmp_path / "bench"], text=True).splitlines():
        if event := re.fullmatch(r"(\w+) (\d+)", line):
            times[event[1]].append(int(event[2]))

    period = 2 * divide * 1000 * units_per_ns // vco_mhz
    assert set(np.diff(times["clk"][:100])) == {period}
    assert set(np.diff(times["clk2x"][:200])) == {period // 2}
    assert set(times["clk"][1:]) <= set(times["clk2x"])

    # One start, one loss of lock, and a second start with no help from software.
    (started, restarted), (stopped,) = times["running"], times["reset"]
    assert stopped - 2100 * units_per_ns <= 4 * period
    assert restarted - stopped > 100_000 * units_per_ns
    for running in (started, restarted):
        assert running - max(time for time in times["locked"] if time < running) >= 64 * period
