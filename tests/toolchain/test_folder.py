import json
from functools import partial
from pathlib import Path

import pytest

from qcompile.folder import MANIFEST, replacing_file, replacing_folder
from qcompile.quantizer.errors import UserError
from tests.samples import snapshot


def write(folder, files, **options):
    with replacing_folder(folder, "notes", **options) as staged:
        for name, text in files.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)


def test_our_files_are_replaced_and_the_users_stay(tmp_path):
    write(tmp_path, {"report": "1", "card/old": "1"})
    (tmp_path / "card" / "BOOT.BIN").write_text("mine")
    write(tmp_path, {"report": "2", "card/new": "2"})
    files = snapshot(tmp_path)
    del files[MANIFEST]
    assert files == {"report": b"2", "card": False, "card/new": b"2", "card/BOOT.BIN": b"mine"}


def test_a_users_file_of_the_same_name_is_not_replaced(tmp_path):
    (tmp_path / "report").write_text("mine")
    with pytest.raises(UserError, match="was not written by qcompile"):
        write(tmp_path, {"other": "1", "report": "1"})
    assert snapshot(tmp_path) == {"report": b"mine"}


def test_an_edited_file_can_be_protected(tmp_path):
    write(tmp_path, {"build.tcl": "1"})
    (tmp_path / "build.tcl").write_text("edited")
    with pytest.raises(UserError, match="has been edited"):
        write(tmp_path, {"build.tcl": "2"}, keep_edits=True)
    assert (tmp_path / "build.tcl").read_text() == "edited"


@pytest.mark.parametrize("replacing", [partial(replacing_folder, kind="notes"), replacing_file])
def test_a_failure_leaves_not_even_a_parent_folder(tmp_path, replacing):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a" / "b"):
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize("failing_move", range(6))
@pytest.mark.parametrize("is_done", [False, True])
def test_an_interruption_during_the_swap_is_undone(tmp_path, monkeypatch, failing_move, is_done):
    write(tmp_path, {"a": "1", "b": "1"})
    before, rename, moves = snapshot(tmp_path), Path.rename, iter(range(100))

    def interrupted(source, destination):
        fails = next(moves) == failing_move
        if is_done or not fails:
            rename(source, destination)
        if fails:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, {"a": "2", "c": "2"})
    assert snapshot(tmp_path) == before


def test_a_manifest_cannot_claim_files_outside_its_folder(tmp_path):
    folder, precious = tmp_path / "out", tmp_path / "precious"
    folder.mkdir()
    precious.write_text("mine")
    (folder / "link").symlink_to(tmp_path)
    (folder / MANIFEST).write_text(
        json.dumps(dict.fromkeys(["../precious", str(precious), "link/precious"], ""))
    )
    write(folder, {"a": "1"})
    assert precious.read_text() == "mine"


def test_a_file_is_not_an_output_folder(tmp_path):
    (tmp_path / "a").write_text("mine")
    for folder in (tmp_path / "a", tmp_path / "a" / "b"):
        with pytest.raises(UserError, match="is not a folder"):
            write(folder, {"a": "1"})
