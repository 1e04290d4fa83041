"""The kit's Tcl, run by tclsh against recording stand-ins for Vivado and Vitis."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.overlay_kit import write_kit
from qcompile.sim.programs import require
from tests.board.netlist import ports_of

STUBS = Path(__file__).with_name("vendor_stubs.tcl")
SCENE = {
    "CLOSES_AT_MHZ": "1000",
    "HOLD_SLACK": "0.02",
    "PROGRESS": "100%",
    "BROKEN_TEMPLATE": "",
    # As the makers of the boards name them.
    "BOARD_FILES": "digilentinc.com:zybo-z7-10:part0:1.2 digilentinc.com:zybo:part0:2.0 "
    "www.digilentinc.com:pynq-z1:part0:1.0 tul.com.tw:pynq-z2:part0:1.0 myir.com:mys-7z020:part0:2.1 "
    "xilinx.com:zc706:part0:1.4 xilinx.com:zcu102:part0:3.4",
}


class Build:
    def __init__(self, folder, board="zc706", options=(), xsct=True, **scene):
        self.kit = folder / "my kit"
        self.out = self.kit / "out"
        write_kit(TARGETS[BOARDS[board].target], BOARDS[board], self.kit)
        tclsh = [str(require("tclsh")), str(STUBS)]
        if xsct:
            (folder / "xsct").write_text(f'#!/bin/sh\nexec {shlex.join(tclsh)} "$@"\n')
            (folder / "xsct").chmod(0o755)
        run = subprocess.run(
            [*tclsh, "my kit/build.tcl", *options],
            cwd=folder,
            env={**os.environ, **SCENE, **scene, "PATH": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.failed, self.output = run.returncode != 0, run.stdout
        self.log = [line.split("\t") for line in (folder / "calls.tsv").read_text().splitlines()]

    def calls(self, command):
        return [call[1:] for call in self.log if call[0] == command]

    def settings(self, cell):
        """Every value that each property of a cell was given, in order."""
        found = {}
        for call in self.calls("set_property"):
            if call[0] == "-dict" and call[2] == cell:
                for name, value in re.findall(r"CONFIG\.(\S+) (\S+)", call[1]):
                    found.setdefault(name, []).append(value)
        return found

    def clocks_mhz(self):
        settings = self.settings("clocks")
        assert all(800 <= int(vco) <= 1200 and int(vco) % 25 == 0 for vco in settings["VCO_MHZ"])
        return [int(v) / int(d) / 2 for v, d in zip(settings["VCO_MHZ"], settings["DIVIDE"], strict=True)]


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_one_command_gives_every_result_at_the_nominal_clock(tmp_path, board):
    build = Build(tmp_path, board.name)
    assert not build.failed, build.output
    target = TARGETS[board.target]
    assert build.clocks_mhz() == [target.clock_mhz]
    assert board.part in build.calls("create_project")[0]
    assert any(f":{board.vivado_name}:" in call[1] for call in build.calls("set_property"))

    results = {"qcompile.bit", "qcompile.hwh", "qcompile.xsa", "fsbl.elf", "summary.txt"}
    results |= {"timing.rpt", "utilization.rpt", "power.rpt"} | (
        {"pmufw.elf"} if board.name == "zcu102" else set()
    )
    assert {path.name for path in build.out.iterdir()} == results
    assert all(f"`{name}`" in (build.kit / "README.md").read_text() for name in results)
    assert "below" not in (build.out / "summary.txt").read_text()


@pytest.mark.parametrize(
    ("board", "address", "interrupt", "port", "width"),
    [
        ("zc706", "0x40000000", "ps/IRQ_F2P", "ps/S_AXI_HP{}", "64"),
        ("zcu102", "0x80000000", "ps/pl_ps_irq0", "ps/S_AXI_HP{}_FPD", "128"),
    ],
)
def test_the_block_design_connects_every_port_of_the_rtl(tmp_path, board, address, interrupt, port, width):
    build = Build(tmp_path, board)
    nets, buses = build.calls("connect_bd_net"), build.calls("connect_bd_intf_net")
    connected = {end for connection in nets + buses for end in connection}
    for cell in ("clocks", "overlay"):
        ports = ports_of(build.kit / "rtl", f"qc_board_{cell}")
        names = {re.sub(r"^(s_axi|m_axi_hp\d)_.*", r"\1", name) for name in ports}
        assert {end for end in connected if end.startswith(cell)} == {f"{cell}/{name}" for name in names}
        for driver, load in nets:
            for end, direction in ((driver, "output"), (load, "input")):
                assert not end.startswith(cell) or ports[end.split("/")[1]]["direction"] == direction

    assert ["overlay/irq", interrupt] in nets
    assert all([f"overlay/m_axi_hp{index}", port.format(index)] in buses for index in range(4))
    assert sum(driver == "clocks/clk" and load.startswith("ps/") for driver, load in nets) == 5
    widths = [value for name, value in build.settings("ps").items() if re.search("(HP|SAXI).*WIDTH", name)]
    assert widths == [[width]] * 4
    registers, *memories = build.calls("assign_bd_address")
    assert (registers[1], registers[-1], len(memories)) == (address, "overlay/s_axi/reg0", 4)


@pytest.mark.parametrize(
    ("board", "closes_at"), [("zybo", 149), ("zc706", 171), ("zcu102", 205), ("z-turn", 60)]
)
def test_negative_slack_builds_again_at_a_clock_that_closes(tmp_path, board, closes_at):
    build = Build(tmp_path, board, CLOSES_AT_MHZ=str(closes_at))
    assert not build.failed, build.output
    _, reached = build.clocks_mhz()
    assert 0.93 * closes_at < reached <= closes_at
    assert float((build.out / "qcompile.bit").read_text()) == pytest.approx(reached)
    summary = (build.out / "summary.txt").read_text().strip()
    assert f"{reached:.1f} MHz. That is below" in summary
    assert summary in build.output


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"HOLD_SLACK": "-0.01"}, "timing is not met after 5 builds"),
        ({"PROGRESS": "40%"}, "implementation failed"),
        ({"BOARD_FILES": "xilinx.com:zc702:part0:1.4"}, "no board files for zc706"),
        ({"xsct": False}, "xsct, which builds the FSBL, is not on your PATH"),
        ({"options": ["mhz=250"]}, "mhz must be a number from 25 to 200"),
        ({"options": ["fast"]}, "unknown option fast"),
    ],
)
def test_a_failed_build_says_why_and_keeps_an_earlier_bitstream(tmp_path, scene, message):
    (tmp_path / "my kit/out").mkdir(parents=True)
    (tmp_path / "my kit/out/qcompile.bit").write_text("earlier")
    build = Build(tmp_path, **scene)
    assert build.failed and message in build.output.split("while executing")[0]
    assert [path.read_text() for path in build.out.iterdir()] == ["earlier"]


def test_a_boot_loader_that_fails_to_build_is_named(tmp_path):
    build = Build(tmp_path, "zcu102", BROKEN_TEMPLATE="zynqmp_pmufw")
    assert build.failed and "pmufw.elf failed to build" in build.output
    assert (build.out / "qcompile.bit").exists()


def test_options(tmp_path):
    build = Build(tmp_path, "pynq-z1", ["mhz=125", "fsbl=no", "boards=files", "jobs=2"], xsct=False)
    assert not build.failed, build.output
    assert build.clocks_mhz() == [125]
    assert build.calls("set_param") == [["board.repoPaths", str(tmp_path / "files")]]
    assert build.calls("launch_runs")[0][-1] == "2"
