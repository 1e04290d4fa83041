"""Every way of saving a model gives the same graph, and anything else gets a message that says what it is."""

import argparse
import collections
import copy
import json
import re
import subprocess
import sys
import zipfile
from functools import cache

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from onnx import TensorProto
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

from bench import networks
from qcompile.quantizer import float_run, limits
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import Conv
from qcompile.quantizer.importer import ImportOptions, load_model, torchvision_models
from qcompile.quantizer.importer.source import random_frames
from tests.quantizer.importer.models import (
    PIXELS,
    SHARED_MODELS,
    Call,
    arm_work,
    assert_close,
    assert_matches,
    constant,
    load_onnx,
    needs_shared,
    onnx_model,
    randomised,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about the older of its formats

SHAPE = (1, 3, 8, 10)
NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2)
        )
        self.head = nn.Linear(48, 5)

    def forward(self, x, augment: bool = False):
        if augment:
            x = x.flip(3)
        x = self.body(x)
        return self.head(x.view(x.size(0), -1))
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    """A model of the user's own class, whose file is net.py in the working folder."""
    (tmp_path / "net.py").write_text(NET)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield randomised(__import__("net").Net())
    sys.modules.pop("net", None)


def load(path, **options):
    return load_model(path, ImportOptions(**({"input_shapes": (SHAPE,)} | PIXELS | options)))


def refusal(path, **options):
    with pytest.raises(UserError) as error:
        load(path, **options)
    return str(error.value)


def prefixed(prefix, model):
    return {prefix + key: x for key, x in model.state_dict().items()}


