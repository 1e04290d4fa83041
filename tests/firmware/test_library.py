"""The C API, as an application of the user's own calls it."""

import subprocess

import numpy as np

from qcompile.compiler import bundle
from qcompile.sim import runner
from qcompile.sim.programs import require
from tests.firmware import host_build
from tests.firmware.cards import classifier
from tests.firmware.host_build import SOURCE, execute


def test_neighbouring_variables_misuse_and_a_camera(tmp_path):
    paths = bundle.write(classifier().program, tmp_path)
    done = execute(host_build.library_test(), *paths, ddr_megabytes=24, segment_us=20_000)
    assert (done.stdout, done.stderr) == ("passed\n", "")


def test_the_example_classifies_through_the_vitis_port():
    program = classifier().but(classes=tuple("abcdefghij")).program
    files = dict(zip(("model.qcp", "model.qcw"), bundle.to_bytes(program), strict=True))
    files |= dict.fromkeys(("sleep.h", "xil_cache.h", "xil_io.h", "xtime_l.h"), b'#include "vitis_bsp.h"\n')
    sources = [*host_build.LIBRARY, *host_build.MODELS, *sorted((SOURCE / "example").glob("*.[cS]"))]
    done = execute(host_build.program(sources, files))
    (scores,) = runner.emulate(program, {"image0": np.full((1, 16, 16, 3), 128, np.uint8)}).outputs.values()
    best = np.argsort(-scores.ravel(), kind="stable")[:5]
    assert [line.split()[1:] for line in done.stdout.splitlines()] == [
        [str(i), "abcdefghij"[i]] for i in best
    ]


def test_the_headers_compile_as_cpp():
    headers = sorted((SOURCE / "include").glob("*.h"))
    subprocess.run(
        [require("g++"), "-xc++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *headers], check=True
    )
