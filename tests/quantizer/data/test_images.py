import numpy as np
import pytest
from PIL import Image

from qcompile.quantizer.data import images, open_dataset
from qcompile.quantizer.errors import UserError
from tests.samples import image_input, photo, read_all, save_photos


def pixels_of(path, inputs=None):
    return read_all(open_dataset(path, inputs or image_input(30, 40)))[0].astype(int)


@pytest.mark.parametrize("size", [(50, 37), (37, 50), (33, 33), (101, 23), (9, 12), (20, 21)])
@pytest.mark.parametrize(("resize", "filter_name"), [(20, "bilinear"), (23, "bicubic"), (None, "bilinear")])
def test_a_crop_is_torchvisions(size, resize, filter_name):
    from torchvision import transforms

    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    scaled = transforms.Resize(resize or 16, transforms.InterpolationMode(filter_name))(picture)
    ours = read_all(open_dataset(picture, image_input(resize=resize, interpolation=filter_name)))
    assert np.array_equal(ours[0], np.asarray(transforms.CenterCrop(16)(scaled)))


def test_a_picture_of_the_models_size_is_left_alone():
    picture = photo(16, 16)
    assert np.array_equal(read_all(open_dataset(picture, image_input(resize=20)))[0], np.asarray(picture))


def test_stretch_and_letterbox():
    picture = photo(64, 32)
    stretched = read_all(open_dataset(picture, image_input(fit="stretch")))[0]
    assert np.array_equal(stretched, np.asarray(picture.resize((16, 16), Image.Resampling.BILINEAR)))
    boxed = read_all(open_dataset(picture, image_input(fit="letterbox")))[0]
    assert np.array_equal(boxed[4:12], np.asarray(picture.resize((16, 8), Image.Resampling.BILINEAR)))
    assert (boxed[:4] == 114).all() and (boxed[12:] == 114).all()


def test_a_long_strip_keeps_its_middle():
    strip = np.zeros((2, 30_000, 3), np.uint8)
    strip[:, 14_990:15_010] = 200
    assert (read_all(open_dataset(Image.fromarray(strip), image_input(224, 224))) == 200).all()


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"), [("RGBA", "a.png", 0), ("CMYK", "a.JPG", 2), ("P", "a.png", 8)]
)
def test_colour_modes(tmp_path, mode, name, tolerance):
    picture = photo().quantize() if mode == "P" else photo().convert(mode)
    picture.save(tmp_path / name, quality=100)
    assert np.abs(pixels_of(tmp_path / name) - np.asarray(photo())).mean() <= tolerance


def test_grey_and_sixteen_bit_images(tmp_path):
    grey = np.asarray(photo().convert("L"))
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    Image.fromarray(grey.astype(np.float32) / 255).save(tmp_path / "float.tif")
    for name in ("8.png", "16.png", "float.tif"):
        assert np.array_equal(pixels_of(tmp_path / name), np.stack([grey] * 3, -1))
    photo().save(tmp_path / "rgb.png")
    assert np.array_equal(pixels_of(tmp_path / "rgb.png", image_input(30, 40, 1))[..., 0], grey)


def test_what_is_transparent_reads_as_white(tmp_path):
    Image.new("RGBA", (40, 30), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (pixels_of(tmp_path / "a.png") == 255).all()


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo().rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(pixels_of(tmp_path / "a.png"), np.asarray(photo()))


def test_a_folder_is_searched_past_the_litter(tmp_path):
    folder = save_photos(tmp_path / "mes données", ["été 1.JPG", "deep/er/猫.png", ".thumbs/a.png"])
    for name in (".DS_Store", "Thumbs.db", "._été 1.JPG", "deep/notes.md"):
        (folder / name).write_bytes(b"\0\1")
    (folder / "deep" / "loop").symlink_to(folder)
    assert open_dataset(folder, image_input()).names == ("été 1.JPG", "deep/er/猫.png")


@pytest.mark.parametrize("keep", [0, 20, 400])
def test_an_unreadable_image_is_named(tmp_path, keep):
    save_photos(tmp_path, ["a.jpg", "broken.jpg"])
    (tmp_path / "broken.jpg").write_bytes((tmp_path / "broken.jpg").read_bytes()[:keep])
    with pytest.raises(UserError, match=r"broken\.jpg"):
        read_all(open_dataset(tmp_path, image_input()))


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 12000 12000 255\n")
    with pytest.raises(UserError, match=f"more than {images.MAX_IMAGE_PIXELS:,} pixels"):
        open_dataset(tmp_path, image_input())


def test_an_empty_or_missing_folder(tmp_path):
    with pytest.raises(UserError, match="holds no images"):
        open_dataset(tmp_path, image_input())
    with pytest.raises(UserError, match="does not exist"):
        open_dataset(tmp_path / "gone", image_input())
