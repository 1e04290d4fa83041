"""Works out what kind of data the user gave, and opens it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from qcompile.quantizer.data import arrays, frames, images
from qcompile.quantizer.data import labels as labelling
from qcompile.quantizer.data.arrays import Arrays, Spool, Stored
from qcompile.quantizer.data.dataset import Dataset, concatenate
from qcompile.quantizer.data.labels import LIST_SUFFIXES, UNLABELLED, Classes, FileIndex, LabelList
from qcompile.quantizer.data.sources import Column, Columns, Pictures, describe
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input
from qcompile.quantizer.video import frame_bytes

MAX_SAMPLES = 2_000_000

_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "fine_labels")
SIDE_KEYS = (*_LABEL_KEYS, "names", "filenames", "classes")

Labels = bool | str | os.PathLike | Sequence[int] | np.ndarray


def open_dataset(
    source: Any,
    inputs: tuple[Input, ...],
    *,
    labels: Labels = True,
    classes: Classes | None = None,
    limit: int | None = None,
) -> Dataset:
    """Opens `source` for a model with these inputs, and reads its first sample to find mistakes early.

    `source` is a path, a list of paths, an array or tensor, a dict of them by input name, a PIL image, or an
    iterable of batches or samples such as a `DataLoader`. `labels` is True to use any that come with the
    data, False to ignore them, or a file or an array of them. `limit` keeps that many, evenly spread.
    """
    classes = classes or Classes()
    if isinstance(source, Dataset):
        dataset = source
    elif isinstance(source, str | os.PathLike):
        dataset = _open_path(Path(source).expanduser(), inputs, labels, classes)
    elif isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        dataset = _open_paths([Path(path).expanduser() for path in source], inputs, labels, classes)
    else:
        dataset = _open_objects(source, inputs, labels is True, classes)

    if not isinstance(labels, bool) and dataset.labels is None:
        dataset = replace(dataset, labels=_read_labels(labels, len(dataset), classes))
        if dataset.paths is not None:
            note = f"the labels name no files, so they follow the images' order, from {dataset.names[0]}"
            dataset = replace(dataset, notes=(*dataset.notes, note))
    if dataset.labels is not None:
        where = next((str(given) for given in (labels, source) if isinstance(given, str | os.PathLike)), None)
        labelling.check_range(dataset.labels, classes, where or "the data")
    dataset = dataset.spread(limit)
    next(dataset.batches(1))
    return dataset


def is_iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")  # a torch Dataset has only that


def _read_labels(labels: Any, count: int, classes: Classes) -> np.ndarray:
    if not isinstance(labels, str | os.PathLike):
        return labelling.from_array(as_array(labels), count, classes, "the labels")
    path = Path(labels)
    if path.is_file() and arrays.is_array_file(path):
        members = arrays.open_arrays(path)
        key = next((key for key in ("", *_LABEL_KEYS) if key in members), None)
        if key is None:
            raise UserError(f"{path} has no array called 'labels'")
        return labelling.from_array(np.array(members[key]().view()), count, classes, str(path))
    return labelling.from_column(path, count, classes)


def _open_paths(
    paths: Sequence[Path], inputs: tuple[Input, ...], labels: Labels, classes: Classes
) -> Dataset:
    if len(paths) == 1:
        return _open_path(paths[0], inputs, labels, classes)
    if all(path.suffix.lower() in images.SUFFIXES and path.is_file() for path in paths):
        return _image_files(paths, [str(path) for path in paths], inputs)
    return concatenate([_open_path(path, inputs, labels is True, classes) for path in paths])


def split_member(path: Path) -> tuple[Path, str | None]:
    """A path that exists, and the array that `data.npz:NAME` picks from it."""
    if path.exists():
        return path, None
    archive, _, key = str(path).partition(".npz:")
    if key and Path(archive + ".npz").is_file():
        return Path(archive + ".npz"), key
    raise UserError(f"{path} does not exist")


def _open_path(path: Path, inputs: tuple[Input, ...], labels: Labels, classes: Classes) -> Dataset:
    path, key = split_member(path)
    suffix = path.suffix.lower()
    if path.is_dir():
        return _open_folder(path, inputs, labels, classes)
    if arrays.is_array_file(path):
        return _open_array_file(path, inputs, labels is True, classes, key)
    if suffix in LIST_SUFFIXES:
        return _open_list(path, inputs, labels, classes)
    if suffix in frames.VIDEO_SUFFIXES:
        video = frames.VideoFile(path)
        pictures = Pictures(_image_input(inputs, path), video, in_order=True)
        names = _numbered(path.name, video.count)
        return Dataset(inputs, pictures, np.arange(video.count), names, frame_size=video.size)
    if suffix in frames.RAW_SUFFIXES:
        return _open_raw_video(path, inputs)
    return _image_files([path], [str(path)], inputs)


def _numbered(name: str, count: int) -> tuple[str, ...]:
    if not 0 < count <= MAX_SAMPLES:
        raise UserError(f"{name} holds {count:,} samples: give from 1 to {MAX_SAMPLES:,}")
    return tuple(f"{name}[{index}]" for index in range(count))


def _image_input(inputs: tuple[Input, ...], where: object) -> Input:
    if len(inputs) > 1:
        names = ", ".join(repr(spec.name) for spec in inputs)
        raise UserError(f"the model has several inputs: pass an .npz file with the arrays {names}")
    if inputs[0].pixels is None:
        raise UserError(
            f"{where} holds pictures, but {describe(inputs[0])}. Pass a .npy or .npz file; "
            "or, if the model does take images, compile it with --mean and --std"
        )
    return inputs[0]


def _image_files(paths: Sequence[Path], names: Sequence[str], inputs: tuple[Input, ...]) -> Dataset:
    spec = _image_input(inputs, paths[0].parent if len(paths) > 1 else paths[0])
    keep_alpha = images.image_shape(spec)[2] in (2, 4)
    pictures = Pictures(spec, lambda row: images.read_image(paths[row], keep_alpha))
    return Dataset(inputs, pictures, np.arange(len(paths)), tuple(names), paths=tuple(paths))


def _folder_images(folder: Path, paths: Sequence[Path], inputs: tuple[Input, ...]) -> Dataset:
    if len(paths) > MAX_SAMPLES:
        raise UserError(f"{folder} holds more than {MAX_SAMPLES:,} images: pass a part of it")
    return _image_files(paths, [path.relative_to(folder).as_posix() for path in paths], inputs)


def _open_folder(folder: Path, inputs: tuple[Input, ...], labels: Labels, classes: Classes) -> Dataset:
    paths = images.find_images(folder)
    if not paths:
        return concatenate(
            [_open_array_file(path, inputs, labels is True, classes) for path in array_files(folder)]
        )
    dataset = _folder_images(folder, paths, inputs)
    if not (labels is True or isinstance(labels, str | os.PathLike)):
        return dataset
    files = FileIndex(dataset.names)
    if labels is not True:
        listing = None if arrays.is_array_file(Path(labels)) else labelling.parse_list(Path(labels), files)
        return dataset if listing is None else _with_list(dataset, listing, files, classes)
    if listing := _find_list(folder, files):
        return _with_list(dataset, listing, files, classes)
    found, note = labelling.from_folders(dataset.names, classes)
    return replace(dataset, labels=found, notes=(note,) if note else ())


def _find_list(folder: Path, files: FileIndex) -> LabelList | None:
    texts = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in LIST_SUFFIXES
        and not path.name.startswith(".")
        and not path.stem.lower().startswith(("readme", "licen", "credit", "classes"))
        and not files.find(path.stem)  # one image's boxes or caption
    ]
    named = [path for path in texts if path.stem.lower() == "labels"]
    listings = [listing for path in named or texts if (listing := labelling.parse_list(path, files))]
    if len(listings) > 1:
        choices = " and ".join(listing.path.name for listing in listings)
        raise UserError(f"{folder} has several label lists, {choices}: choose one with --labels")
    if not listings and named and named[0].suffix.lower() != ".txt":  # labels.txt is often the class names
        raise UserError(f"{named[0]} gives a label to none of the images in {folder}")
    return listings[0] if listings else None


def _with_list(dataset: Dataset, listing: LabelList, files: FileIndex, classes: Classes) -> Dataset:
    found, note = labelling.from_list(listing, files, len(dataset), classes)
    notes = [note] if note else []
    if left_out := np.flatnonzero(found == UNLABELLED).tolist():
        notes.append(
            f"left out {len(left_out)} of {len(dataset)} images that {listing.path.name} does not list, "
            f"such as {dataset.names[left_out[0]]}"
        )
    return replace(dataset, labels=found, notes=tuple(notes)).subset(np.flatnonzero(found != UNLABELLED))


def _open_list(path: Path, inputs: tuple[Input, ...], labels: Labels, classes: Classes) -> Dataset:
    """The images beside or below a label list that it names."""
    paths = images.find_images(path.parent)
    dataset = _folder_images(path.parent, paths, inputs) if paths else None
    files = FileIndex(dataset.names if dataset else ())
    listing = labelling.parse_list(path, files)
    if dataset is None or listing is None:
        raise UserError(
            f"{path} gives a label to none of the images under {path.parent}. "
            "Pass the images' folder, and the list with --labels"
        )
    dataset = _with_list(dataset, listing, files, classes)
    return dataset if labels is True else replace(dataset, labels=None)


def array_files(folder: Path) -> list[Path]:
    """The one set of samples in a folder that has no images."""
    found = [path for path in sorted(folder.iterdir()) if arrays.is_array_file(path) and path.name[0] != "."]
    if not found:
        raise UserError(f"{folder} holds no images and no array files")
    found = [path for path in found if arrays.is_idx_images(path)] or found
    roles = {tuple(re.findall("train|test|t10k|val|label", path.name)) for path in found}
    if len(roles) > 1:
        raise UserError(f"{folder} holds several sets: name one of {', '.join(p.name for p in found[:8])}")
    return found


def _open_raw_video(path: Path, inputs: tuple[Input, ...]) -> Dataset:
    video = _image_input(inputs, path).video
    if video is None:
        raise UserError(f"{path} is raw video, which only a model compiled with --video can take")
    if path.suffix.lower() not in (".yuv", f".{video.layout}"):
        raise UserError(f"{path} is not {video.layout.upper()}, which the model was compiled for")
    count, rest = divmod(path.stat().st_size, frame_bytes(video))
    if rest:
        raise UserError(
            f"{path} is not a whole number of {video.width}x{video.height} {video.layout.upper()} frames "
            f"of {frame_bytes(video):,} bytes"
        )
    stored = arrays.mapped(path, np.dtype(np.uint8), (count, frame_bytes(video)))
    dataset = from_arrays({inputs[0].name: stored}, inputs, path.name)
    return replace(dataset, frame_size=(video.width, video.height))


def from_arrays(stored: Mapping[str, Stored], inputs: tuple[Input, ...], where: str) -> Dataset:
    """A dataset from one array for each input."""
    several = len(inputs) > 1
    columns = {
        spec.name: Column(stored[spec.name], spec, f"{spec.name!r} in {where}" if several else where)
        for spec in inputs
    }
    source = Columns(columns, where)
    return Dataset(inputs, source, np.arange(source.count), _numbered(where, source.count))


def _open_array_file(
    path: Path, inputs: tuple[Input, ...], labelled: bool, classes: Classes, key: str | None = None
) -> Dataset:
    return _open_members(arrays.open_arrays(path), inputs, labelled, classes, path.name, key)


def _open_members(
    members: Arrays, inputs: tuple[Input, ...], labelled: bool, classes: Classes, where: str, key: str | None
) -> Dataset:
    listed = ", ".join(map(repr, members)) or "nothing"
    if key is None and all(spec.name in members for spec in inputs):
        keys = [spec.name for spec in inputs]
    elif len(inputs) > 1:
        wanted = ", ".join(repr(spec.name) for spec in inputs)
        raise UserError(f"{where} needs an array for each of the inputs {wanted}, and has {listed}")
    else:
        keys = [key] if key else [name for name in members if name.lower() not in SIDE_KEYS]
        if len(keys) != 1 or keys[0] not in members:
            raise UserError(f"{where} has {listed}: say which holds the samples, as in {where}:NAME")
    dataset = from_arrays(
        {spec.name: members[k]() for spec, k in zip(inputs, keys, strict=True)}, inputs, where
    )

    paired = re.sub(r"images?", "labels", re.sub(r"^x", "y", keys[0], flags=re.IGNORECASE))  # x_test, y_test
    label_key = next(
        (name for name in members if name not in keys and name.lower() in (paired, *_LABEL_KEYS)), None
    )
    if not labelled or label_key is None:
        return dataset
    values = np.array(members[label_key]().view())
    return replace(
        dataset, labels=labelling.from_array(values, len(dataset), classes, f"{label_key!r} in {where}")
    )


def as_array(value: Any) -> np.ndarray:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _open_objects(source: Any, inputs: tuple[Input, ...], labelled: bool, classes: Classes) -> Dataset:
    if isinstance(source, Image.Image):
        source = [source]
    if isinstance(source, list | tuple) and source and all(isinstance(item, Image.Image) for item in source):
        pictures = Pictures(_image_input(inputs, "the list"), source.__getitem__, in_order=True)
        return Dataset(inputs, pictures, np.arange(len(source)), _numbered("image", len(source)))
    if _is_labelled_pair(source, inputs):
        source = {inputs[0].name: source[0], "labels": source[1]}
    if hasattr(source, "shape") and len(inputs) == 1:
        source = {inputs[0].name: source}
    if isinstance(source, Mapping):
        members = {name: partial(arrays.in_memory, as_array(value)) for name, value in source.items()}
        return _open_members(members, inputs, labelled, classes, "the array", None)
    if not is_iterable(source):
        raise UserError(
            f"cannot read data from a {type(source).__name__}: pass a path, an array or a DataLoader"
        )
    return _spool_batches(source, inputs, labelled, classes)


def _is_labelled_pair(source: Any, inputs: tuple[Input, ...]) -> bool:
    """`(samples, labels)`, as scikit-learn and Keras pass them."""
    if not (isinstance(source, tuple) and len(source) == 2 and len(inputs) == 1):
        return False
    return hasattr(source[0], "shape") and np.ndim(source[1]) == 1 < len(source[0].shape)


def _split_item(item: Any, inputs: tuple[Input, ...]) -> tuple[list[Any], Any]:
    """One value for each input, and the labels if there are any, from what a loader yields."""
    if isinstance(item, Mapping):
        keys = [spec.name for spec in inputs]
        if not all(key in item for key in keys):
            keys = [key for key in item if str(key).lower() not in SIDE_KEYS]
        parts = [item[key] for key in keys]
        target = next((item[key] for key in _LABEL_KEYS if key in item and key not in keys), None)
    elif isinstance(item, list | tuple) and item and isinstance(item[0], list | tuple | Mapping):
        parts, target = _split_item(item[0], inputs)[0], item[1] if len(item) > 1 else None
    elif isinstance(item, list | tuple):
        parts, target = list(item[: len(inputs)]), item[len(inputs)] if len(item) > len(inputs) else None
    else:
        parts, target = [item], None
    if len(parts) != len(inputs):
        raise UserError(
            f"the loader yields {len(parts)} arrays at a time, but the model has {len(inputs)} inputs"
        )
    return parts, target


def _spool_batches(loader: Iterable, inputs: tuple[Input, ...], labelled: bool, classes: Classes) -> Dataset:
    """Reads a loader once, since it may shuffle or augment, and calibration makes several passes."""
    spools = {spec.name: Spool("the loader") for spec in inputs}
    found: list[np.ndarray] = []
    count = size_bytes = 0
    for item in loader:
        parts, target = _split_item(item, inputs)
        for spec, part in zip(inputs, parts, strict=True):
            if isinstance(part, Image.Image):
                rows = frames.prepare(part, _image_input(inputs, "the loader"))[None]
            else:
                column = Column(arrays.in_memory(as_array(part)), spec, "a batch of the loader")
                rows = column.read(np.arange(column.count))
            spools[spec.name].append(rows)
            size_bytes += rows.nbytes
        count += len(rows)
        if count > MAX_SAMPLES or size_bytes > arrays.MAX_UNPACKED_BYTES:
            most = f"{MAX_SAMPLES:,} samples or {arrays.MAX_UNPACKED_BYTES >> 30} GiB"
            raise UserError(f"the loader yields more than {most}: pass a part of it")
        if labelled and target is not None:
            found.append(labelling.from_array(as_array(target), len(rows), classes, "a batch's target"))
    dataset = from_arrays({name: spool.finish() for name, spool in spools.items()}, inputs, "sample")
    return replace(dataset, labels=np.concatenate(found) if sum(map(len, found)) == count else None)
