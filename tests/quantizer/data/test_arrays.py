import gzip
import itertools
import os
import pickle
import tempfile

import numpy as np
import pytest

from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input
from qcompile.quantizer.importer.source import preprocess
from tests.samples import MEAN, STD, image_input, photo, read_all

PIXELS = np.stack([np.asarray(photo(16, 12, seed)) for seed in range(5)])
FLOATS = ((PIXELS / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
LABELS = np.array([3, 1, 4, 1, 5])
IMAGE = image_input(12, 16)


@pytest.mark.parametrize(
    "array",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        np.asfortranarray(PIXELS),
        FLOATS,
        FLOATS.astype(">f8"),
        FLOATS[:, None],
    ],
)
def test_every_layout_gives_the_same_pixels(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    for source in (array, tmp_path / "a.npy"):
        assert np.array_equal(read_all(open_dataset(source, IMAGE)), PIXELS)


def test_a_single_sample_needs_no_first_axis():
    assert np.array_equal(read_all(open_dataset(PIXELS[0], IMAGE)), PIXELS[:1])


@pytest.mark.parametrize(
    "settings", [{}, {"bgr": True}, {"order": "hwc"}, {"mean": (0,) * 3, "std": (1 / 255,) * 3}]
)
def test_floats_for_the_source_model_turn_back_into_pixels(settings):
    inputs = image_input(12, 16, **settings)
    assert np.array_equal(read_all(open_dataset(preprocess(inputs[0], PIXELS), inputs)), PIXELS)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PIXELS.transpose(0, 3, 1, 2).astype(np.float32), r"0\.\.255"),
        (PIXELS.transpose(0, 3, 1, 2).astype(np.float32) / 255, r"0\.\.1"),
        ((FLOATS - 0.45) / 0.22, "normalised twice"),
        (FLOATS * np.nan, "NaN"),
        (PIXELS[:, :8], r"takes uint8 pixels \[N, 12, 16, 3\], or float32 \[N, 3, 12, 16\]"),
        (PIXELS.astype(np.int64), "is int64"),
        (PIXELS[:0], "no samples"),
    ],
)
def test_an_array_that_is_not_the_models_input_is_refused(array, message):
    with pytest.raises(UserError, match=message):
        open_dataset(array, IMAGE)


def test_npz_with_labels_and_names(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", images=PIXELS, labels=LABELS[:, None], names=list("abcde"))
    dataset = open_dataset(tmp_path / "a.npz", IMAGE).subset([4, 0])
    assert np.array_equal(read_all(dataset), PIXELS[[4, 0]])
    assert dataset.labels.tolist() == [5, 3]
    assert dataset.names == ("a.npz[4]", "a.npz[0]")


def test_npz_with_two_sets_asks_which(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x_train=PIXELS, y_train=LABELS, x_test=PIXELS[:2], y_test=np.eye(6)[[2, 0]])
    with pytest.raises(UserError, match=r"a\.npz:NAME"):
        open_dataset(path, IMAGE)
    assert open_dataset(f"{path}:x_test", IMAGE).labels.tolist() == [2, 0]


def test_several_inputs_are_matched_by_name(tmp_path):
    inputs = (*IMAGE, Input("speed", (1, 2)))
    speed = np.arange(10.0).reshape(5, 2)
    np.savez(tmp_path / "a.npz", speed=speed, x=PIXELS)
    assert np.array_equal(read_all(open_dataset(tmp_path / "a.npz", inputs), "speed"), speed[:, None])
    with pytest.raises(UserError, match="each of the inputs 'x', 'speed'"):
        open_dataset({"x": PIXELS, "sped": speed}, inputs)
    with pytest.raises(UserError, match="differ in their number"):
        open_dataset({"x": PIXELS, "speed": speed[:3]}, inputs)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_idx(tmp_path, suffix, pack):
    for name, array in (("images-idx3", PIXELS[..., 0]), ("labels-idx1", LABELS.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"t10k-{name}-ubyte{suffix}").write_bytes(pack(header + array.tobytes()))
    dataset = open_dataset(tmp_path, image_input(12, 16, 1))
    assert np.array_equal(read_all(dataset), PIXELS[..., :1])
    assert np.array_equal(dataset.labels, LABELS)


def test_cifar_batches(tmp_path):
    pixels = np.stack([np.asarray(photo(32, 32, seed)) for seed in range(5)])
    rows = pixels.transpose(0, 3, 1, 2).reshape(5, -1)
    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": rows, b"labels": LABELS.tolist()}, 2))
    (tmp_path / "test_batch.bin").write_bytes(np.column_stack([LABELS, rows]).astype(np.uint8).tobytes())
    for name in ("test_batch", "test_batch.bin"):
        dataset = open_dataset(tmp_path / name, image_input(32, 32))
        assert np.array_equal(read_all(dataset), pixels)
        assert np.array_equal(dataset.labels, LABELS)


def test_a_cifar_pickle_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(UserError, match="mkdir"):
        open_dataset(tmp_path / "test_batch", image_input(32, 32))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("keep", [0, 5, 300])
def test_a_truncated_file_is_named(tmp_path, name, keep):
    path = tmp_path / name
    (np.save if name == "a.npy" else np.savez)(path, PIXELS)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match=name):
        open_dataset(path, IMAGE)


def test_a_loader_is_read_once_with_its_labels():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    samples = TensorDataset(torch.from_numpy(FLOATS), torch.arange(5))
    for source in (DataLoader(samples, batch_size=2, shuffle=True), samples):
        dataset = open_dataset(source, IMAGE)
        assert sorted(dataset.labels) == list(range(5))
        assert np.array_equal(read_all(dataset), PIXELS[dataset.labels])


def test_a_generator_of_dicts_and_a_limit():
    batches = ({"pixel_values": FLOATS[i : i + 1], "label": [LABELS[i]]} for i in range(5))
    dataset = open_dataset(batches, IMAGE, limit=2)
    assert np.array_equal(read_all(dataset), PIXELS[[0, 2]])
    assert dataset.labels.tolist() == [3, 4]


@pytest.mark.parametrize(("save", "suffix"), [(np.save, ".npy"), (np.savez_compressed, ".npz")])
def test_a_folder_of_arrays_keeps_no_file_open_and_leaves_none(tmp_path, monkeypatch, save, suffix):
    for name in ("data", "scratch"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    for index in range(100):
        save(tmp_path / "data" / f"val_{index:03}{suffix}", PIXELS[index % 5])
    before = len(os.listdir("/dev/fd"))
    dataset = open_dataset(tmp_path / "data", IMAGE)
    assert np.array_equal(read_all(dataset)[95:], PIXELS) and len(os.listdir("/dev/fd")) <= before
    del dataset
    assert not list((tmp_path / "scratch").iterdir())


def test_what_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("qcompile.quantizer.data.arrays.MAX_UNPACKED_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", PIXELS)
    (tmp_path / "images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(3 << 20)))
    for source in (*tmp_path.iterdir(), itertools.repeat(PIXELS)):
        with pytest.raises(UserError, match="more than"):
            open_dataset(source, IMAGE)
