"""The boards' own ELF files, booted in QEMU from card images."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler.registers import Control, Register
from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.quantizer.errors import UserError
from qcompile.sim import qemu
from qcompile.sim.card.firmware import build_firmware
from qcompile.sim.card.known_answer import with_known_answer
from qcompile.sim.emulator import Emulator
from qcompile.sim.qemu import session
from qcompile.sim.rtl import LOST, RtlDevice
from tests.firmware import arm_models
from tests.firmware.cards import Boot, Card, Model, classifier, compiled, fragment, second
from tests.graphs import random_graph

ZYBO, SMALLEST = BOARDS["zybo"], TARGETS["zynq7010"]
ONE_OF_EACH_CPU = ["zybo", "zcu102"]


def boot(card, board=ZYBO, overlay="emulator"):
    return Boot(qemu.boot_card(card, board, overlay), card)


@pytest.mark.parametrize("name", ["zybo", "pynq-z2", "zc706", "zcu102"])
def test_a_board_builds_without_warnings_and_runs_two_models(tmp_path, name):
    board = BOARDS[name]
    target = TARGETS[board.target]
    assert build_firmware(board).with_suffix(".log").read_text() == ""
    models = classifier(target=target, frames=5, batch=2), second(target)
    booted = boot(Card(tmp_path, *models).write(), board)
    assert booted.errors == [] and f"{target.name} at {target.clock_mhz}.0 MHz" in booted.console
    booted.assert_exact(*models)


@pytest.mark.parametrize("name", ONE_OF_EACH_CPU)
def test_operators_and_boxes_on_the_arms_c_library(tmp_path, name):
    target = TARGETS[BOARDS[name].target]
    operators, detectors = arm_models.operators(target), arm_models.detectors(target)
    booted = boot(Card(tmp_path, operators, *detectors).write(), BOARDS[name])
    arm_models.assert_operators_agree(operators, booted.outputs(operators))
    for model in detectors:
        arm_models.assert_boxes_agree(model, booted.console)


@pytest.mark.parametrize("name", ONE_OF_EACH_CPU)
def test_neon_alone_is_exact_with_no_bitstream(tmp_path, name):
    models = [compiled(random_graph(seed, video=True), f"graph{seed}", frames=2) for seed in range(100, 124)]
    booted = boot(Card(tmp_path, *models, device="arm").write(), BOARDS[name], "none")
    assert booted.errors == []
    booted.assert_exact(*models)


@pytest.mark.parametrize("gibibytes", [2, 4])
def test_cards_that_count_bytes_and_cards_that_count_sectors(tmp_path, gibibytes):
    model = classifier(target=SMALLEST, side=64)
    booted = boot(fragment(Card(tmp_path, model), gibibytes << 30, 32))
    assert booted.errors == []
    booted.assert_exact(model)


@pytest.mark.parametrize("name", ONE_OF_EACH_CPU)
def test_no_card_and_no_bitstream(tmp_path, name):
    boot(None, BOARDS[name]).assert_one_error("no SD card answers")
    boot(Card(tmp_path).write(), BOARDS[name], "none").assert_one_error("no bitstream is loaded")


def test_the_rtl_is_exact_passes_check_mode_and_is_compared_with_the_arm(tmp_path):
    models = [classifier(target=SMALLEST)]
    models += [compiled(random_graph(seed, side=8), f"graph{seed}", 1, SMALLEST) for seed in range(5)]
    models = [Model(with_known_answer(model.program), model.inputs) for model in models]
    booted = boot(Card(tmp_path, *models, check="yes", device="both").write(), overlay="rtl")
    assert booted.errors == []
    assert booted.console.count("layers match") == booted.console.count("times as fast") == len(models)
    booted.assert_exact(*models)


class Sabotaged(RtlDevice):
    """The bus misbehaves once, in the first run after the self-test."""

    def __init__(self, ddr, starts, sabotage):
        super().__init__(SMALLEST, ddr)
        self.starts, self.plan = starts, sabotage

    def write(self, address, value):
        if (address, value) == (Register.CONTROL, Control.START):
            self.starts.append(self)
            if len(self.starts) == 2 and self.plan:
                super().write(Register.TIMEOUT_CYCLES, 5000)
                self.sabotage(*self.plan)
        super().write(address, value)


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        (None, "a bad opcode at instruction 0x0"),
        (("read", 8), "a bus error"),
        (("write", 0), "a bus error"),
        (("read", 8, LOST), "a stall"),
        (("write", 0, LOST), "a stall"),
    ],
)
def test_a_fault_of_the_rtl_is_named_and_the_next_model_runs(tmp_path, sabotage, message):
    model, starts = classifier(target=SMALLEST, frames=1), []
    if not sabotage:
        model = model.but(code=b"\xff" + model.program.code[1:])
    card = Card(tmp_path, model, second(SMALLEST), profile="no").write()
    console = session.boot(build_firmware(ZYBO), ZYBO, card, lambda ddr: Sabotaged(ddr, starts, sabotage))
    Boot(console, card).assert_one_error(f"first: the overlay stopped with {message}")
    Boot(console, card).assert_exact(second(SMALLEST))


def test_a_switch_is_a_few_register_writes(tmp_path):
    """Nothing is loaded or copied: the first frame of another model costs what any frame does."""
    runs = [[]]

    class Recording(Emulator):
        def write(self, address, value):
            runs[-1].append(address)
            if (address, value) == (Register.CONTROL, Control.START):
                runs.append([])
            super().write(address, value)

    card = Card(tmp_path, classifier(target=SMALLEST), second(SMALLEST), profile="no").write()
    console = session.boot(build_firmware(ZYBO), ZYBO, card, lambda ddr: Recording(SMALLEST, ddr))
    assert console.index("loaded second") < console.index("first #0")
    assert [len(writes) for writes in runs[2:7]] == [14] * 5  # with the acknowledgement of the frame before


def test_run_returns_the_outputs_or_the_firmwares_error():
    model = classifier(target=SMALLEST)
    outputs = qemu.run(model.program, model.inputs).outputs
    assert all(np.array_equal(outputs[name], values) for name, values in model.expected.items())
    with pytest.raises(UserError, match=r"the firmware reports: first: it needs .* MB of DDR"):
        qemu.run(replace(model.program, scratch_bytes=1 << 30), model.inputs)


def test_qemu_ends_when_the_program_that_started_it_is_killed():
    """QEMU is given the pipe too, so reading it ends only when QEMU has gone."""
    script = f"""
import os, signal, subprocess
from qcompile.compiler.targets import BOARDS
from qcompile.sim.qemu import session
start = subprocess.Popen
subprocess.Popen = lambda command, **options: start(command, **options | {{"stdout": None}})
session.boot({str(build_firmware(ZYBO))!r}, BOARDS["zybo"], None, None,
             on_text=lambda line: os.kill(os.getpid(), signal.SIGKILL))
"""
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=120)
    assert done.returncode == -signal.SIGKILL
