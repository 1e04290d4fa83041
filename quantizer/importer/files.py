"""Says what a model file is from its contents, since names such as `.pt` cover four formats."""

import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from qcompile.quantizer import limits
from qcompile.quantizer.errors import UserError

FileKind = Literal["onnx", "checkpoint", "safetensors", "torchscript", "exported"]

SUFFIXES = {".pt", ".pth", ".th", ".pt2", ".ckpt", ".bin", ".tar", ".pkl", ".onnx", ".safetensors"}
_FORMATS = (
    "Give an ONNX file, a PyTorch file (state_dict, module, TorchScript or .pt2) or a .safetensors file."
)
_KERAS = "a Keras model. Convert it to ONNX, with `model.export('model.onnx', format='onnx')` or tf2onnx."
_TENSORFLOW = "a TensorFlow model. Convert it to ONNX with `python -m tf2onnx.convert`."
_TFLITE = "a TFLite model. Convert its float version with `python -m tf2onnx.convert --tflite`."
_NUMPY = "a NumPy array, not a model. Arrays go after --calib or --eval."
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Fetch it with `git lfs pull`.",
    b"\x89HDF": _KERAS,
    b"\x93NUMPY": _NUMPY,
    b"\x1f\x8b": "a compressed archive. Unpack it, and give the model inside.",
    b"\x89PNG": f"an image, not a model. {_FORMATS}",
    b"\xff\xd8\xff": f"an image, not a model. {_FORMATS}",
    b"<": "a web page or XML file, not a model. If it came from a link, download the raw file.",
    b"GGUF": f"a GGUF file, which holds quantized weights. {_FORMATS}",
}


def damaged(path: Path, kind: str, reason: object) -> UserError:
    detail = str(reason).strip().splitlines()[0] if str(reason).strip() else type(reason).__name__
    return UserError(f"{path} is a truncated or damaged {kind} ({detail[:200]}). Copy or save it again.")


def check_size(path: Path, size_bytes: int, most_bytes: int = limits.MAX_FILE_BYTES) -> None:
    if size_bytes > most_bytes:
        raise UserError(
            f"{path} holds {size_bytes / 2**30:.1f} GiB, and the limit is {most_bytes >> 30} GiB. "
            "If it is a training checkpoint, save the model's state_dict alone."
        )


def check_weight_count(name: object, count: int) -> None:
    if count > limits.MAX_WEIGHTS:
        raise UserError(f"{name} has {count:,} weights, and the limit is {limits.MAX_WEIGHTS:,}")


def already_quantized(name: object, sign: str) -> UserError:
    return UserError(
        f"{name} is already quantized (it has {sign}). Give the float model that it was made from: the "
        "overlay needs scales of its own."
    )


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Lets the user's file import its neighbours, as it would when run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _identify_archive(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except zipfile.BadZipFile as error:
        raise damaged(path, "PyTorch file", "its index is missing") from error
    check_size(path, sum(entry.file_size for entry in entries))
    names = {entry.filename.rpartition("/")[2] for entry in entries}
    if "constants.pkl" in names:
        return "torchscript"
    if "data.pkl" in names:
        return "checkpoint"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "exported"
    if "model.weights.h5" in names:
        raise UserError(f"{path} is {_KERAS}")
    if all(name.endswith(".npy") for name in names):
        raise UserError(f"{path} is {_NUMPY}")
    raise UserError(f"{path} is a zip archive. Unpack it, and give the model inside.")


def identify(path: Path) -> FileKind:
    if path.is_dir():
        what = _TENSORFLOW if (path / "saved_model.pb").exists() else f"a folder. {_FORMATS}"
        raise UserError(f"{path} is {what}")
    if not path.is_file():
        hint = (
            ""
            if path.suffix.lower() in SUFFIXES
            else ". A pretrained model is named as in timm/resnet18.tv_in1k"
        )
        raise UserError(f"there is no model file {path}{hint}")
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    check_size(path, path.stat().st_size)
    if not head:
        raise UserError(f"{path} is empty. Copy or save it again.")
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":  # after the header's length, which may be any bytes
        return "safetensors"
    if head[4:8] == b"TFL3":
        raise UserError(f"{path} is {_TFLITE}")
    if head.startswith(b"\x08") and path.name != "saved_model.pb":
        check_size(path, path.stat().st_size, limits.MAX_ONNX_BYTES)
        return "onnx"
    if head.startswith(b"PK"):
        return _identify_archive(path)
    if head.startswith(b"\x80"):
        return "checkpoint"
    for signature, what in _SIGNATURES.items():
        if head.lstrip().startswith(signature):
            raise UserError(f"{path} is {what}")
    if path.suffix == ".pb":
        raise UserError(f"{path} is {_TENSORFLOW}")
    raise UserError(f"{path} is not a model file, or is damaged. {_FORMATS}")
