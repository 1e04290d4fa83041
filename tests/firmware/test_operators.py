"""The ARM's operators and boxes, under the sanitizers. `test_qemu.py` repeats them on both CPUs."""

from dataclasses import replace

from qcompile.quantizer.detection import HEADS
from qcompile.sim.card import image
from tests.firmware import arm_models
from tests.firmware.cards import Card


def test_every_operator_agrees_with_the_host(tmp_path):
    model = arm_models.operators()
    booted = Card(tmp_path, model).boot()
    assert booted.errors == []
    arm_models.assert_operators_agree(model, booted.outputs(model))


def test_every_head_gives_the_hosts_boxes_on_the_console_and_the_card(tmp_path):
    models = arm_models.detectors()
    assert {model.program.detection.head for model in models} == set(HEADS)
    booted = Card(tmp_path, *models).boot()
    saved = image.read_file(booted.image, "RES0001.TXT").decode().replace("\r\n", "\n")
    for model in models:
        arm_models.assert_boxes_agree(model, booted.console)
        arm_models.assert_boxes_agree(model, saved)


def test_an_operator_from_a_later_release_is_refused_at_loading(tmp_path):
    model = arm_models.operators()
    first, *rest = model.program.steps
    booted = Card(tmp_path, model.but(steps=(replace(first, kind="fourier"), *rest))).boot()
    booted.assert_one_error("cannot run abs, a fourier")
