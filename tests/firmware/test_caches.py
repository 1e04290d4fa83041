"""QEMU has no caches, so their maintenance is tested on the host, against `host/caches.c`.

Every test on the host runs under that model. These show that it notices each kind of mistake.
"""

import numpy as np
import pytest

from qcompile.quantizer.graph import Window
from tests.firmware.cards import Boot, Card, classifier, compiled
from tests.firmware.host_build import execute, host_firmware
from tests.graphs import Builder

L1_CLEAN = "    EACH_LINE(line, memory, bytes)\n        l1_clean_line((void *)line);\n    chip_barrier();\n"
L2_CLEAN = (
    "    EACH_LINE(line, memory, bytes)\n"
    "        qc_port_write(CHIP_L2_CACHE + L2_CLEAN_LINE, qc_port_bus_address((void *)line));\n"
    "    l2_sync();\n"
)
L1_INVALIDATE = L1_CLEAN.replace("clean", "invalidate")
L2_INVALIDATE = L2_CLEAN.replace("CLEAN", "INVALIDATE")

MISTAKES = {
    "L2 cleaned before L1": ("cache.c", L1_CLEAN + L2_CLEAN, L2_CLEAN + L1_CLEAN),
    "L1 invalidated before L2": ("cache.c", L2_INVALIDATE + L1_INVALIDATE, L1_INVALIDATE + L2_INVALIDATE),
    "L2 forgotten": ("cache.c", L2_CLEAN, ""),
    "no barrier": ("cache.c", L1_CLEAN, L1_CLEAN.replace("chip_barrier();", "")),
    "no sync": ("cache.c", "qc_port_write(CHIP_L2_CACHE + L2_SYNC, 0);", ""),
    "L1 stale after a whole flush": ("cache.c", "L2_DEBUG, 0);\n    l1_flush_all();", "L2_DEBUG, 0);"),
    "input not cleaned": ("job.c", "qc_port_clean(job->regions[QC_REGION_INPUT],", "(void)("),
    "output not invalidated": ("maps.c", "qc_port_invalidate(start,", "(void)("),
    "ARM's map not cleaned": ("maps.c", "qc_port_clean(start,", "(void)("),
    "card's data not invalidated": ("sdhci.c", "qc_port_invalidate(buffer,", "(void)("),
    "descriptors not cleaned": ("sdhci.c", "qc_port_clean(descriptors,", "(void)("),
}


@pytest.fixture(scope="module")
def models():
    """One with a 10-byte output; one that visits the ARM, with maps above and below the whole-cache size."""
    b = Builder(3, extreme=0)
    x = b.conv(b.image((3, 24, 24)), 16, Window((3, 3)), dtype="int8")
    x = b.to_map(b.to_array(x), b.shape(x), "int8")
    return classifier(), compiled(b.finish(b.conv(x, 1200, dtype="int8")), "large", frames=2)


def is_right(program, card, models):
    done = execute(program, card=card, ddr_megabytes=12)
    booted = Boot(done.stdout, card)
    return (done.returncode, booted.errors) == (0, []) and all(
        np.array_equal(booted.outputs(model)[name], values)
        for model in models
        for name, values in model.expected.items()
    )


def test_results_are_fresh_frame_after_frame(tmp_path, models):
    assert is_right(host_firmware(), Card(tmp_path, *models).write(), models)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_model_notices(tmp_path, models, mistake):
    assert not is_right(host_firmware(MISTAKES[mistake]), Card(tmp_path, *models).write(), models)
