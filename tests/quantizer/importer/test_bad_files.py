"""A file that is unsafe, damaged or no model gets a message that says what it is."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn
from torch.jit._script import script

from qcompile.quantizer import limits
from tests.quantizer.importer.models import (
    assert_matches,
    constant,
    onnx_model,
)
from tests.quantizer.importer.saving import (
    PROGRAM_FILES,
    SHAPE,
    WEIGHT_FILES,
    export,
    load,
    one_conv,
    refusal,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about the older of its formats


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("arch", [None, "net.py:Net"])
def test_a_pickle_runs_no_code_unless_it_is_trusted(arch, net, tmp_path):
    torch.save({"state_dict": net.state_dict(), "note": Calls(open, ("ran", "w"))}, "net.pt")
    assert re.search(r"io\.open.*--trust-pickle", refusal("net.pt", arch=arch))
    assert not (tmp_path / "ran").exists()
    load("net.pt", arch="net.py:Net", trust_pickle=True)
    assert (tmp_path / "ran").exists()


def test_a_pickle_cannot_call_even_a_layers_constructor(tmp_path):
    torch.save(Calls(nn.Conv2d, (3, 4, 1)), tmp_path / "net.pt")
    assert "cannot be loaded safely" in refusal(tmp_path / "net.pt")


def test_a_module_of_the_users_class_needs_the_opt_in(net):
    torch.save(net, "net.pt")
    assert re.search(r"net\.Net.*--arch.*--trust-pickle", refusal("net.pt"))
    assert_matches(load("net.pt", trust_pickle=True), net)


class WritesAFile(nn.Module):
    def forward(self, x):
        torch.save(x, "written")
        return x


def test_torchscript_that_touches_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(WritesAFile()).save("net.pt")
    assert "--trust-pickle" in refusal("net.pt")
    assert not (tmp_path / "written").exists()


def zipped(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, "{}")


def dynamically_quantized(model):
    return torch.ao.quantization.quantize_dynamic(model)


def save_with_nan(model, path):
    model.body[0].weight.data[0, 0, 0, 0] = torch.nan
    export(model, path)


QDQ = [("QuantizeLinear", "x,s", "q"), ("DequantizeLinear", "q,s", "y")]
BAD_FILES = {
    "is empty": lambda m, path: path.touch(),
    "Git LFS pointer.*git lfs pull": lambda m, path: path.write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    ),
    "Keras model.*ONNX": lambda m, path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99)),
    "Keras model.*export": lambda m, path: zipped(path, "model.weights.h5"),
    "TFLite.*tf2onnx": lambda m, path: path.write_bytes(b"\x1c\0\0\0TFL3" + bytes(99)),
    "web page": lambda m, path: path.write_text("\n<!DOCTYPE html><html>"),
    "zip archive. Unpack": lambda m, path: zipped(path, "best.pt"),
    "a folder": lambda m, path: path.mkdir(),
    "not a model file": lambda m, path: path.write_text("epochs: 3"),
    "no weights": lambda m, path: torch.save({"epoch": 3}, path),
    "several models": lambda m, path: torch.save({"G": m.state_dict(), "D": m.state_dict()}, path),
    "pickle_protocol": lambda m, path: torch.save(m.state_dict(), path, pickle_protocol=4),
    "already quantized.*QuantizeLinear": lambda m, path: onnx.save(
        onnx_model(QDQ, SHAPE, s=np.float32(1)), path
    ),
    "already quantized.*weights": lambda m, path: torch.save(dynamically_quantized(m).state_dict(), path),
    "already quantized.*layers": lambda m, path: script(dynamically_quantized(m)).save(path),
    r"(?s)body\.0.*NaN.*earlier checkpoint": save_with_nan,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_file_that_is_no_usable_model_is_named_for_what_it_is(message, net, tmp_path):
    BAD_FILES[message](net, tmp_path / "net.onnx")
    assert re.search(message, refusal("net.onnx"))


@pytest.mark.parametrize("form", ["bare", "old format", "safetensors", "scripted", "exported", "opset 17"])
def test_a_truncated_file_is_called_that(form, net, tmp_path):
    (WEIGHT_FILES | PROGRAM_FILES)[form](net, "net.pt2")
    whole = (tmp_path / "net.pt2").read_bytes()
    for size in (40, 300, len(whole) // 2, len(whole) - 30):
        (tmp_path / "cut.pt").write_bytes(whole[:size])
        assert "truncated or damaged" in refusal("cut.pt", arch="net.py:Net")


def with_external_weights(folder, location, dims=(2, 3, 1, 1)):
    model = one_conv()
    tensor = TensorProto(name="w", dims=dims, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=str(location))
    model.graph.initializer[0].CopyFrom(tensor)
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def test_external_data_cannot_leave_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    for path in (tmp_path / "private", folder / "data" / "w"):
        constant(6).tofile(path)
    (folder / "link").symlink_to(tmp_path / "private")
    for location in ("../private", tmp_path / "private", "link", "data/../../private"):
        assert "outside its folder" in refusal(with_external_weights(folder, location))
    assert "missing" in refusal(with_external_weights(folder, "lost"))
    assert_matches(load(with_external_weights(folder, "data/w")))


CAPPED = """
import resource, sys
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import ImportOptions, load_model, torch_files

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
for path in sys.argv[1:]:
    try:
        load_model(path, ImportOptions(sample_shapes=((1, 3, 999, 999),), need_preprocessing=False))
    except UserError as error:
        print(" ".join(str(error).split()))
