"""A detector of red squares, with weights set by hand, from photos and from video frames."""

import json

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.errors import UserError
from qcompile.video_input import VideoInput, as_filmed, with_video
from tests.samples import image_input, photo, read_all, save_video

SQUARE = 32  # pixels of a 128x64 scene, which is letterboxed to 64x64 and seen in a grid of 4x4


def scene(column, row):
    pixels = (
        np.random.default_rng(4 * row + column).integers(60, 120, (64, 128, 1), np.uint8).repeat(3, axis=2)
    )
    pixels[row * SQUARE : (row + 1) * SQUARE, column * SQUARE : (column + 1) * SQUARE] = (250, 20, 20)
    return Image.fromarray(pixels)


def box(column, row):
    return [column * SQUARE, row * SQUARE, (column + 1) * SQUARE, (row + 1) * SQUARE]


PLACES = [(column, row) for row in range(2) for column in range(4)]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    root = tmp_path_factory.mktemp("detector")
    head = nn.Conv2d(3, 6, 1)
    with torch.no_grad():
        head.weight.zero_()[4, :, 0, 0] = torch.tensor([12.0, -12, 0])
        head.bias.copy_(torch.tensor([0, 0, 0, 0, -6, 5]))
    torch.save(nn.Sequential(nn.AvgPool2d(16), head), root / "red.pt")
    for folder in ("images", "labels"):
        (root / "val" / folder).mkdir(parents=True)
    for column, row in PLACES:
        scene(column, row).save(root / "val" / "images" / f"{row}{column}.png")
        (root / "val" / "labels" / f"{row}{column}.txt").write_text(
            f"0 {column / 4 + 1 / 8} {row / 2 + 1 / 4} .25 .5"
        )
    flags = "--target zynq7020 --input-shape 1,3,64,64 --mean 0 --std 1 --fit letterbox"
    flags += " --detect yolov3 --anchors 16,16"
    return [root / "red.pt", *flags.split(), "--calib", root / "val", "--eval", root / "val"]


def boxes_in(result):
    return [[guess["box"] for guess in frame["answers"]] for frame in json.loads(result.out)["results"]]


def test_boxes_are_scored_and_placed_on_the_photo(cli, command, tmp_path):
    assert "mAP50        FP32 100.00%, quantized 100.00%" in cli(*command, "-o", tmp_path / "m").out
    image = command[-1] / "images" / "12.png"
    result = cli("run", tmp_path / "m", image, "--json", "--on", "emulator", "--draw", tmp_path / "a.png")
    assert np.allclose(boxes_in(result), [[box(2, 1)]], atol=0.5)
    changed = (np.asarray(Image.open(tmp_path / "a.png")) != np.asarray(Image.open(image))).any(axis=2)
    assert changed[48, 64] and changed[48, 95] and not changed[48, 80] and not changed[48, 30]


@pytest.mark.parametrize(
    "flags", ["", "--video-format i420 --video-stride 160 --video-range full --video-matrix bt709"]
)
def test_a_video_goes_in_as_yuv_and_comes_back_with_boxes(cli, command, tmp_path, flags):
    assert "quantized 100.00%" in cli(*command, "--video", "128x64", *flags.split(), "-o", tmp_path / "m").out
    video = save_video(tmp_path / "in.mp4", [scene(*place) for place in PLACES])
    result = cli("run", tmp_path / "m", video, "--json", "--on", "emulator", "--draw", tmp_path / "out.mp4")
    assert result.status == 0
    assert np.allclose(boxes_in(result), [[box(*place)] for place in PLACES], atol=0.5)
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].average_rate == 25
        assert [(frame.width, frame.height) for frame in container.decode()] == [(128, 64)] * len(PLACES)


@pytest.mark.parametrize(
    ("settings", "crop", "picture"),
    [
        ({"fit": "stretch"}, (0, 0, 1080, 1920), (0, 0, 224, 224)),
        ({"fit": "letterbox"}, (0, 0, 1080, 1920), (49, 0, 126, 224)),
        ({"fit": "crop"}, (0, 418, 1080, 1081), (0, 0, 224, 224)),
        ({"fit": "crop", "resize": 256}, (66, 488, 945, 945), (0, 0, 224, 224)),
    ],
)
def test_a_frame_is_fitted_as_a_photo_is(settings, crop, picture):
    video = with_video(image_input(224, 224, **settings), VideoInput(1920, 1080))[0].video
    assert np.allclose(video.crop, crop, atol=2) and video.crop[0] % 2 == video.crop[1] % 2 == 0
    assert (video.picture, video.matrix) == (picture, "bt709")


def test_built_in_photos_are_calibrated_on_as_the_overlay_would_see_them():
    inputs = image_input(32, 32, fit="letterbox")
    filmed = as_filmed(open_dataset(photo(32, 32), inputs), with_video(inputs, VideoInput(256, 128)))
    (pixels,) = read_all(filmed)
    assert (pixels[:8] == 114).all() and (pixels[24:] == 114).all()
    assert np.abs(pixels[8:24] - np.asarray(photo(32, 32).resize((32, 16)), int)).mean() < 3


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (VideoInput(10000, 480), "at most 8,192"),
        (VideoInput(640, 480, layout="yuyv"), "'nv12' or 'i420'"),
        (VideoInput(641, 480), "even width"),
        (VideoInput(640, 480, stride_bytes=600), "at least 640"),
        (VideoInput(640, 480, crop=(600, 0, 100, 100)), "within the 640x480 frame"),
        (VideoInput(640, 480, crop=(1, 0, 100, 100)), "even column"),
    ],
)
def test_impossible_frames_are_refused(frames, message):
    with pytest.raises(UserError, match=message):
        with_video(image_input(), frames)
