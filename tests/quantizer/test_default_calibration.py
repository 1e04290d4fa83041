from importlib import resources

import numpy as np
import pytest

from qcompile.quantizer.default_calibration import default_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.quantize import quantize
from tests.quantizer.nets import Net, worst_error


def photo_net(height, width):
    net = Net()
    return net.finish(net.conv(net.relu(net.conv(net.image(height, width), 8, kernel=3)), 4))


def test_a_photo_model_calibrates_without_data_and_says_so():
    graph = photo_net(32, 48)
    result = quantize(graph, None)
    assert "built-in photos" in result.notes[0]
    assert worst_error(graph, result.graph) < 0.05


def test_frames_differ_from_one_another_but_not_between_runs():
    first, again = (next(default_dataset(photo_net(40, 64)).batches(32))["image"] for _ in range(2))
    assert first.shape == (32, 40, 64, 3)
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(first, axis=0)) == 32


def test_other_models_are_asked_for_data():
    net = Net()
    with pytest.raises(UserError, match=r"not an image.*--calib"):
        quantize(net.finish(net.features(1, 49, 10)), None)
    with pytest.raises(UserError, match=r"only 12x12.*--calib"):
        quantize(photo_net(12, 12), None)


def test_every_photo_is_credited():
    folder = resources.files("qcompile.calib_data")
    photos = [file.name for file in folder.iterdir() if file.name.endswith(".jpg")]
    assert photos
    assert all(f"`{name}`" in (folder / "CREDITS.md").read_text() for name in photos)
