"""Compiles a graph, checks the program against the reference on the emulator, and opens it for inspection."""

from dataclasses import replace

import numpy as np

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.encoding import decode
from qcompile.compiler.targets import TARGETS, find_board
from qcompile.quantizer.graph import Window
from qcompile.quantizer.reference import Reference
from qcompile.sim import runner
from tests.graphs import Builder, random_inputs

ROOMY = TARGETS["zynq7020"]
SMALL = replace(ROOMY, bank_words=1024, weight_rows=64)
TINY = replace(ROOMY, lanes=5, bank_words=256, weight_rows=32)
SAME_3X3 = Window((3, 3), pads=(1, 1, 1, 1))


def builder(seed=0):
    return Builder(seed, extreme=0)


def compiled(graph, target=ROOMY, batch=1):
    return compile_graph(graph, target, find_board(target), batch)


def checked(graph, target=ROOMY, batch=1):
    result = compiled(graph, target, batch)
    inputs = random_inputs(graph, batch)
    outputs = runner.emulate(result.program, inputs).outputs
    for name, expected in Reference(graph).run(inputs).items():
        np.testing.assert_array_equal(outputs[name], expected)
    return result


def instructions(result, kind):
    program = result.program
    return [each for each in decode(program.code, program.target.lanes) if type(each) is kind]
