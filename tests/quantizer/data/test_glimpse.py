import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from qcompile.quantizer.data.glimpse import Glimpse, check_paths, glimpse
from qcompile.quantizer.errors import UserError
from tests.samples import photo, save_photos

FLOATS = torch.zeros(6, 3, 8, 5)
SAMPLES = TensorDataset(FLOATS, torch.arange(6))


@pytest.mark.parametrize(
    "source",
    [FLOATS, FLOATS.numpy(), SAMPLES, DataLoader(SAMPLES, 4), {"x": FLOATS, "labels": torch.arange(6)}],
)
def test_floats_have_the_models_shape(source):
    assert glimpse(source) == Glimpse(True, ((1, 3, 8, 5),))


def test_pixels_have_their_channels_last(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=np.zeros((6, 8, 5, 3), np.uint8), grey=np.zeros((6, 8, 5), np.uint8))
    assert glimpse(tmp_path / "a.npz:rgb") == Glimpse(False, ((1, 3, 8, 5),))
    assert glimpse([tmp_path / "a.npz:grey"]) == Glimpse(False, ((1, 1, 8, 5),))


def test_pictures_fit_any_model(tmp_path):
    np.save(save_photos(tmp_path, ["a.png"]) / "features.npy", FLOATS)
    assert glimpse(tmp_path) == glimpse([photo()]) == glimpse(None) == Glimpse()


def test_missing_and_empty_paths_are_refused(tmp_path):
    with pytest.raises(UserError, match="holds no images"):
        check_paths(tmp_path)
    with pytest.raises(UserError, match="gone does not exist"):
        check_paths([save_photos(tmp_path, ["a.png"]), tmp_path / "gone"])