def save_from_gpu(model, path):
    torch.save(model.state_dict(), "cpu.pt")
    with zipfile.ZipFile("cpu.pt") as source, zipfile.ZipFile(path, "w") as copied:
        for name in source.namelist():
            data = source.read(name)
            assert not name.endswith("data.pkl") or b"X\x03\0\0\0cpu" in data
            copied.writestr(name, data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:1"))


def training_checkpoint(model):
    history = collections.defaultdict(list, loss=[np.float32(0.3)])
    optimizer = torch.optim.Adam(model.parameters())
    extras = {"args": argparse.Namespace(lr=0.1), "recent": collections.deque([1, 2]), "history": history}
    return {"epoch": 3, "model": model.state_dict(), "optimizer": optimizer, "best": np.zeros(2), **extras}


WEIGHT_FILES = {
    "bare": lambda m, path: torch.save(m.state_dict(), path),
    "under state_dict": lambda m, path: torch.save({"state_dict": prefixed("module.", m), "epoch": 1}, path),
    "under model_state_dict": lambda m, path: torch.save({"model_state_dict": m.state_dict()}, path),
    "under another key": lambda m, path: torch.save({"generator": m.state_dict(), "step": 9}, path),
    "training checkpoint": lambda m, path: torch.save(training_checkpoint(m), path),
    "compiled": lambda m, path: torch.save(prefixed("_orig_mod.", m), path),
    "compiled and parallel": lambda m, path: torch.save(prefixed("module._orig_mod.", m), path),
    "in a training wrapper": lambda m, path: torch.save(
        prefixed("model.", m) | {"loss.weight": torch.ones(5)}, path
    ),
    "profiled": lambda m, path: torch.save(m.state_dict() | {"head.total_ops": torch.zeros(1)}, path),
    "from a GPU": save_from_gpu,
    "half": lambda m, path: torch.save(copy.deepcopy(m.half().float()).half().state_dict(), path),
    "bfloat16": lambda m, path: torch.save(copy.deepcopy(m.bfloat16().float()).bfloat16().state_dict(), path),
    "old format": lambda m, path: torch.save(m.state_dict(), path, _use_new_zipfile_serialization=False),
    "safetensors": lambda m, path: safetensors.torch.save_file(m.state_dict(), path),
    "the whole module": torch.save,
}


@pytest.mark.parametrize("form", WEIGHT_FILES)
def test_weights_with_the_users_own_architecture(form, net):
    WEIGHT_FILES[form](net, "modèle 1.pt")
    assert_matches(load("modèle 1.pt", arch="net.py:Net"), net)


def test_the_architecture_may_be_a_module_that_its_file_has_built_with_lazy_layers(net, tmp_path):
    (tmp_path / "lazy.py").write_text("from net import *\nmodel = Net()\nmodel.head = nn.LazyLinear(5)\n")
    torch.save(net.state_dict(), "net.pt")
    assert_matches(load("net.pt", arch="lazy.py:model"), net)


def example(frames=1):
    return (torch.zeros(frames, *SHAPE[1:]),)


def export(model, path, frames=1, **settings):
    torch.onnx.export(model, example(frames), path, **({"dynamo": False, "input_names": ["x"]} | settings))


def in_training(model):
    """A copy whose statistics stay as they are, however often it is run."""
    model = copy.deepcopy(model).train()
    model.body[1].momentum = 0.0
    return model


def export_with_external_data(model, path):
    export(model, path)
    onnx.save(onnx.load(path, "protobuf"), path, "protobuf", save_as_external_data=True, size_threshold=0)


PROGRAM_FILES = {
    "scripted": lambda m, path: script(m).save(path),
    "scripted in training": lambda m, path: script(in_training(m)).save(path),
    "traced at batch 4": lambda m, path: trace(m, example(4)).save(path),
    "traced in training": lambda m, path: trace(in_training(m), example(), check_trace=False).save(
        path
    ),
    "frozen": lambda m, path: freeze(script(m)).save(path),
    "exported": lambda m, path: torch.export.save(torch.export.export(m, example()), path),
    "exported at batch 4": lambda m, path: torch.export.save(torch.export.export(m, example(4)), path),
    "exported in training": lambda m, path: torch.export.save(
        torch.export.export(in_training(m), example()), path
    ),
    "exported and decomposed": lambda m, path: torch.export.save(
        torch.export.export(m, example()).run_decompositions(), path
    ),
    **{f"opset {n}": lambda m, path, n=n: export(m, path, opset_version=n) for n in (7, 9, 11, 13, 17, 20)},
    "ONNX from torch.export": lambda m, path: export(m, path, dynamo=True, verbose=False),
    "symbolic batch": lambda m, path: export(m, path, dynamic_axes={"x": {0: "batch"}}),
    "ONNX at batch 4": lambda m, path: export(m, path, 4),
    "ONNX in training": lambda m, path: export(
        in_training(m), path, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False
    ),
    "weights listed as inputs": lambda m, path: export(m, path, keep_initializers_as_inputs=True),
    "external data": export_with_external_data,
}


@pytest.mark.parametrize("form", PROGRAM_FILES)
def test_files_that_hold_the_program(form, net):
    PROGRAM_FILES[form](net, "model.pt2")
    is_script = form.startswith(("scripted", "traced", "frozen"))
    imported = load("model.pt2", input_shapes=(SHAPE,) * is_script)
    assert_matches(imported, net)
    assert arm_work(imported.graph) == []


def test_an_exported_program_that_assigns_to_slices(tmp_path):
    def forward(x, conv):
        y = conv(x)
        y[:, 1:3] = y[:, 2:].sigmoid()
        y[:, :, 0] = 0.5
        return y

    model = randomised(Call(forward, nn.Conv2d(3, 4, 1)))
    torch.export.save(torch.export.export(model, example()), tmp_path / "net.pt2")
    assert_matches(load(tmp_path / "net.pt2"), model)


def test_a_module_in_training_mode_is_compiled_for_evaluation_and_left_as_it_was(net):
    before = copy.deepcopy(net.train().state_dict())
    imported = load(net)
    assert net.body[1].training
    assert all(torch.equal(x, before[key]) for key, x in net.state_dict().items())
    assert_matches(imported, net.eval())


def test_dropout_that_ignores_evaluation_mode_is_left_out():
    layer = nn.Conv2d(3, 4, 1)
    assert_matches(load(nn.Sequential(layer, Call(nn.functional.dropout))), layer)


@pytest.mark.parametrize(
    "forward", [lambda x: x if x.min() >= 0 else -x, lambda x: x + torch.from_numpy(x.numpy() * 2)]
)
def test_a_model_that_tracing_would_change_is_refused(forward):
    assert "differs from PyTorch's" in refusal(nn.Sequential(Call(forward), nn.Conv2d(3, 4, 1)))


def test_a_model_that_amplifies_rounding_is_not_taken_for_one_that_tracing_changed():
    model = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), Call(lambda x: (x * 1e6).sin())))
    assert load(model).graph.arrays["output"] == (1, 4, 6, 8)


