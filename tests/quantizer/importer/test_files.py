"""Every way of saving a model gives the same graph."""

import copy
import json
import re
from functools import cache

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn
from torch.jit._script import script

from bench import networks
from qcompile.quantizer import float_run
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
    load_onnx,
    needs_shared,
    randomised,
)
from tests.quantizer.importer.saving import (
    PROGRAM_FILES,
    SHAPE,
    WEIGHT_FILES,
    example,
    load,
    one_conv,
    refusal,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's, about the older of its formats


@pytest.mark.parametrize("form", WEIGHT_FILES)
def test_weights_with_the_users_own_architecture(form, net):
    WEIGHT_FILES[form](net, "modèle 1.pt")
    assert_matches(load("modèle 1.pt", arch="net.py:Net"), net)


def test_the_architecture_may_be_a_module_that_its_file_has_built_with_lazy_layers(net, tmp_path):
    (tmp_path / "lazy.py").write_text("from net import *\nmodel = Net()\nmodel.head = nn.LazyLinear(5)\n")
    torch.save(net.state_dict(), "net.pt")
    assert_matches(load("net.pt", arch="lazy.py:model"), net)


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
