"""The PYNQ driver on the emulator, behind a stand-in for pynq whose buffers have a write-back cache."""

import ast
import ctypes
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from qcompile import firmware
from qcompile.compiler import bundle, records, registers
from qcompile.compiler.driver import compile_graph
from qcompile.compiler.program import Program
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.quantizer import host
from qcompile.quantizer.graph import Input
from qcompile.quantizer.reference import Reference
from qcompile.sim.emulator import Emulator
from tests.graphs import random_graph, random_inputs

DRIVER = Path(firmware.__file__).parent / "pynq" / "qcompile_pynq.py"
TARGET = TARGETS["zynq7020"]
DDR_BASE = 0x1000_0000


class CachedBuffer(np.ndarray):
    def flush(self):
        self.in_ddr[:] = self

    def invalidate(self):
        self[:] = self.in_ddr


class Pynq:
    def __init__(self):
        self.device = Emulator(TARGET, np.full(1 << 22, 0xA7, np.uint8), DDR_BASE)
        self.Clocks = SimpleNamespace()
        self.allocated = 0
        self.stuck = False

    def Overlay(self, bitstream):
        assert bitstream == "qcompile.bit"

    def MMIO(self, address, length):
        return SimpleNamespace(read=self.read, write=self.write)

    def read(self, offset):
        if not self.stuck:
            self.device.advance(1000)
        return self.device.read(offset)

    def write(self, offset, value):
        assert type(offset) is int and type(value) is int  # pynq refuses numpy's integers
        self.device.write(offset, value)

    def allocate(self, shape, dtype):
        buffer = np.zeros(shape, dtype).view(CachedBuffer)
        buffer.device_address = DDR_BASE + self.allocated
        buffer.in_ddr = self.device.ddr[self.allocated :][: buffer.nbytes]
        self.allocated += -(-buffer.nbytes // 4096) * 4096
        return buffer


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", Pynq())
    spec = importlib.util.spec_from_file_location("qcompile_pynq", DRIVER)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compiled(graph, batch=1, target=TARGET):
    return compile_graph(graph, target, find_board(target), batch).program


def load(driver, program, folder):
    return driver.Overlay("qcompile.bit").load(bundle.write(program, folder)[0])


def assert_matches_reference(model, graph, frames, seed=0):
    inputs = random_inputs(graph, frames, seed)
    outputs, expected = model(**inputs), Reference(graph).run(inputs)
    assert list(outputs) == list(graph.outputs)
    for name, output in outputs.items():
        np.testing.assert_array_equal(output, expected[name], strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_models_give_the_references_bytes(driver, tmp_path, seed):
    graph = random_graph(seed, video=seed % 8 == 7)
    assert_matches_reference(load(driver, compiled(graph, batch=1 + seed % 2), tmp_path), graph, frames=3)


def test_two_models_take_turns(driver, tmp_path):
    overlay, graphs = driver.Overlay("qcompile.bit"), [random_graph(1), random_graph(2)]
    models = [overlay.load(bundle.write(compiled(graph), tmp_path)[0]) for graph in graphs]
    for turn in range(4):
        assert_matches_reference(models[turn % 2], graphs[turn % 2], frames=1, seed=turn)


OPERATORS = [
    host.Copy(24, 21, (2, 3, 2), (1, -4, 0)),
    host.Concat(3, (2, 1, 4)),
    *(host.Unary(op, 9) for op in host.UNARY),
    *(host.Binary(op, (2, 1, 3), (1, 4, 3)) for op in host.BINARY),
    *(host.Reduce(2, 5, 3, op) for op in host.REDUCE),
    host.Softmax(2, 5, 3),
    host.TopK(2, 9, 3, 4),
    host.Gather(2, 2, 3, 12),
    host.MatMul(2, 3, 4, 5),
    host.Nms(40, 3, 30, 0.2, -1.0),
    host.Nms(40, 3, 2, 0.5, 0.0),
]


def test_every_arm_operator_agrees_with_the_hosts(driver, tmp_path):
    assert {type(step) for step in OPERATORS} == set(host.KINDS.values())
    rng = np.random.default_rng(0)
    for step in OPERATORS:
        values = [np.float32(rng.integers(-6, 7, (2, *shape)) / 2) for shape in step.input_shapes()]
        if isinstance(step, host.Nms):
            values[0][..., 2:] = values[0][..., :2] + 3
        names = [f"x{index}" for index in range(len(values))]
        with np.errstate(all="ignore"):
            shape = step.compute(values).shape[1:]
        node = host.make_node("step", names, "y", step, shape)
        inputs = {names[0]: values[0]}
        constants = {name: value[0] for name, value in zip(names[1:], values[1:], strict=True)}
        program = Program(
            *("arm", TARGET, 2, b"", b"", 0, 0, 0),
            inputs=(Input(names[0], values[0].shape[1:]),),
            outputs=("y",),
            steps=(node,),
            placements={},
            arrays={names[0]: values[0].shape[1:], "y": shape},
            layers=(),
            constants=constants,
            classes=("cat", "crème"),
        )
        model = load(driver, program, tmp_path)
        expected = host.run(node, inputs | constants)
        np.testing.assert_allclose(model(values[0])["y"], expected, rtol=1e-6, err_msg=str(step), strict=True)
    assert model.classes == ["cat", "crème"]


def test_damaged_and_foreign_files_are_refused(driver, tmp_path):
    overlay, graph = driver.Overlay("qcompile.bit"), random_graph(3)
    paths = bundle.write(compiled(graph), tmp_path)
    for path in paths:
        good = path.read_bytes()
        for damaged in (good[:-1], good[:5], good[:-1] + bytes([good[-1] ^ 4])):
            path.write_bytes(damaged)
            with pytest.raises(driver.OverlayError, match=f"{path.name} is damaged"):
                overlay.load(paths[0])
        path.write_bytes(good)

    paths[1].write_bytes(bundle.to_bytes(compiled(random_graph(4)))[1])
    with pytest.raises(driver.OverlayError, match="different compiles"):
        overlay.load(paths[0])
    with pytest.raises(driver.OverlayError, match="has target 0x7045; this board has 0x7020"):
        load(driver, compiled(graph, target=TARGETS["zynq7045"]), tmp_path)


def test_a_fault_or_a_hang_is_named_and_the_next_model_runs(driver, tmp_path):
    graph = random_graph(5)
    program = compiled(graph)
    broken = load(driver, replace(program, code=b"\xff" * len(program.code)), tmp_path)
    good = load(driver, program, tmp_path)
    with pytest.raises(driver.OverlayError, match="BAD_OPCODE at instruction 0x0"):
        broken(**random_inputs(graph))
    assert_matches_reference(good, graph, frames=1)

    driver.pynq.stuck = True
    driver.time = SimpleNamespace(monotonic=iter(range(100)).__next__)
    with pytest.raises(driver.OverlayError, match="still busy"):
        good(**random_inputs(graph))
    driver.pynq.stuck = False
    assert_matches_reference(good, graph, frames=1)


def test_wrong_inputs_are_explained(driver, tmp_path):
    graph = next(g for g in map(random_graph, range(99)) if len(g.inputs) == 1 and g.inputs[0].pixels)
    model = load(driver, compiled(graph), tmp_path)
    (pixels,) = random_inputs(graph).values()
    assert model(pixels[0])[graph.outputs[0]].shape[0] == 1
    for wrong in (pixels / 255, pixels[:, 1:], pixels[:0]):
        with pytest.raises(ValueError, match=r"must be uint8 \(frames, "):
            model(wrong)
    with pytest.raises(ValueError, match="takes the inputs"):
        model(pixels, pixels)


def test_its_copy_of_the_formats_is_current(driver):
    for name, layout in driver.RECORDS.items():
        record = getattr(records, name)
        assert layout.itemsize == ctypes.sizeof(record)
        offsets = {field[0]: getattr(record, field[0]).offset for field in record._fields_}
        assert {field: offset for field, (_, offset) in layout.fields.items()} == offsets
    enums = (registers.Register, registers.Control, registers.Status, records.StepKind, records.InputKind)
    for member in (*(member for enum in enums for member in enum), *records.ValueType):
        assert getattr(driver, member.name, member) == member
    assert tuple(fault.name for fault in registers.Fault) == driver.FAULTS


def test_it_needs_only_numpy_and_pynq_on_python_3_8():
    nodes = list(ast.walk(ast.parse(DRIVER.read_text(), feature_version=(3, 8))))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"numpy", "pynq"}