@cache
def small_torchvision(name, classes=1000):
    return randomised(torchvision.models.get_model(name, num_classes=classes))


@pytest.mark.parametrize(("name", "classes"), [("squeezenet1_1", 3), ("mnasnet0_5", 1), ("resnet18", 37)])
def test_a_torchvision_architecture_is_recognised_at_any_class_count(name, classes, tmp_path):
    model = small_torchvision(name, classes)
    torch.save(model.state_dict(), tmp_path / "tuned.pth")
    imported = load(tmp_path / "tuned.pth", input_shapes=((1, 3, 32, 32),))
    assert name in imported.notes[0]
    assert imported.classes is None
    assert_matches(imported, model)
    assert "--mean" in refusal(tmp_path / "tuned.pth", input_shapes=((1, 3, 32, 32),), mean=None, std=None)


def test_a_segmenter_is_recognised():
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)
    found, defaults = torchvision_models.recognise(model.state_dict())
    assert "lraspp" in defaults.notes[0]
    assert found.classifier.low_classifier.out_channels == 2


def test_the_original_class_count_brings_preprocessing_and_class_names(tmp_path):
    torch.save(small_torchvision("squeezenet1_1").state_dict(), tmp_path / "net.pt")
    imported = load_model(tmp_path / "net.pt")
    (entry,) = imported.graph.inputs
    assert (entry.source_shape, entry.pixels.resize) == ((1, 3, 224, 224), 256)
    assert entry.pixels.mean == (0.485, 0.456, 0.406)
    assert imported.classes[1] == "goldfish"


@pytest.mark.parametrize("rescales", [False, True])
def test_an_inceptions_transform_input_is_read_from_its_statistics(rescales):
    model = torchvision.models.googlenet(num_classes=2, init_weights=False, transform_input=rescales).eval()
    photos = torch.from_numpy(networks.photos((1, 3, 224, 224), 5)).permute(0, 3, 1, 2) / 255
    model.conv1.train().bn.momentum = 1.0
    model.conv1(model._transform_input((photos - 0.45) / 0.226))
    found, defaults = torchvision_models.recognise(model.state_dict())
    assert found.transform_input == rescales
    assert f"googlenet, with transform_input={rescales}" in defaults.notes[0]


def test_torchvisions_ssd_gives_the_boxes_that_its_own_decoder_finds(tmp_path):
    ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    torch.save(randomised(ssd).state_dict(), tmp_path / "ssd.pt")
    graph = load_model(tmp_path / "ssd.pt").graph
    frames = random_frames(graph)
    outputs = float_run.run(graph, frames)
    with torch.no_grad():
        (found,) = ssd(torch.from_numpy(frames["input"]).permute(0, 3, 1, 2) / 255)
    for box, score, label in zip(
        *(found[key][:5].numpy() for key in ("boxes", "scores", "labels")), strict=True
    ):
        same = np.abs(outputs["boxes"][0, 0].clip(0, 1) * 320 - box).max(axis=1) < 0.01
        assert np.isclose(outputs["scores"][0, 0, same, label], score, atol=1e-5).any()
    assert len(found["boxes"]) >= 5


