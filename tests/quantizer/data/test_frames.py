from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from qcompile.quantizer import video
from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.data.frames import encode_frame
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Video
from tests.samples import image_input, photo, read_all, save_video

WHOLE = (0, 0, 32, 48)
FRAMES = Video(48, 32, "i420", 48, "bt601", False, WHOLE, WHOLE)


def test_a_frame_is_what_ffmpeg_makes():
    picture = photo(480, 320).crop((100, 100, 148, 132))
    theirs = av.VideoFrame.from_image(picture).reformat(format="yuv420p").to_ndarray().ravel()
    assert np.abs(encode_frame(picture, FRAMES).astype(int) - theirs).max() <= 2


@pytest.mark.parametrize("layout", ["nv12", "i420"])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("full_range", [False, True])
def test_colour_bars_survive_the_round_trip(layout, matrix, full_range):
    bars = np.array([[r, g, b] for r in (0, 255) for g in (0, 255) for b in (0, 255)], np.uint8)
    pixels = np.tile(bars.repeat(6, axis=0), (32, 1, 1))
    frames = replace(FRAMES, layout=layout, matrix=matrix, full_range=full_range, stride_bytes=64)
    back = video.convert(encode_frame(Image.fromarray(pixels), frames), frames, (32, 48))
    assert np.abs(back.astype(int) - pixels).max() <= 2


def test_a_video_file_is_read_in_any_order(tmp_path):
    greys = [Image.new("RGB", (48, 32), (20 * index,) * 3) for index in range(10)]
    dataset = open_dataset(save_video(tmp_path / "a.mp4", greys), image_input())
    assert len(dataset) == 10
    levels = read_all(dataset.subset([9, 2, 2, 7, 0])).mean(axis=(1, 2, 3))
    assert np.allclose(levels, [180, 40, 40, 140, 0], atol=3)


def test_raw_frames_pass_through_untouched(tmp_path):
    inputs = (replace(image_input(32, 48)[0], video=FRAMES),)
    frames = np.random.default_rng(0).integers(0, 256, (2, video.frame_bytes(FRAMES)), np.uint8)
    frames.tofile(tmp_path / "a.yuv")
    assert np.array_equal(read_all(open_dataset(tmp_path / "a.yuv", inputs)), frames)
    frames.ravel()[:-1].tofile(tmp_path / "a.yuv")
    with pytest.raises(UserError, match="not a whole number of 48x32 I420 frames"):
        open_dataset(tmp_path / "a.yuv", inputs)
    with pytest.raises(UserError, match="compiled with --video"):
        open_dataset(tmp_path / "a.yuv", image_input())


def test_a_damaged_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    with pytest.raises(UserError, match=r"a\.mp4"):
        open_dataset(tmp_path / "a.mp4", image_input())


def test_overlapping_passes_do_not_start_the_video_again(tmp_path, monkeypatch):
    greys = [Image.new("RGB", (48, 32), (6 * index,) * 3) for index in range(40)]
    dataset = open_dataset(save_video(tmp_path / "a.mp4", greys), image_input())
    opened, real_open = [], av.open
    monkeypatch.setattr(av, "open", lambda path: opened.append(path) or real_open(path))
    for number, _ in enumerate(dataset.batches(4)):
        for index in range(4 * number, 4 * number + 4):
            assert dataset.picture_size(index) == (48, 32)
            assert abs(dataset.picture(index).getpixel((9, 9))[0] - 6 * index) <= 3
    assert len(opened) <= 2


@pytest.mark.parametrize(
    ("height", "matrix", "full_range", "tags"),
    [
        (32, "bt601", False, {}),
        (720, "bt709", False, {}),
        (32, "bt709", True, {"colorspace": 1, "color_range": 2}),
        (720, "bt601", False, {"colorspace": 6}),
    ],
)
def test_a_video_files_colours_are_those_that_a_player_shows(tmp_path, height, matrix, full_range, tags):
    frames, colour = replace(FRAMES, height=height, matrix=matrix, full_range=full_range), (220, 40, 90)
    planes = encode_frame(Image.new("RGB", (48, height), colour), frames).reshape(-1, 48)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("h264", 25, options={"crf": "1"})
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        stream.codec_context.width, stream.codec_context.height = 48, height
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    seen = open_dataset(tmp_path / "a.mp4", image_input()).picture(0).getpixel((9, 9))
    assert np.allclose(seen, colour, atol=3)
