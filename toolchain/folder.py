"""Output that appears whole or not at all, and never takes the place of a file that we did not write."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qcompile.quantizer.errors import UserError

MANIFEST = ".qcompile-files.json"  # each file that we wrote, and its SHA-256

_KIND = "/kind"  # the manifest's entry, named as no file can be, that says what the folder holds


def check_folder(folder: Path, files: Iterable[str] = (), kind: str | None = None) -> None:
    """Refuses, before any long work, a folder that cannot take `files`, or has another `kind` of output."""
    home = _nearest_existing(folder)
    if not home.is_dir():
        raise UserError(f"{home} is not a folder: choose another place for the output")
    if not os.access(home, os.W_OK | os.X_OK):
        raise UserError(f"cannot write to {home}: choose another place for the output")
    if kind and (held := _read_manifest(folder).get(_KIND, kind)) != kind:
        raise UserError(f"{folder} holds {held}, which {kind} would replace: choose another folder")
    ours = _our_files(folder)
    for name in files:
        path = folder / name
        if os.path.lexists(path) and (name not in ours or path.is_dir()):
            raise UserError(f"{path} was not written by qcompile: move it, or choose another output folder")


@contextmanager
def replacing_folder(folder: Path, kind: str, keep_edits: bool = False) -> Iterator[Path]:
    """Yields an empty folder to fill. If the block succeeds, its files replace those of an earlier run.

    `kind` names the output, so that one of another kind is not taken for an earlier run's.
    With `keep_edits`, it is refused if the user has changed one of those.
    """
    check_folder(folder, kind=kind)
    with tempfile.TemporaryDirectory(prefix=".qcompile-", dir=_nearest_existing(folder)) as scratch:
        fresh, retired = Path(scratch, "new"), Path(scratch, "old")
        fresh.mkdir()
        yield fresh
        names = sorted(path.relative_to(fresh).as_posix() for path in fresh.rglob("*") if path.is_file())
        manifest = {_KIND: kind} | {name: _digest(fresh / name) for name in names}
        (fresh / MANIFEST).write_text(json.dumps(manifest, indent=1))
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            fresh.rename(folder)
            return
        check_folder(folder, names)
        earlier = {name: digest for name, digest in _our_files(folder).items() if (folder / name).is_file()}
        for name, digest in earlier.items():
            if keep_edits and _digest(folder / name) != digest:
                raise UserError(f"{folder / name} has been edited: move it, or choose another output folder")
        leaving = [*earlier, MANIFEST] if (folder / MANIFEST).exists() else []
        _move_all(
            [(folder / name, retired / name) for name in leaving]
            + [(fresh / name, folder / name) for name in (MANIFEST, *names)]
        )


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a path of the same name to write. It replaces `path` if the block succeeds."""
    check_file(path)
    with tempfile.TemporaryDirectory(prefix=".qcompile-", dir=_nearest_existing(path.parent)) as scratch:
        yield Path(scratch, path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(scratch, path.name).replace(path)


def check_file(path: Path) -> None:
    check_folder(path.parent)
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a plain file: give the name of a file to write")


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(folder: Path) -> dict[str, str]:
    if not (folder / MANIFEST).is_file():
        return {}
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except ValueError, TypeError:
        raise UserError(f"{folder / MANIFEST} is damaged: choose another output folder") from None


def _our_files(folder: Path) -> dict[str, str]:
    """A folder may have come from someone else, so entries that lead out of it are not ours."""
    root = folder.resolve()
    return {
        name: digest
        for name, digest in _read_manifest(folder).items()
        if (root / name).resolve() == root / name and (root / name).is_relative_to(root)
    }


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Renames within one file system, and undoes them all if one fails or the user interrupts."""
    started = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            started.append((source, destination))
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(started):
            with suppress(FileNotFoundError):
                destination.rename(source)
        raise
