"""Cards as users bring them, and that writing results never harms their other files."""

import subprocess

import numpy as np
import pytest

from qcompile.sim.card import image
from qcompile.sim.programs import require
from tests.firmware.cards import Card, boot, classifier, fragment

KEEPSAKE = np.random.default_rng(0).bytes(70_000)


def fsck(card):
    """What dosfstools, which we did not write, finds wrong."""
    volume = card.with_name("volume.img")
    with card.open("rb") as source, volume.open("wb") as copy:
        source.seek(image.PARTITION_BYTES)
        copy.write(source.read(16 << 20))  # the tables and every folder are in here
        copy.truncate(card.stat().st_size - image.PARTITION_BYTES)
    done = subprocess.run([require("fsck.vfat"), "-n", volume], capture_output=True, text=True)
    return done.stdout if done.returncode else ""


def patch(card, offset, content):
    with card.open("r+b") as file:
        file.seek(offset)
        file.write(content)


@pytest.mark.parametrize(("megabytes", "fat_bits"), [(16, 16), (64, 32), (2048, 16), (2048, 32), (4096, 32)])
def test_long_names_fragments_and_macos_files(tmp_path, megabytes, fat_bits):
    model = classifier(side=160)
    card = Card(tmp_path, model)
    stem = "Modèle 猫 v1.2 " + "long " * 30 + "name"
    for path in card.folder.glob("first*"):
        path.rename(path.with_name(stem + path.suffix.upper()))
    for name in ("._first.qcp", f"{stem}/._00000.qci", ".DS_Store", f"{stem}/Thumbs.db"):
        (card.folder / name).write_bytes(b"\0\5\x16\7Mac OS X")
    (card.folder / "photo.jpg").write_bytes(KEEPSAKE)
    booted = boot(fragment(card, megabytes << 20, fat_bits))
    assert booted.errors == [] and f"FAT{fat_bits}" in booted.console and f"loaded {stem}:" in booted.console
    booted.assert_exact(model)
    assert fsck(card.image) == "" and image.read_file(card.image, "photo.jpg") == KEEPSAKE


def test_a_card_with_no_partition_table(tmp_path):
    card = Card(tmp_path, classifier()).write(16 << 20, 16)
    card.write_bytes(card.read_bytes()[image.PARTITION_BYTES :])
    assert boot(card).console.endswith("saved RES0001.TXT and .BIN\nfinished: 0 errors\n")


@pytest.mark.parametrize(
    ("offset", "content", "message"),
    [
        (image.PARTITION_BYTES, b"\xeb\x76\x90EXFAT   " + bytes(53), "is exFAT: format it as FAT32"),
        (450, b"\xee", "GPT partition table: format it as FAT32 with an MBR"),
        (0, bytes(512), "is not formatted: format it as FAT32"),
        (458, b"\0\1\0\0", "file system is damaged: check it on a computer"),
    ],
)
def test_a_card_that_cannot_be_used_says_what_to_do(tmp_path, offset, content, message):
    card = Card(tmp_path, classifier()).write()
    patch(card, offset, content)
    boot(card).assert_one_error(message)


def test_no_card_and_no_model_say_what_to_do(tmp_path):
    boot(None).assert_one_error("no SD card answers: insert one")
    Card(tmp_path).boot().assert_one_error("no model is in its root folder: copy")


def test_failed_transfers_are_tried_again(tmp_path):
    booted = Card(tmp_path, classifier()).boot(fails_every=3)
    booted.assert_exact(classifier())
    assert booted.errors == [] and fsck(booted.image) == ""


def test_a_card_that_goes_silent_ends_in_an_error(tmp_path):
    booted = Card(tmp_path, classifier()).boot(silent_from=9)
    assert "the card cannot be read at sector" in booted.errors[0] and "finished: " in booted.console


def test_results_still_show_when_the_card_cannot_be_written(tmp_path):
    booted = Card(tmp_path, classifier()).boot(read_only=1)
    booted.assert_one_error("results are no longer saved: the card cannot be written")
    assert "first #2" in booted.console


def test_a_full_card_stays_sound(tmp_path):
    card = Card(tmp_path, classifier(frames=60)).write(16 << 20, 16)
    free_bytes = int("".join(image.mtools("mdir", card, "::").decode().split("\n")[-3].split()[:-2]))
    (tmp_path / "filler").write_bytes(bytes(free_bytes - 4096))
    image.mtools("mcopy", card, tmp_path / "filler", "::")
    boot(card).assert_one_error("the card is full")
    assert fsck(card) == ""


def test_a_full_root_folder_grows_on_fat32(tmp_path):
    card = Card(tmp_path, classifier())
    for number in range(11):  # with the label and the model's four, they fill a cluster of 16 entries
        (card.folder / f"{number}.txt").touch()
    booted = card.boot()
    booted.assert_exact(classifier())
    assert fsck(card.image) == ""


def test_a_power_cut_at_any_write_harms_no_other_file(tmp_path):
    card = Card(tmp_path, classifier(frames=1))
    for number in range(10):
        (card.folder / f"{number}.txt").touch()
    (card.folder / "photo.jpg").write_bytes(KEEPSAKE)
    for sectors in range(100):
        if "finished" in card.boot(power_cut_sectors=sectors).console:
            break
        again = boot(card.image)
        assert again.errors == [] and "first #0" in again.console
        assert image.read_file(card.image, "photo.jpg") == KEEPSAKE
    assert 12 < sectors < 99