def test_weights_of_no_known_architecture_ask_for_one(net):
    torch.save(net.state_dict(), "net.pt")
    assert "--arch" in refusal("net.pt")
    assert "closest are resnet18" in refusal("net.pt", arch="resnet_18")
    assert "is missing" in refusal("net.pt", arch="squeezenet1_0")
    assert "net.py:" in refusal("net.pt", arch="net.py")
    assert "'Other'" in refusal("net.pt", arch="net.py:Other")
    assert "--input-shape" in refusal("net.pt", arch="net.py:Net", input_shapes=())
    assert "fails on the input shape 1,3,9,30" in refusal(
        "net.pt", arch="net.py:Net", input_shapes=((1, 3, 9, 30),)
    )


def test_timm_by_architecture_and_by_name(tmp_path, monkeypatch):
    model = randomised(timm.create_model("test_resnet", num_classes=2))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_matches(load(tmp_path / "model.safetensors", arch="test_resnet", input_shapes=()), model)

    published = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3, "crop_pct": 0.8}
    config = {"architecture": "test_resnet", "num_classes": 2, "label_names": ["cat", "dog"]}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": published}))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda name, file: str(tmp_path / file))
    assert load_model(tmp_path / "model.safetensors").classes == ("cat", "dog")
    imported = load_model("timm/pets.v1")
    assert (imported.graph.inputs[0].pixels.mean, imported.graph.inputs[0].pixels.resize) == (
        (0.1, 0.2, 0.3),
        40,
    )
    assert imported.classes == ("cat", "dog")
    assert_matches(imported, model)


@pytest.mark.parametrize("name", ["models/resnet.pt", "resnet", "quantizer/resnet18"])
def test_a_mistyped_path_is_not_sent_to_the_hub(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quantizer").mkdir()
    assert refusal(name).startswith(f"there is no model file {name}")
    assert "fetched" not in refusal(name)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.DataParallel(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU())),
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).half().train(),
        lambda: torchvision.models.mobilenet_v3_small(num_classes=3),
        lambda: timm.create_model("test_efficientnet", num_classes=3),
        lambda: timm.models.fasternet.FasterNet(embed_dim=8, depths=(1, 1), num_classes=3),
    ],
)
def test_a_saved_module_of_library_classes(build, tmp_path):
    model = randomised(build())
    torch.save(model, tmp_path / "whole.pt")
    assert_matches(load(tmp_path / "whole.pt", input_shapes=((1, 3, 32, 32),)), model.float())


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


def one_conv(shape=SHAPE, output="y", **weights):
    return onnx_model(
        [("Conv", "x,w", output)], shape, outputs=[output], **({"w": constant(2, 3, 1, 1)} | weights)
    )


def test_the_newest_opset_and_odd_names(tmp_path):
    model = one_conv(output="a/b:0")
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    imported = load_onnx(model, tmp_path, **PIXELS)
    assert imported.graph.outputs == ("a/b:0",)
    assert_matches(imported)


def test_a_symbolic_size_asks_for_the_input_shape(tmp_path):
    onnx.save(one_conv(("n", 3, "height", "width")), tmp_path / "net.onnx")
    assert re.search(r"\?,3,\?,\?.*--input-shape", refusal(tmp_path / "net.onnx", input_shapes=()))
    assert load(tmp_path / "net.onnx").graph.arrays["y"] == (1, 2, 8, 10)


def test_an_onnx_model_in_half_precision(net):
    torch.onnx.export(copy.deepcopy(net).half(), example()[0].half(), "net.onnx", dynamo=False)
    imported, exact = load("net.onnx"), load(net)
    (frames,) = random_frames(exact.graph).values()
    (expected,) = exact.run_source({"input": frames}).values()
    for run in (imported.run_source, lambda inputs: float_run.run(imported.graph, inputs)):
        assert_close(*run({imported.graph.inputs[0].name: frames}).values(), expected, 0.01)


