"""Raw video from the card through the frame pipeline, on the host's model of a board."""

import re
import zlib

import numpy as np
import pytest

from qcompile.sim.card import files
from tests.firmware.cards import FILM_FRAMES as FRAMES
from tests.firmware.cards import Card, Model, viewer
from tests.firmware.host_build import TARGET


def cinema(root, *models, **settings):
    card = Card(root, *(Model(model.program, {}) for model in models), video_outputs="yes", **settings)
    (frames,) = models[0].inputs.values()
    frames.tofile(card.folder / "clip.yuv")
    files.write_video_checksums(card.folder / "clip.yuv", TARGET, [zlib.crc32(frame) for frame in frames])
    return card


def shown(booted, model):
    """The frames that a model was given. Each must have given its own exact result."""
    numbers = [int(number) for number in re.findall(rf"^{model.program.name} #(\d+)", booted.console, re.M)]
    for name, values in model.expected.items():
        np.testing.assert_array_equal(booted.outputs(model)[name], values[numbers])
    return numbers


def test_each_model_has_a_pass_of_its_own(tmp_path):
    models = viewer("first", 1), viewer("second", 2)
    booted = cinema(tmp_path, *models).boot()
    assert booted.errors == []
    assert [shown(booted, model) for model in models] == [list(range(FRAMES))] * 2


def test_models_take_turns_without_losing_a_frame(tmp_path):
    first, second = viewer("first", 1), viewer("second", 2)
    booted = cinema(tmp_path, first, second, switch_frames=5, frame_rate=60).boot(segment_us=15_000)
    assert shown(booted, second) == [number for number in range(FRAMES) if number // 5 % 2]
    assert len(shown(booted, first)) == 14 and "; 0 late" in booted.console


def test_a_key_switches_at_the_next_frame_read(tmp_path):
    first, second = viewer("first", 1), viewer("second", 2)
    booted = cinema(tmp_path, first, second, switch_frames=1000).boot(key=2, key_at=8)
    assert (shown(booted, first), shown(booted, second)) == (list(range(7)), list(range(7, FRAMES)))


def test_late_frames_are_counted_and_the_rest_are_whole(tmp_path):
    model = viewer("first", 1)
    booted = cinema(tmp_path, model, frame_rate=100).boot(segment_us=30_000)
    numbers = shown(booted, model)
    assert 7 <= len(numbers) <= 11 and f"; {FRAMES - len(numbers)} late" in booted.console


@pytest.mark.parametrize("frame_rate", [0, 30])
def test_a_flipped_bit_is_refused_before_its_frame_runs(tmp_path, frame_rate):
    card = cinema(tmp_path, viewer("first", 1), frame_rate=frame_rate)
    film = np.fromfile(card.folder / "clip.yuv", np.uint8).reshape(FRAMES, -1)
    film[9, 1000] ^= 1
    film.tofile(card.folder / "clip.yuv")
    booted = card.boot()
    assert (
        "frame 9 is damaged: its checksum is wrong" in booted.errors[0] and "first #9" not in booted.console
    )


@pytest.mark.parametrize(
    ("name", "lost_bytes", "message"),
    [
        ("clip.yuv", 1, "are not whole frames of 5760"),
        ("clip.yuv", 5760, "it has 23 frames and should have 24"),
        ("clip.qcv", 4, "clip.qcv is damaged"),
    ],
)
def test_a_cut_file_is_refused(tmp_path, name, lost_bytes, message):
    card = cinema(tmp_path, viewer("first", 1))
    (card.folder / name).write_bytes((card.folder / name).read_bytes()[:-lost_bytes])
    card.boot().assert_one_error(message)


def test_a_raw_file_copied_by_hand_plays(tmp_path):
    card = cinema(tmp_path, viewer("first", 1))
    (card.folder / "clip.qcv").unlink()
    booted = card.boot()
    assert "plays unchecked" in booted.console and len(shown(booted, viewer("first", 1))) == FRAMES


def test_models_of_different_formats_are_named(tmp_path):
    card = cinema(tmp_path, viewer("first", 1), viewer("planar", 2, "i420"))
    card.boot().assert_one_error("first and planar take frames of different formats")
