"""Models whose output is a map: a segmenter of red things, with weights set by hand, and an image filter."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import qcompile
from tests.samples import photo


def compile_pointwise(weight, bias, folder, **options):
    layer = nn.Conv2d(3, len(bias), 1)
    layer.load_state_dict({"weight": torch.tensor(weight)[..., None, None], "bias": torch.tensor(bias)})
    calib = [photo(seed=seed) for seed in range(16)]
    return qcompile.compile(
        layer, "zynq7010", folder, calib=calib, input_shape=(1, 3, 32, 32), mean=0, std=1, **options
    )


def test_a_mask_tints_the_photo_where_the_thing_is(cli, tmp_path):
    compile_pointwise([[0.0, 0, 0], [1, -1, 0]], [0.3, 0], tmp_path / "m", fit="letterbox")
    pixels = np.full((64, 128, 3), 90, np.uint8)
    pixels[16:48, 80:112] = (250, 20, 20)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    assert cli("run", tmp_path / "m", tmp_path / "in.png", "--draw", tmp_path / "out.png").status == 0
    rows, columns = np.nonzero((np.asarray(Image.open(tmp_path / "out.png")) != pixels).any(axis=2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (16, 47, 80, 111)


def test_an_image_is_written_and_the_report_compares_the_worst(cli, tmp_path):
    model = compile_pointwise((-np.eye(3)).tolist(), [1.0] * 3, tmp_path / "m")
    photo(32, 32).save(tmp_path / "in.png")
    assert cli("run", tmp_path / "m", tmp_path / "in.png", "--draw", tmp_path / "out.png").status == 0
    negative = 255 - np.asarray(photo(32, 32), int)
    assert np.abs(np.asarray(Image.open(tmp_path / "out.png")) - negative).max() <= 1

    worst, page = model.report.evaluation.worst, (tmp_path / "m" / "report.html").read_text()
    assert len(worst) == 4 and page.count("<img") == 16
    assert all(sample.finding in page for sample in worst)