"""


def test_past_a_limit_comes_a_refusal_that_needs_no_memory(tmp_path):
    def sparse(name, head, size_bytes):
        with (tmp_path / name).open("wb") as file:
            file.write(head)
            file.truncate(size_bytes)

    many = limits.MAX_WEIGHTS + 1
    sparse("file.pt", b"PK", limits.MAX_FILE_BYTES + 1)
    sparse("file.onnx", b"\x08", 3 << 30)
    header = json.dumps({"w": {"dtype": "F32", "shape": [many, 1], "data_offsets": [0, 4 * many]}}).encode()
    sparse("w.safetensors", len(header).to_bytes(8, "little") + header, 8 + len(header) + 4 * many)
    torch.save({"w": torch.zeros(1, 1).expand(many, 1)}, tmp_path / "w.pt")
    with_external_weights(tmp_path, "w.safetensors", (many,))
    chain = [("Relu", f"t{k}" if k else "x", f"t{k + 1}") for k in range(limits.MAX_NODES + 1)]
    models = {
        "nodes.onnx": onnx_model(chain, SHAPE, outputs=[chain[-1][2]]),
        "input.onnx": one_conv((1, 3, 20_000, 20_000)),
        "tensor.onnx": onnx_model([("Resize", "x,,s", "y")], SHAPE, s=np.float32([1, 1, 1e4, 1e4])),
        "constant.onnx": onnx_model(
            [("ConstantOfShape", "s", "c"), ("Add", "x,c", "y")], SHAPE, s=[10**9, 1, 1, 1]
        ),
    }
    for name, model in models.items():
        onnx.save(model, tmp_path / name)
    torch.save(nn.Conv2d(3, 999, 1), tmp_path / "wide.pt")
    expected = {
        "wide.pt": f"{limits.MAX_TENSOR_VALUES:,} values",
        "file.pt": "limit is 4 GiB",
        "file.onnx": "limit is 2 GiB",
        **dict.fromkeys(("w.safetensors", "w.pt", "net.onnx"), f"limit is {limits.MAX_WEIGHTS:,}"),
        "nodes.onnx": f"limit is {limits.MAX_NODES:,}",
        **dict.fromkeys(
            ("input.onnx", "tensor.onnx", "constant.onnx"), f"{limits.MAX_TENSOR_VALUES:,} values"
        ),
    }
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    for line, message in zip(run.stdout.splitlines(), expected.values(), strict=True):
        assert message in line


def test_an_old_checkpoint_runs_no_code_and_claims_no_more_than_it_holds(tmp_path):
    path, weights = tmp_path / "old.pth", {"weight": torch.ones(70_000, 1)}
    torch.save(
        weights | {"x": Calls(open, (str(tmp_path / "ran"), "w"))}, path, _use_new_zipfile_serialization=False
    )
    assert "--trust-pickle" in refusal(path) and not (tmp_path / "ran").exists()

    torch.save(weights, path, _use_new_zipfile_serialization=False)
    whole, count, more = path.read_bytes(), b"J\x70\x11\x01\x00", b"J\x70\x11\x01\x70"
    storage, shape = whole.index(count), whole.rindex(count)
    for position in (storage, shape):
        path.write_bytes(whole[:position] + more + whole[position + len(more) :])
        assert "truncated or damaged" in refusal(path)