def test_several_inputs_and_outputs_and_an_input_that_is_no_image():
    def forward(image, readings, conv, linear):
        features = conv(image)
        return {
            "map": features,
            "pair": (linear(torch.cat([features.mean((2, 3)), readings], 1)), readings * 2),
        }

    model = randomised(Call(forward, nn.Conv2d(3, 4, 3), nn.Linear(10, 2)))
    imported = load(model, input_shapes=(SHAPE, (1, 6)))
    assert [entry.pixels is None for entry in imported.graph.inputs] == [False, True]
    assert imported.graph.outputs == ("map", "pair.0", "pair.1")
    assert_matches(imported, model)


@pytest.mark.parametrize("as_onnx", [False, True])
def test_a_signal_model_given_with_a_larger_batch_is_compiled_for_one_frame(as_onnx, tmp_path):
    model = randomised(nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 3)))
    torch.onnx.export(model, torch.zeros(8, 2, 20), tmp_path / "net.onnx", dynamo=False)
    imported = load_model(
        tmp_path / "net.onnx" if as_onnx else model, ImportOptions(input_shapes=((8, 2, 20),))
    )
    assert imported.graph.inputs[0].source_shape == (1, 2, 20)
    assert_matches(imported, model)


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Conv2d(n, 3, 1), nn.BatchNorm2d(3)) for n in (3, 6))

    def forward(self, x) -> dict[str, torch.Tensor]:
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)))
        last = features[-1].clone()
        last[:, :2] = last[:, :2].sigmoid()
        return {"pooled": nn.functional.adaptive_avg_pool2d(features[1], 3), "last": last}


def test_a_script_may_use_lists_and_dicts_and_assign_to_slices(tmp_path):
    model = randomised(Pyramid())
    script(model).save(tmp_path / "net.pt")
    imported = load(tmp_path / "net.pt")
    assert imported.graph.outputs == ("pooled", "last")
    assert "layers.1.0" in [node.name for node in imported.graph.nodes]
    assert_matches(imported, model)


class Fusion(nn.Module):
    def forward(self, left, right):
        return left * right


def test_inputs_have_the_names_of_the_arguments(tmp_path):
    script(Fusion()).save(tmp_path / "net.pt")
    for source in (Fusion(), tmp_path / "net.pt"):
        assert [entry.name for entry in load(source, input_shapes=(SHAPE, SHAPE)).graph.inputs] == [
            "left",
            "right",
        ]


def test_one_tensor_may_be_returned_twice_and_an_input_as_it_came():
    model = Call(lambda x, conv: (y := conv(x), y, x), nn.Conv2d(3, 4, 1))
    assert_matches(load(model), model)


def test_outputs_end_the_model_early(net):
    assert load(net, outputs=("body",)).graph.arrays["body"] == (1, 4, 3, 4)
    assert "closest are body" in refusal(net, outputs=("bodi",))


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


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED_MODELS.glob("*/*.onnx")), ids=lambda path: path.stem)
def test_third_party_models_import_unedited_with_every_convolution_on_the_overlay(path):
    imported = load_model(path, ImportOptions(need_preprocessing=False))
    assert_matches(imported)
    convolutions = sum(node.op_type == "Conv" for node in onnx.load(path).graph.node)
    assert sum(isinstance(node, Conv) for node in imported.graph.nodes) >= convolutions
    assert not imported.notes


@needs_shared
def test_a_third_party_training_checkpoint():
    path = next(SHARED_MODELS.glob("resnet20/*.th"))
    imported = load(path, arch=f"{networks.__file__}:ResNet20", input_shapes=((1, 3, 32, 32),))
    assert_matches(imported)
    assert arm_work(imported.graph) == []
